"""Each result that a study knows is the same in everything that draws on the stream."""

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel.model.engine import CompiledEngine
from costmodel.studies import load_study

pytestmark = pytest.mark.filterwarnings("ignore:no row")

LEVEL = {"name": "chip", "topology": "mesh", "shape": "2x3", "bandwidth": 5e10, "latency": 1e-7}
PLAIN = {
    "machine": {"levels": [LEVEL]},
    "collective": "all_to_all",
    "size": "64 KiB",
    "sweep": {
        "chip.bandwidth": [2e10, 5e10, 9e10],
        "algorithm": ["pairwise", "auto"],
        "chip.latency": [1e-8, 1e-6],
    },
    "constraints": ["chip.bandwidth < 60 GB/s"],
    "uncertain": {"chip.latency": "30%", "samples": 4},
}
RESULTS = {key: r for key, r in load_study(PLAIN).results.items() if r.stage != "checked"}
NUMBERS = [key for key, result in RESULTS.items() if not isinstance(result.kind, str)]
STUDY = PLAIN | {"columns": [*PLAIN["sweep"], *RESULTS]}


@pytest.fixture(scope="module")
def engine():
    return CompiledEngine()


@pytest.fixture(scope="module")
def whole(engine):
    table = costmodel.sweep(STUDY, engine=engine)
    assert table.contended.any() and table.error_estimate.max() > 0 and not table.feasible.all()
    return table


@pytest.mark.parametrize("key", NUMBERS)
def test_top_pareto_and_where(whole, engine, same, key):
    def kept(**options):
        return costmodel.reduce_sweep(STUDY, engine=engine, **options)

    rivals = whole[whole.feasible & whole[key].notna()]
    middle = float(rivals[key].median())
    best = rivals[rivals[key] >= middle].sort_values(key, kind="stable").head(2)
    same(kept(top=2, by=key, where=f"{key} >= {middle!r}"), best)
    values = rivals[[key, "chip.latency"]].to_numpy() * [1, -1]
    unbeaten = [not ((values <= row).all(axis=1) & (values < row).any(axis=1)).any() for row in values]
    same(kept(pareto=[key, "max chip.latency"]).sort_index(), rivals[unbeaten])


def test_files(whole, engine, same, tmp_path):
    for name in ("folder", "file.parquet"):
        costmodel.stream_sweep(STUDY, tmp_path / name, engine=engine, block_size=5)
        same(pd.read_parquet(tmp_path / name), whole, index=False)


@pytest.mark.parametrize("key", ["error_estimate", "bound_s", "time_s.chip.latency", "time_p95_s"])
def test_optimize(whole, key):
    best = costmodel.optimize(STUDY, {"objectives": key}, top=1, max_steps=0)
    expected = whole[whole.feasible].sort_values(key, kind="stable").head(1)
    shared = [key for key in NUMBERS if key != "win_rate"]  # That follows the objective.
    np.testing.assert_array_equal(best[shared], expected[shared])
