import numpy as np
import pytest

from costmodel.inputs.expressions import name, number
from costmodel.machines import load_machine
from costmodel.programs.job import Job
from costmodel.programs.operations import Quantity
from schedules.steps.schedule import LAUNCH, Amount, Kind
from schedules.steps.table import StepTable


class Script:
    """A job written step by step. Unless told otherwise, links move 1 byte a second and have no latency."""

    def __init__(self, topology="full", shape=4, level=None, **machine):
        net = {"name": "net", "topology": topology, "shape": shape, "bandwidth": 1, "latency": 0}
        self.machine = load_machine({"levels": [net | (level or {})], **machine})
        self.table = StepTable(self.machine.n_ranks)

    def add(self, kind, rank, amount=0, peer=0, lane=0, channel=0, after=None, quantity="unit"):
        if isinstance(peer, str):
            peer = self.table.memory(peer)
        index = self.table.amount(Amount(quantity, 0, amount))
        (step,) = self.table.add(kind, np.array([rank]), lane, self.table.phase("test"), index, peer, channel)
        if after is not None:
            self.table.wait([step], [after])
        return step

    def message(self, src, dst, size, lane=0, channel=0):
        self.add(Kind.SEND, src, size, dst, lane, channel)
        return self.add(Kind.RECEIVE, dst, size, src, lane, channel)

    def job(self, **more):
        machine = self.machine
        quantities = {"unit": Quantity(number(1)), LAUNCH: Quantity(name(LAUNCH))}
        more = {"buffer_kind": next(iter(machine.memories), None), **more}
        return Job(
            machine, lambda: self.table, self, quantities, machine.definitions, machine.ranges, "test", **more
        )


@pytest.fixture
def script():
    return Script
