"""Every expression, in a study or from a flag, knows the same names."""

import itertools

import numpy as np
import pytest

import costmodel
from costmodel import InputError
from costmodel.inputs.expressions import name
from costmodel.studies import load_study, results

RING = {
    "machine": "nvlink_cluster",
    "collective": "all_reduce",
    "algorithm": "ring",
    "size": "1 MiB",
    "sweep": {"ranks": [8, 16]},
}


def test_where_knows_the_nodes():
    assert costmodel.reduce_sweep(RING, where="n_nodes > 1").ranks.tolist() == [16]


def test_each_result_and_count_works_in_metrics_columns_and_where():
    base = {**RING, "constraints": ["ranks > 0"], "idle_power": "1 W"}
    study = load_study(base)
    keys = [key for key in study.names if key in study.results or key.startswith("n_") or "size" in key]
    assert {"time_s.gpu.latency", "n_nodes", "chosen", "unconstrained_time_s"} <= set(keys)
    table = costmodel.sweep({**base, "columns": keys})
    as_metrics = costmodel.sweep({**base, "metrics": {f"my_{key}": key for key in keys}})
    for key in keys:
        assert table[key].equals(as_metrics[f"my_{key}"])
        kept = costmodel.reduce_sweep(base, where=f"{key} == {key}")
        assert len(kept) == table[key].notna().sum(), key


def test_a_part_of_the_time_is_a_name():
    whole = costmodel.sweep(RING, breakdown=True)
    table = costmodel.sweep({**RING, "metrics": {"waiting": "time_s.gpu.latency / time_s"}})
    np.testing.assert_array_equal(table.waiting, whole["time_s.gpu.latency"] / whole.time_s)


def test_a_row_that_misses_a_constraint_still_shows_its_time():
    free = costmodel.sweep(RING)
    table = costmodel.sweep({**RING, "constraints": ["ranks < 16"]})
    assert table.time_s.tolist() == [free.time_s[0], np.inf]
    assert table.unconstrained_time_s.tolist() == free.time_s.tolist()


def test_a_result_is_one_entry_and_rests_on_other_results_whatever_a_study_names(monkeypatch):
    twice = results.Result("twice_s", "", formula=lambda _: 2 * name("time_s"))
    more = results.Result("more_s", "", formula=lambda _: 3 * name("twice_s"))
    monkeypatch.setattr(results, "RESULTS", (*results.RESULTS, twice, more))
    table = costmodel.sweep({**RING, "metrics": {"twice_s": 7}})
    assert table.twice_s.tolist() == [7, 7]
    np.testing.assert_allclose(table.more_s, 6 * table.time_s)


def test_a_result_says_what_it_needs():
    with pytest.raises(InputError, match="only with constraints"):
        costmodel.reduce_sweep(RING, where="unconstrained_time_s > 0")


def test_the_order_of_the_machines_changes_nothing():
    machines = ["h100", "h100_cluster", "nvlink8"]
    study = {**RING, "ranks": 8}
    alone = {m: costmodel.sweep({**study, "machine": m, "sweep": {}}).time_s.item() for m in machines}
    del study["machine"]
    for order in itertools.permutations(machines):
        table = costmodel.sweep({**study, "sweep": {"machine": list(order)}})
        assert table.time_s.tolist() == [alone[machine] for machine in order]
        with pytest.raises(InputError, match=r"network\.size"):
            load_study({**study, "sweep": {"machine": list(order)}, "metrics": {"n": "network.size"}})
