"""The columns of `uncertain` are the same, and can be used, in everything that draws on the stream."""

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel import InputError
from costmodel.studies import uncertainty

SAMPLED = ["time_p5_s", "time_p50_s", "time_p95_s", "win_rate", "feasible_rate"]


@pytest.fixture(scope="module")
def rough(study):
    figures = {"sip.latency": "60%", "lanes": "20%", "samples": 16}
    return study | {"uncertain": figures, "objectives": None}


@pytest.fixture(scope="module")
def whole(rough):
    table = costmodel.sweep(rough)
    assert list(table)[-5:] == SAMPLED and table.win_rate.nunique() > 2
    return table


@pytest.mark.parametrize("block_size", [200, 10**6])
def test_top_where_and_pareto(rough, whole, same, block_size):
    def kept(**options):
        return costmodel.reduce_sweep(rough, block_size=block_size, **options)

    feasible = whole[whole.feasible]
    same(kept(top=4), feasible.sort_values("time_s", kind="stable").head(4))
    same(
        kept(top=4, by="max win_rate"),
        feasible.sort_values("win_rate", ascending=False, kind="stable").head(4),
    )
    same(kept(where="time_p95_s < 10 us"), whole[whole.time_p95_s < 1e-5])
    front, values = kept(pareto="time_p95_s,cost"), feasible[["time_p95_s", "cost"]].to_numpy()
    unbeaten = [not ((values <= row).all(axis=1) & (values < row).any(axis=1)).any() for row in values]
    same(front.sort_index(), feasible[unbeaten])
    assert front.attrs == whole.attrs


@pytest.mark.parametrize("name", ["folder", "file.parquet"])
def test_streams(rough, whole, same, tmp_path, name):
    counts = []
    costmodel.stream_sweep(rough, tmp_path / name, where="win_rate > 0", progress=counts.append)
    same(pd.read_parquet(tmp_path / name), whole[whole.win_rate > 0], index=False)
    assert sum(counts) == len(whole)


def test_a_folder_of_other_samples_is_refused(rough, tmp_path):
    costmodel.stream_sweep(rough, tmp_path)
    with pytest.raises(InputError, match="other uncertain parameters"):
        costmodel.stream_sweep(rough, tmp_path, {"uncertain": rough["uncertain"] | {"seed": 1}})


def test_metrics_columns_and_constraints(rough, whole):
    table = costmodel.sweep(rough, {"columns": {"risk": "time_p95_s / time_p50_s", "wins": "win_rate"}})
    np.testing.assert_array_equal(table.risk, whole.time_p95_s / whole.time_p50_s)
    assert list(table)[:2] == ["risk", "wins"] and "win_rate" not in table
    safe = costmodel.sweep(rough, {"constraints": [*rough["constraints"], "time_p95_s < 10 us"]})
    assert safe.feasible.equals(whole.time_p95_s < 1e-5) and not safe.win_rate[~safe.feasible].any()
    with pytest.raises(InputError, match="follows from the constraints"):
        costmodel.sweep(rough, {"constraints": "win_rate > 0.1"})


def test_optimize_over_listed_values(rough, whole):
    best = costmodel.optimize(rough, {"objectives": "time_p95_s"})
    assert best.time_p95_s.tolist() == whole[whole.feasible].groupby("size").time_p95_s.min().tolist()
    with pytest.raises(InputError, match="Give each range a step"):
        costmodel.optimize(rough, {"objectives": "time_p95_s", "lanes": {"from": 1, "to": 8}})


def test_past_the_limit_only_the_kept_rows_are_sampled(rough, whole, monkeypatch, tmp_path):
    monkeypatch.setattr(uncertainty, "MAX_SAMPLED_POINTS", 100)
    with pytest.warns(UserWarning, match="too many to sample"):
        best = costmodel.reduce_sweep(rough, top=3)
    assert best.time_p95_s.equals(whole.time_p95_s[best.index]) and best.win_rate.sum() == pytest.approx(1)
    with pytest.warns(UserWarning, match="too many to sample"):
        assert costmodel.stream_sweep(rough, tmp_path).rows == len(whole)
    with pytest.raises(InputError, match="past the limit"):
        costmodel.reduce_sweep(rough, top=3, by="time_p95_s")
