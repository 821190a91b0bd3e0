"""Dispatch, combine and the low-latency all-reduce, in studies and in programs."""

from dataclasses import replace

import numpy as np
import pytest

import costmodel
from costmodel.inputs.expressions import number
from costmodel.machines.library import LOW_LATENCY
from costmodel.programs.collective import read_call
from costmodel.programs.design import start_design
from costmodel.programs.job import Detail
from costmodel.programs.operations import CollectiveOperation, Quantity, Run
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import with_program
from costmodel.timing.engine import CompiledEngine
from schedules import Routing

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
