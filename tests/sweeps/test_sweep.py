import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import costmodel
import schedules
import schedules.algorithms
from costmodel import Communicator, InputError
from costmodel.sweeps import sweeper
from costmodel.timing.engine import CompiledEngine
from costmodel.workloads import structures
from validation import simulate
from validation.points import design_of

LRAB = {"machine": "sip6", "collective": "all_reduce", "algorithm": "lrab", "over": ["cube", "sip"]}
RESULTS = [
    "time_s",
    "algbw_GBps",
    "busbw_GBps",
    "bottleneck",
    "contended",
    "feasible",
    "reason",
    "error_estimate",
]
NODES = {
    "levels": [
        {"name": "gpu", "topology": "switch", "shape": 4, "bandwidth": 400e9, "latency": 0},
        {"name": "node", "topology": "switch", "shape": 4, "bandwidth": 50e9, "latency": 0},
    ]
}
RING = {"machine": NODES, "collective": "all_reduce", "algorithm": "ring", "size": "96 MB"}


def time_of(study, **settings):
    return costmodel.sweep({**study, **settings}).time_s.item()


def test_a_row_for_each_point_with_the_last_axis_fastest():
    table = costmodel.sweep({**LRAB, "sweep": {"size": ["1 KiB", 2048], "buffer_kind": ["tcm", "hbm"]}})
    assert list(table) == ["size", "buffer_kind", *RESULTS]
    assert table[["size", "buffer_kind"]].values.tolist() == [
        [1024, "tcm"],
        [1024, "hbm"],
        [2048, "tcm"],
        [2048, "hbm"],
    ]
    for row in table.itertuples():
        assert row.time_s == time_of(LRAB, size=row.size, buffer_kind=row.buffer_kind)


@pytest.mark.parametrize(
    ("collective", "factor"),
    [
        ("all_reduce", 30 / 16),
        ("all_gather", 15 / 16),
        ("all_to_all", 15 / 16),
        ("broadcast", 1),
        ("reduce", 1),
    ],
)
def test_bandwidths_are_those_of_nccl_tests(collective, factor):
    row = costmodel.sweep({**RING, "collective": collective, "algorithm": "auto"}).iloc[0]
    assert row.algbw_GBps == pytest.approx(0.096 / row.time_s)
    assert row.busbw_GBps == pytest.approx(row.algbw_GBps * factor)


def test_variables_links_metrics_and_constraints():
    study = {
        **LRAB,
        "size": "64 KiB",
        "let": {"rate": "4 GB/s"},
        "cube.bandwidth": "lanes * rate",
        "sweep": {
            "lanes": [16, 64],
            "package": [{"cube.shape": "4x4", "sip.shape": "3x2"}, {"cube.shape": "2x4", "sip.shape": "4x3"}],
        },
        "metrics": {"cost": "900 * sip.count + 2 * lanes * cube.n_links"},
        "constraints": ["cost <= 60000"],
    }
    table = costmodel.sweep(study)
    assert list(table) == ["lanes", "cube.shape", "sip.shape", *RESULTS, "unconstrained_time_s", "cost"]
    # A 4x4 mesh has 24 links and a 2x4 mesh 10, on each of 4 rails in each package.
    assert table.cost.tolist() == [
        900 * n + 2 * lanes * links * 4 * n for lanes in (16, 64) for n, links in ((6, 24), (12, 10))
    ]
    assert table.feasible.tolist() == [True, True, False, False]
    assert (table.time_s[2], table.reason[2]) == (np.inf, "the constraint cost <= 60000 fails")
    assert table.time_s[0] == time_of(LRAB, size=65536, **{"cube.bandwidth": 64e9})

    chosen = costmodel.sweep(
        {**study, "columns": {"Lanes": "lanes", "ns": "time_s * 1e9", "t": "sip.topology"}}
    )
    assert list(chosen) == ["Lanes", "ns", "t"]
    assert (chosen.ns[0], chosen.t[0]) == (table.time_s[0] * 1e9, "torus")


def test_counts_and_shapes_may_be_expressions():
    study = {**RING, "node.shape": "gpus / gpu.size", "chunks": "n_ranks / 4", "sweep": {"gpus": [8, 16]}}
    expected = [time_of(RING, chunks=n, **{"node.shape": n}) for n in (2, 4)]
    assert costmodel.sweep({**study, "reduce_bandwidth": "inf"}).time_s.tolist() == expected


def test_a_constraint_may_rule_out_a_setting_that_is_out_of_range():
    study = {**RING, "node.bandwidth": "100 GB/s - gpu.bandwidth", "sweep": {"gpu.bandwidth": [50e9, 150e9]}}
    with pytest.raises(InputError, match=r"node\.bandwidth, from .* above zero"):
        costmodel.sweep(study)
    assert costmodel.sweep({**study, "constraints": ["node.bandwidth > 0"]}).feasible.tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ({"from": "1 KiB", "to": "16 KiB", "points": 5, "scale": "log"}, [1024, 2048, 4096, 8192, 16384]),
        ({"from": 1024, "to": "5 KiB", "factor": 2}, [1024, 2048, 4096]),
        ({"from": 10, "to": 30, "step": 10}, [10, 20, 30]),
        (np.array([3, 5]), [3, 5]),
        (range(2, 8, 2), [2, 4, 6]),
    ],
)
def test_ways_to_write_an_axis(axis, values):
    assert costmodel.sweep({**LRAB, "sweep": {"size": axis}})["size"].tolist() == values


def test_every_shape_of_a_size():
    table = costmodel.sweep({**LRAB, "size": 1024, "sweep": {"sip.shape": {"product": 6, "axes": 2}}})
    assert table["sip.shape"].tolist() == ["1x6", "2x3", "3x2", "6x1"]


def test_a_design_that_cannot_work_keeps_its_row():
    table = costmodel.sweep({**LRAB, "sweep": {"size": [1, 10**9]}}, {"collective": ["all_reduce", "gather"]})
    assert table.reason.tolist() == [
        "",
        "lrab does not do gather",
        "the slots do not fit in tcm",
        "lrab does not do gather",
    ]
    assert table.feasible.tolist() == np.isfinite(table.time_s).tolist() == [True, False, False, False]
    spread = costmodel.sweep({**RING, "sweep": {"ranks": [4, 8], "nodes": [1, 2]}})
    assert spread.feasible.tolist() == [True, True, False, True]


def test_auto_is_the_fastest_built_in_and_names_those_it_skips():
    study = {
        "machine": "sip6",
        "collective": "all_reduce",
        "over": ["cube"],
        "chunks": 1,
        "sweep": {"size": [8, 10**4, 10**7]},
    }
    auto = costmodel.sweep(study)
    names = list(schedules.algorithms.built_in())
    each = costmodel.sweep(study, {"algorithm": names}).time_s.to_numpy().reshape(3, -1)
    assert auto.time_s.tolist() == each.min(axis=1).tolist()
    assert auto.chosen.tolist() == [names[k] for k in each.argmin(axis=1)]
    assert auto.chosen.nunique() > 1
    with pytest.warns(UserWarning, match="auto skipped .*ring"):
        costmodel.sweep({**study, "max_messages": 200})


def test_an_axis_that_changes_nothing_draws_a_warning():
    with pytest.warns(UserWarning) as caught:
        costmodel.sweep({**LRAB, "sweep": {"size": [2, 4], "pe.latency": [0, 1e-6]}})
    assert [str(warning.message) for warning in caught] == ["the axis pe.latency changes no result."]


MIXED = {
    "machine": "sip6",
    "collective": "all_reduce",
    "over": ["sip"],
    "sweep": {
        "sip.bandwidth": {"from": 1e9, "to": 1e12, "points": 5, "scale": "log"},
        "algorithm": ["lrab", "direct", "auto"],
        "size": {"from": 1, "to": 10**8, "points": 7, "scale": "log"},
        "case": [
            {"chunks": 1, "sip.latency": 0},
            {"chunks": 2, "sip.latency": 1e-6},
            {"chunks": 1, "sip.latency": 1e-5},
        ],
    },
}


@pytest.fixture(scope="module")
def engine_and_table():
    from costmodel.timing.engine import CompiledEngine

    return CompiledEngine("auto"), costmodel.sweep(MIXED)


@given(st.integers(7, 400), st.integers(1, 4))
def test_blocks_and_threads_change_no_bit(engine_and_table, block_size, threads):
    engine, table = engine_and_table
    swept = costmodel.sweep(MIXED, block_size=block_size, threads=threads, engine=engine)
    pd.testing.assert_frame_equal(swept, table, check_exact=True)


def test_a_point_is_no_python_object():
    study = {
        **LRAB,
        "sweep": {
            "buffer_kind": ["tcm", "hbm"],
            "sip.latency": np.linspace(0, 1e-6, 300),
            "size": np.arange(500),
        },
    }
    costmodel.sweep(study)
    tracemalloc.start()
    table = costmodel.sweep(study)
    blocks = sum(stat.count for stat in tracemalloc.take_snapshot().statistics("filename"))
    tracemalloc.stop()
    assert blocks < len(table) / 10
    assert table.memory_usage(deep=True).sum() < 60 * len(table)


def test_overrides_fix_pick_and_sweep():
    table = costmodel.sweep(
        MIXED, {"algorithm": "lrab", "n_elem": 64, "chunks": 1, "sip.bandwidth": [1e9, 2e9]}
    )
    assert table[["sip.bandwidth", "n_elem", "sip.latency"]].values.tolist() == [
        [b, 64, t] for b in (1e9, 2e9) for t in (0, 1e-5)
    ]


def test_named_groups_run_at_once_and_can_be_swept():
    one_rail = {**RING, "node.rails": 1, "over": "dp"}
    # Four rings of four nodes share each port: 4 x 6 pieces of 24 MB. On its own, one takes a quarter.
    assert time_of(one_rail, groups={"tp": 4, "dp": 4}) == pytest.approx(4 * 6 * 24e6 / 50e9)
    assert time_of(one_rail, groups={"tp": 4, "dp": 4}, concurrent=False) == pytest.approx(6 * 24e6 / 50e9)
    swept = costmodel.sweep({**one_rail, "groups": {"tp": "tp", "dp": "16 / tp"}, "sweep": {"tp": [4, 8]}})
    listed = costmodel.sweep({**one_rail, "sweep": {"groups": [{"tp": 4, "dp": 4}, {"tp": 8, "dp": 2}]}})
    assert (
        swept.time_s.tolist() == listed.time_s.tolist() == pytest.approx([24 * 24e6 / 50e9, 8 * 48e6 / 50e9])
    )


def test_splits_share_links_and_mappings_move_routes():
    line = {"levels": [{"name": "net", "topology": "line", "shape": 4, "bandwidth": 48e9, "latency": 0}]}
    study = {**RING, "machine": line}
    parity, pairs = {"colors": [0, 1, 0, 1], "keys": [4, 3, 2, 1]}, {"colors": [0, 0, 1, 1]}
    for sweep in (costmodel.sweep, simulate):
        table = sweep({**study, "sweep": {"split": [parity, pairs], "mapping": [[0, 1, 2, 3], "0,2,1,3"]}})
        assert table.time_s.tolist() == pytest.approx([0.004, 0.002, 0.002, 0.004])
        assert table.contended.tolist() == [True, False, False, True]
    assert time_of(study, members=Communicator.world(4).split(**parity)) == pytest.approx(0.004)


def test_nodes_spread_the_ranks():
    assert time_of(RING, ranks=4, nodes=2) == time_of(RING, members=[[0, 1, 4, 5]]) > time_of(RING, ranks=4)


def test_a_function_is_an_algorithm():
    def everyone_to_zero_and_back(b):
        b.transfer(b.ranks[1:], 0, 0, reduce=True)
        b.transfer(0, b.ranks[1:], 0)

    assert time_of(RING, ranks=4, algorithm=everyone_to_zero_and_back) == pytest.approx(6 * 96e6 / 400e9)


@pytest.mark.parametrize(
    ("colors", "sums"), [([0, 0, 0, 0], [10]), ([0, 1, 0, 1], [4, 6]), ([0, 0, 1, 1], [3, 7])]
)
def test_split_groups_sum_their_own_members_on_real_buffers(colors, sums):
    study = {**RING, "ranks": 4, "split": {"colors": colors, "keys": [4, 3, 2, 1]}}
    for group, total in zip(design_of(study).groups, sums, strict=True):
        schedule = schedules.build("ring", "all_reduce", len(group))
        for result in schedules.run_on_buffers(schedule, [np.full(8, rank + 1) for rank in group]):
            assert result.tolist() == [total] * 8


def test_designs_that_are_not_kept_are_made_again(study, full, same, monkeypatch):
    monkeypatch.setattr(structures, "_MAX_CACHED", 1)
    same(costmodel.sweep(study), full)


def test_structures_that_are_let_go_are_compiled_again(study, full, same, monkeypatch):
    monkeypatch.setattr(sweeper, "_MOST_COMPILED", 1)
    engine = CompiledEngine("auto")
    same(costmodel.sweep(study, engine=engine), full)
    assert engine.n_compiled == 1
