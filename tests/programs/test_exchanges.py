"""Dispatch, combine and the low-latency all-reduce, in studies and in programs."""

import math
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import costmodel
from costmodel.calibration.holdout import Error
from costmodel.inputs.expressions import number
from costmodel.machines.library import LOW_LATENCY
from costmodel.programs.collective import read_call
from costmodel.programs.design import start_design
from costmodel.programs.job import Detail
from costmodel.programs.operations import CollectiveOperation, Quantity, Run
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import with_program
from costmodel.timing.engine import CompiledEngine
from measured.fit_frameworks import Runs
from measured.framework_runs import exchanges, small_all_reduces
from schedules import InputError, Routing
from validation import simulate
from validation.strategies import studies

NIC, NVLINK = 50e9, 400e9
CLUSTER = {
    "levels": [
        {"name": "gpu", "topology": "switch", "shape": 4, "bandwidth": NVLINK, "latency": 0},
        {"name": "node", "topology": "switch", "shape": 4, "bandwidth": NIC, "latency": 0, "rails": 4},
    ]
}
TOKENS = 128 * 7168  # The bytes of a decode step's tokens on one rank, in fp8.


def row(engine=costmodel.sweep, **study):
    return engine(study).iloc[0]


def test_a_program_holds_exchanges_and_a_low_latency_all_reduce():
    machine = costmodel.load_machine("dgx_h100")
    design = start_design({"machine": machine, "ranks": 64}, {})
    ranks = np.arange(64)
    routing = Routing(top_k=8, experts=256, max_nodes=4)
    calls = {
        "dispatch": read_call(machine, "dispatch", [ranks], "fp8", {}).routed(routing),
        "combine": read_call(machine, "combine", [ranks], "bf16", {}).routed(routing),
        "sum": replace(
            read_call(machine, "all_reduce", ranks.reshape(8, 8), "bf16", {}), protocol=LOW_LATENCY
        ),
    }
    sizes = {"dispatch": TOKENS, "combine": 2 * TOKENS, "sum": 16384}
    operations = [CollectiveOperation(key, call, None, key, None) for key, call in calls.items()]
    program = Program(machine.network, [ranks], operations, (Run(0, ()), Run(1, (0,)), Run(2, (1,))))
    design = with_program(design, program, {key: Quantity(number(size)) for key, size in sizes.items()})

    job = design.combine((0, 0, 0))
    assert job.algorithm == "direct+direct+one_shot" and job.protocol == "low_latency"
    lone = {"machine": "dgx_h100", "protocol": "low_latency"}
    times = [
        row(**lone, collective="dispatch", size=TOKENS, ranks=64, max_nodes=4).time_s,
        row(**lone, collective="combine", size=2 * TOKENS, ranks=64, max_nodes=4).time_s,
        row(**lone, collective="all_reduce", size=16384, ranks=8).time_s,
    ]
    assert CompiledEngine()(job).price({}, Detail.TIME).time == pytest.approx(sum(times), rel=0.05)


@pytest.mark.parametrize("engine", [costmodel.sweep, simulate])
@pytest.mark.parametrize("collective", ["dispatch", "combine"])
def test_times_by_hand(engine, collective):
    study = {"machine": CLUSTER, "collective": collective, "size": 1e6, "top_k": 4, "experts": 64}
    # Three of a token's four copies leave its node.
    direct = row(engine, **study, algorithm="direct")
    assert direct.time_s == pytest.approx(3 * 1e6 / NIC)
    assert direct.busbw_GBps == pytest.approx(4 * 15 / 16 * direct.algbw_GBps)

    # A token takes 2 of the 4 nodes, with 32 experts. A node has 16 of them, and a rank 4.
    on_node, on_rank = ((1 - math.comb(32 - m, 4) / math.comb(32, 4)) / 2 for m in (16, 4))
    across, inside = 3 * on_node * 1e6 / NIC, 3 * 4 * on_rank * 1e6 / NVLINK
    study |= {"algorithm": "forwarding", "max_nodes": 2, "columns": ["time_s", "bound_s"]}
    assert row(engine, **study).time_s == pytest.approx(across + inside)
    pipelined = row(engine, **study, chunks=8)
    assert pipelined.time_s == pytest.approx(across + inside / 8)
    assert pipelined.bound_s == pytest.approx(across)


@pytest.mark.parametrize(("collective", "held"), [("dispatch", 1 + 4), ("combine", 4 + 1)])
def test_home_holds_a_row_for_each_token_and_expert(collective, held):
    machine = CLUSTER | {"memories": {"hbm": {"bandwidth": 1e12, "slot_bandwidth": 1e30}}, "home": "hbm"}
    study = {"collective": collective, "algorithm": "direct", "size": 1e6, "top_k": 4}
    extra = row(machine=machine, **study).time_s - row(machine=CLUSTER, **study).time_s
    assert extra == pytest.approx(held * 1e6 / 1e12)


@pytest.mark.parametrize(
    "work", [{"collective": "dispatch"}, {"collective": "combine"}, {"algorithm": "one_shot"}]
)
@settings(max_examples=max(15, settings().max_examples // 4))
@given(data=st.data())
def test_the_engines_agree_and_stay_above_the_bound(work, data):
    study = data.draw(studies(**work))
    exact = costmodel.sweep(study | {"columns": ["time_s", "bound_s"]}, engine="exact").iloc[0]
    assert exact.time_s == pytest.approx(simulate(study).time_s[0], rel=1e-6)
    assert not exact.time_s < exact.bound_s * (1 - 1e-9)


def test_a_machine_of_one_level_is_one_node():
    rack = {"machine": {"levels": CLUSTER["levels"][:1]}, "collective": "dispatch", "size": 1e6}
    assert row(**rack, max_nodes=1).time_s == row(**rack).time_s


def test_auto_takes_deepeps_kernel_for_the_size():
    study = {"machine": "dgx_h100", "gpu.bandwidth": 200e9, "ranks": 64, "collective": "dispatch"}
    table = costmodel.sweep(study | {"sweep": {"size": [TOKENS, 32 * TOKENS]}})
    assert list(table.chosen) == ["direct", "forwarding"]
    assert list(table.chosen_protocol) == ["low_latency", "high_throughput"]
    assert table.time_s[0] == pytest.approx(173e-6, rel=0.1)  # As DeepEP's authors measured on H800s.


def test_with_one_of_nccls_protocols_a_dispatch_is_an_all_to_all_of_every_copy():
    study = {"machine": "dgx_h100", "ranks": 16, "protocol": "simple"}
    dispatch = row(**study, collective="dispatch", size=TOKENS, top_k=4)
    assert dispatch.time_s == pytest.approx(row(**study, collective="all_to_all", size=4 * TOKENS).time_s)


def test_the_low_latency_all_reduce_runs_on_request_and_falls_back_on_nccl():
    study = {"machine": "dgx_h100", "collective": "all_reduce", "sweep": {"size": [2**14, 2**20, 2**28]}}
    nccl, own = (costmodel.sweep(study | {"ranks": 8, "protocol": p}) for p in ("auto", "low_latency"))
    assert "low_latency" not in set(nccl.chosen_protocol)
    assert list(own.chosen) == ["one_shot", "direct", nccl.chosen[2]]
    assert 4e-6 < own.time_s[0] < 8e-6 < nccl.time_s[0] and own.time_s[2] == nccl.time_s[2]
    across = (costmodel.sweep(study | {"ranks": 16, "protocol": p}).time_s for p in ("auto", "low_latency"))
    np.testing.assert_array_equal(*across)


def test_without_a_library_low_latency_adds_one_shot_to_auto():
    machine = {"levels": [CLUSTER["levels"][0] | {"latency": 1e-6}]}
    study = {"machine": machine, "collective": "all_reduce", "size": 64}
    assert row(**study, protocol="low_latency").chosen == "one_shot" != row(**study).chosen


def test_a_machines_own_protocol_keeps_its_name():
    machine = CLUSTER | {"protocols": {"low_latency": {"efficiency": 0.5}, "bulk": {"efficiency": 1}}}
    study = {"machine": machine, "collective": "all_gather", "algorithm": "ring", "size": 2**20}
    assert row(**study, protocol="low_latency").time_s == pytest.approx(2 * row(**study).time_s)


def test_steps_of_a_tensor_program_take_their_own_routing_and_protocol():
    lone = {"machine": "dgx_h100", "ranks": 8, "dtype": "bf16"}
    steps = [
        {"dispatch": "x", "top_k": "k"},
        {"combine": "x"},
        {"collective": "all_reduce", "size": 4096, "protocol": "low_latency"},
    ]
    tensors = {"x": {"shape": [128, 7168], "placement": "replicate"}}
    table = costmodel.sweep(lone | {"tensors": tensors, "program": steps, "top_k": 4, "sweep": {"k": [1, 2]}})
    rest = row(**lone, collective="combine", size=2 * TOKENS, top_k=4).time_s
    rest += row(**lone, collective="all_reduce", size=4096, protocol="low_latency").time_s
    dispatches = costmodel.sweep(
        lone | {"collective": "dispatch", "size": 2 * TOKENS, "sweep": {"top_k": [1, 2]}}
    )
    np.testing.assert_allclose(table.time_s, dispatches.time_s + rest)


def test_a_study_without_an_exchange_keeps_the_names_for_itself():
    study = {"machine": CLUSTER, "collective": "all_to_all", "algorithm": "direct", "size": "top_k * 1 MB"}
    with warnings.catch_warnings(action="error"):
        times = costmodel.sweep(study | {"sweep": {"top_k": [0.5, 1000]}}).time_s
    assert times[1] == pytest.approx(2000 * times[0])


@pytest.mark.parametrize(
    ("given_", "message"),
    [
        ({"top_k": 9, "experts": 8}, "top_k is 9, with 8 experts"),
        ({"top_k": 1.5}, "whole number"),
        ({"max_nodes": 0}, "max_nodes"),
        ({"experts": 16, "max_nodes": 1}, "a token's 8 experts need 2"),
        ({"collective": "all_to_all", "top_k": 2}, "top_k is for dispatch and combine"),
    ],
)
def test_mistakes(given_, message):
    with pytest.raises(InputError, match=message):
        row(**{"machine": CLUSTER, "collective": "dispatch", "size": 1024} | given_)


# Each limit is about 3 points above the error with the shipped constants.
@pytest.mark.parametrize(
    ("read", "limits"),
    [
        (exchanges, {"deepep_published": 0.08, "deepep_sglang": 0.11, "nvl72_trtllm": 0.13}),
        (small_all_reduces, {"SGLang": 0.11, "TRTLLM": 0.37, "vLLM": 0.11}),
    ],
)
def test_the_shipped_constants_meet_the_measurements(read, limits):
    table = read()
    table["predicted_us"] = Runs(table).seconds({}) * 1e6
    for source, runs in table.groupby("source"):
        assert Error.of(runs.predicted_us, runs.time_us).median < limits[source], source
