"""Each result that a study knows is the same in everything that draws on the stream."""

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel.studies import load_study
from costmodel.timing.engine import CompiledEngine

pytestmark = pytest.mark.filterwarnings("ignore:no row")

LEVEL = {"name": "chip", "topology": "mesh", "shape": "2x3", "bandwidth": 5e10, "latency": 1e-7}
LEVEL["energy"] = "5 pJ/bit"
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
OF_STEPS = ["compute_s", "exposed_s", "bubble_s", "exposed_s.tp", "mfu", "memory_bytes", "tokens_per_s"]
NUMBERS = [key for key, result in RESULTS.items() if not isinstance(result.kind, str) and key not in OF_STEPS]
STUDY = PLAIN | {"columns": [*PLAIN["sweep"], *RESULTS]}
MODEL = {"layers": 4, "hidden": 512, "heads": 8, "ffn": 2048, "vocab": 1024}
STEP = {
    "machine": {
        "levels": [LEVEL | {"topology": "switch", "shape": 4}],
        "memories": {"hbm": {"bandwidth": 3e12, "per": "chip"}},
        "compute_rate": 1e14,
    },
    "training": {"model": MODEL, "seq": 256, "global_batch": 8, "tp": 2, "pp": 2},
    "sweep": {"training.micro_batch": [1, 2], "chip.latency": [1e-8, 1e-6], "compute_rate": [1e14, 3e14]},
    "columns": ["chip.latency", "feasible", *OF_STEPS],
}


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
    check_selections(STUDY, whole, engine, same, key)


@pytest.mark.parametrize("key", OF_STEPS)
def test_those_of_a_training_step(engine, same, key):
    check_selections(STEP, costmodel.sweep(STEP, engine=engine), engine, same, key)


def check_selections(study, whole, engine, same, key):
    def kept(**options):
        return costmodel.reduce_sweep(study, engine=engine, **options)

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
