"""A study's trace as a design: the trace's plan, on the ranks of one machine."""

from __future__ import annotations

import math
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from weakref import WeakKeyDictionary

from costmodel.inputs.chakra.files import ChakraTrace
from costmodel.inputs.dtypes import dtype_itemsize
from costmodel.inputs.expressions import Expr, balanced, call, name, number
from costmodel.inputs.limits import MAX_TRACE_OPERATIONS
from costmodel.inputs.units import SIZE, TIME, format_size
from costmodel.programs.collective import Call, read_call
from costmodel.programs.design import Design
from costmodel.programs.job import Quantity
from costmodel.programs.operations import CollectiveOperation, Handover, Operation, Pause
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import with_program
from costmodel.studies import Study
from costmodel.studies.results import COMPUTE_TIME
from costmodel.studies.work import ROOFLINE, read_algorithm
from costmodel.workloads.chakra.graphs import CONTROL, CPU, HAS_ROOFLINE, NO_ROOFLINE, ON_CPU, SEND, Roofline
from costmodel.workloads.chakra.plan import Communicating, Computing, TracePlan
from schedules.algorithm import Algorithm
from schedules.arrays import Ints
from schedules.errors import InputError
from schedules.steps.schedule import LAUNCH, Amount

_NOT_WITH_A_TRACE = ("collective", "size", "n_elem", "traffic", "over", "members", "split", "groups")
_OF_A_SHARD = ("all_gather", "gather")  # Chakra's size is a rank's input, and here it is the larger buffer.
_PLANS = WeakKeyDictionary[ChakraTrace, dict[Hashable, TracePlan]]()


def trace_design(design: Design, study: Study) -> Design:
    """A started design, with the trace that its `chakra` names."""
    settings, trace = design.settings, design.settings["chakra"]
    given = {*settings, *design.definitions, *study.fields.written}
    for key in (key for key in (*_NOT_WITH_A_TRACE, "program", "tensors") if key in given):
        raise InputError(
            f"{key} does not go with chakra, as the trace says what runs and where. Leave it out."
        )
    plan, is_copied = _plan(design, trace), _is_copied(design, trace)
    writer = _Writer(design, plan, is_copied, read_algorithm(settings.get("algorithm"), study.folder))
    operations = [writer.operation(operation) for operation in plan.operations]
    if writer.n_distinct > MAX_TRACE_OPERATIONS:
        raise InputError(
            f"{trace.prefix} has more than {MAX_TRACE_OPERATIONS:,} distinct collectives, sends and ratios "
            "of operations to bytes, which is the limit. Record fewer steps or ranks."
        )
    loads = [balanced("+", [times * writer.time(of) for of, times in load.items()]) for load in plan.loads]
    design = replace(
        design,
        definitions={**design.definitions, COMPUTE_TIME: balanced("max", loads or [number(0, TIME)])},
        notes=tuple(f"{os.path.basename(trace.prefix)}: {note}" for note in _notes(plan, is_copied)),
    )
    sets = list(map(writer.ranks, plan.sets))
    program = Program(design.machine.network, sets, operations, tuple(plan.runs), joins=False)
    return with_program(design, program, writer.quantities, {})


def _plan(design: Design, trace: ChakraTrace) -> TracePlan:
    """All the designs of a study share one, unless it depends on their levels."""
    groups, by_roofline = design.settings.get("comm_groups"), design.settings.get("compute_time") == ROOFLINE
    if by_roofline and design.definitions["compute_rate"].value == math.inf:
        raise InputError("compute_time is roofline, which needs compute_rate, such as 989 TFLOP/s.")
    known, sizes = _PLANS.setdefault(trace, {}), tuple(level.size for level in design.machine.levels)
    for key in ((groups, by_roofline), (groups, by_roofline, sizes)):
        if key in known:
            return known[key]
    plan = TracePlan(trace, groups, by_roofline, sizes)
    return known.setdefault(key if plan.names_levels else key[:2], plan)


def _is_copied(design: Design, trace: ChakraTrace) -> bool:
    """Whether the trace's one rank stands for each of the study's."""
    found, wanted = len(trace.files), design.n_ranks
    is_asked = any(design.settings.get(key) is not None for key in ("ranks", "nodes"))
    if found > wanted:
        whose = "the study" if is_asked else design.machine.name
        raise InputError(f"the chakra trace has {found:,} ranks, but {whose} has only {wanted:,}.")
    if found < wanted and not (found == 1 and is_asked):
        cure = f"To run its one graph on each, write ranks: {wanted}."
        cure = f"If the trace has only {found:,}, write ranks: {found}." if found > 1 else cure
        raise InputError(f"{trace.missing(found)}, and the study has {wanted:,} ranks. {cure}")
    return found < wanted


def _notes(plan: TracePlan, is_copied: bool) -> Iterator[str]:
    remarks = +plan.remarks
    if is_copied:
        yield "it has one rank, whose graph every rank runs."
    if count := remarks.pop(CONTROL, 0):
        yield f"only data dependencies are followed, as in ASTRA-sim. Control dependencies: {count:,}."
    if count := remarks.pop(ON_CPU, 0):
        yield f"communication on the CPU takes its recorded time, on any machine. Such nodes: {count:,}."
    if count := remarks.pop(NO_ROOFLINE, 0):
        yield f"compute nodes with no num_ops or tensor_size take their recorded time. Such nodes: {count:,}."
    if count := remarks.pop(HAS_ROOFLINE, 0):
        yield (
            "compute nodes with no recorded time take none. To price them by num_ops and tensor_size, write "
            f"compute_time: roofline. Such nodes: {count:,}."
        )
    if remarks:
        counts = ", ".join(f"{what} ({count:,})" for what, count in remarks.items())
        yield f"some nodes cannot be priced, so they keep their order but take no time: {counts}."


class _Writer:
    """Gives a plan's operations their ranks and their quantities."""

    def __init__(self, design: Design, plan: TracePlan, is_copied: bool, algorithm: Algorithm | None) -> None:
        self._design, self._plan, self._is_copied, self._algorithm = design, plan, is_copied, algorithm
        self._call, self._quantity = cache(self._new_call), cache(self._new_quantity)
        self.quantities = {LAUNCH: Quantity(name(LAUNCH))}
        self.n_distinct = 0  # Of the times that the model works out, and then adds up.

    def ranks(self, of_trace: Sequence[int]) -> Ints:
        world = self._design.groups[0]
        return world if self._is_copied else world[list(of_trace)]

    def operation(self, planned: Computing | Communicating) -> Operation:
        if isinstance(planned, Computing):
            title = "compute on the CPU" if planned.unit == CPU else "compute"
            return Pause(title, Amount(self._quantity(planned.roofline), 0, planned.times))
        groups, home = self._plan.groups[planned.groups], self._design.machine.home
        size = planned.size * (len(self.ranks(groups[0])) if planned.action in _OF_A_SHARD else 1)
        quantity, itemsize = f"{size} bytes", dtype_itemsize(self._design.labels["dtype"])
        self.quantities[quantity] = Quantity(number(size, SIZE), itemsize)
        title, self.n_distinct = f"{planned.action} {format_size(size)}", self.n_distinct + 1
        if planned.action == SEND:
            senders, receivers = map(self.ranks, zip(*groups, strict=True))
            return Handover(title, senders, receivers, quantity, home)
        return CollectiveOperation(
            title, self._call(planned.action, planned.groups), self._algorithm, quantity, home
        )

    def time(self, roofline: Roofline | None) -> Expr:
        return self.quantities[self._quantity(roofline)].value

    def _new_quantity(self, roofline: Roofline | None) -> str:
        title, time, machine = "a microsecond", number(1e-6, TIME), self._design.machine
        if roofline:
            title, time = "{} operations on {} bytes".format(*roofline), roofline[0] / name("compute_rate")
            if memory := next(
                (m for m in (machine.home, "hbm", *machine.memories) if m in machine.memories), None
            ):
                time = call("max", time, roofline[1] / name(f"{memory}.bandwidth"))
        self.quantities[title], self.n_distinct = Quantity(time), self.n_distinct + bool(roofline)
        return title

    def _new_call(self, collective: str, place: int) -> Call:
        design, groups = self._design, list(map(self.ranks, self._plan.groups[place]))
        return read_call(design.machine, collective, groups, design.labels["dtype"], design.settings)
