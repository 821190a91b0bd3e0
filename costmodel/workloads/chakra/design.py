"""A study's trace as a design: the trace's tasks, on the ranks of one machine."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from costmodel.inputs.chakra.files import ChakraTrace
from costmodel.inputs.dtypes import dtype_itemsize
from costmodel.inputs.expressions import Expr, balanced, name, number
from costmodel.inputs.limits import MAX_TRACE_OPERATIONS
from costmodel.inputs.units import SIZE, TIME, format_size
from costmodel.machines import Machine
from costmodel.programs.collective import Call, read_call
from costmodel.programs.design import Design, with_late_ranks
from costmodel.programs.groups import distances_of
from costmodel.programs.operations import CollectiveOperation, Delay, Kernel, Quantity, Send
from costmodel.programs.program import Operation, Program
from costmodel.programs.program_jobs import with_program
from costmodel.programs.roofline import Roofline
from costmodel.programs.task_graph import TaskGraph
from costmodel.studies import Study
from costmodel.studies.results import COMPUTE_TIME
from costmodel.studies.work import ROOFLINE, algorithm_for
from costmodel.workloads.chakra.communicators import Communicator, Matcher, find_alike
from costmodel.workloads.chakra.graphs import (
    CPU,
    HAS_ROOFLINE,
    IN_A_CYCLE,
    NO_ROOFLINE,
    ON_CPU,
    SEND,
    RankGraph,
)
from costmodel.workloads.chakra.tasks import Communicating, Computing, TraceTasks
from schedules.arrays import Ints
from schedules.errors import InputError
from schedules.steps.schedule import Amount

_NOT_WITH_A_TRACE = ("collective", "size", "n_elem", "traffic", "over", "members", "split", "groups")
_OF_A_SHARD = ("all_gather", "gather")  # Chakra's size is a rank's input, and here it is the larger buffer.
_MICROSECOND = "a microsecond"


@dataclass
class _Matched:
    """A trace's graphs and communicators, and its tasks for each partition of its ranks by a machine."""

    graphs: list[RankGraph]
    communicators: list[Communicator]
    tasks: dict[Hashable, TraceTasks] = field(default_factory=dict)


_MATCHED = WeakKeyDictionary[ChakraTrace, dict[Hashable, _Matched]]()


def trace_design(design: Design, study: Study) -> Design:
    """A started design, with the trace that its `chakra` names."""
    settings, trace = design.settings, design.settings["chakra"]
    given = {*settings, *design.definitions, *study.fields.written}
    for key in (key for key in (*_NOT_WITH_A_TRACE, "program", "tensors") if key in given):
        raise InputError(
            f"{key} does not go with chakra, as the trace says what runs and where. Leave it out."
        )
    matched, is_copied = _matched(design, trace), _is_copied(design, trace)
    tasks = _tasks(design, trace, matched)
    if sum(not isinstance(op, Computing) or bool(op.work) for op in tasks.operations) > MAX_TRACE_OPERATIONS:
        raise InputError(
            f"{trace.prefix} has more than {MAX_TRACE_OPERATIONS:,} distinct collectives, sends and ratios "
            "of operations to bytes, which is the limit. Record fewer steps or ranks."
        )
    writer = _Writer(design, tasks, is_copied, study.folder)
    operations = [writer.operation(operation) for operation in tasks.operations]
    program = Program.of_graph(
        design.machine.network, list(map(writer.ranks, tasks.sets)), operations, tasks.graph
    )
    notes = _notes(
        sum((graph.remarks for graph in matched.graphs), Counter[str]()), is_copied, writer.padding
    )
    design = replace(design, notes=tuple(f"{os.path.basename(trace.prefix)}: {note}" for note in notes))
    design = with_program(design, program, writer.quantities, roofline=_roofline(design.machine))
    return replace(
        design, definitions={**design.definitions, COMPUTE_TIME: _busiest_unit(design, tasks.graph)}
    )


def _matched(design: Design, trace: ChakraTrace) -> _Matched:
    """All the designs of a study share one, unless it depends on their levels."""
    groups, by_roofline = design.settings.get("comm_groups"), design.settings.get("compute_time") == ROOFLINE
    if by_roofline and design.definitions["compute_rate"].value == math.inf:
        raise InputError("compute_time is roofline, which needs compute_rate, such as 989 TFLOP/s.")
    known, sizes = _MATCHED.setdefault(trace, {}), tuple(level.size for level in design.machine.levels)
    for key in ((groups, by_roofline), (groups, by_roofline, sizes)):
        if key in known:
            return known[key]
    matcher = Matcher(trace, groups, sizes, by_roofline)
    names_levels = any(port.levels for graph in matcher.graphs for port in graph.ports)
    matched = _Matched(matcher.graphs, matcher.communicators())
    return known.setdefault(key if names_levels else key[:2], matched)


def _tasks(design: Design, trace: ChakraTrace, matched: _Matched) -> TraceTasks:
    """A late rank is like no other, and communicators are alike only if they lie alike on the machine."""
    world, late = design.groups[0], with_late_ranks(design)[1]
    numbers: dict[Hashable, int] = {}
    reaches = (distances_of(design.machine, world[list(each.ranks)]) for each in matched.communicators)
    placements = tuple(numbers.setdefault(reach, len(numbers)) for reach in reaches)
    delays = tuple(late.get(rank) for rank in world[: len(matched.graphs)].tolist())
    if (placements, delays) not in matched.tasks:
        alike = find_alike(matched.graphs, matched.communicators, delays, placements)
        matched.tasks[placements, delays] = TraceTasks(trace, matched.graphs, *alike)
    return matched.tasks[placements, delays]


def _is_copied(design: Design, trace: ChakraTrace) -> bool:
    """Whether the trace's one rank stands for each of the study's."""
    n_files, wanted = len(trace.files), design.n_ranks
    is_asked = any(design.settings.get(key) is not None for key in ("ranks", "nodes"))
    if n_files > wanted:
        whose = "the study" if is_asked else design.machine.name
        raise InputError(f"the chakra trace has {n_files:,} ranks, but {whose} has only {wanted:,}.")
    if n_files < wanted and not (n_files == 1 and is_asked):
        cure = f"To run its one graph on each, write ranks: {wanted}."
        cure = f"If the trace has only {n_files:,}, write ranks: {n_files}." if n_files > 1 else cure
        raise InputError(f"{trace.missing(n_files)}, and the study has {wanted:,} ranks. {cure}")
    return n_files < wanted


def _roofline(machine: Machine) -> Roofline:
    memory = next(
        (each for each in (machine.home, "hbm", *machine.memories) if each in machine.memories), None
    )
    return Roofline({"matmul": name("compute_rate")}, name(f"{memory}.bandwidth") if memory else None)


def _busiest_unit(design: Design, tasks: TaskGraph) -> Expr:
    """How long the busiest CPU or GPU computes."""
    assert design.program is not None
    operations = design.program.operations
    pairs, of_task = np.unique(tasks.on * len(operations) + tasks.operation, return_inverse=True)
    by_unit: dict[tuple[int, str], list[Expr]] = {}
    for pair, times in zip(pairs.tolist(), np.bincount(of_task, tasks.times).tolist(), strict=True):
        on, index = divmod(pair, len(operations))
        if isinstance(delay := operations[index], Delay):
            by_unit.setdefault((on, delay.title), []).append(
                times * design.quantities[delay.amount.quantity].value
            )
    totals = dict.fromkeys(balanced("+", seconds) for seconds in by_unit.values())
    return balanced("max", [*totals] or [number(0, TIME)])


def _notes(remarks: Counter[str], is_copied: bool, padding: set[str]) -> Iterator[str]:
    if is_copied:
        yield "it has one rank, whose graph every rank runs."
    for algorithm in sorted(padding):
        yield (
            f"{algorithm} moves blocks of one size, so an all-to-all whose ranks differ is padded to the "
            "largest. direct, pairwise and auto move each rank's own bytes."
        )
    if count := remarks.pop(IN_A_CYCLE, 0):
        yield f"control dependencies that are in a cycle are skipped. Such dependencies: {count:,}."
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
    """Gives a trace's operations their ranks and their quantities."""

    def __init__(self, design: Design, tasks: TraceTasks, is_copied: bool, folder: Path | None) -> None:
        self._design, self._groups, self._is_copied, self._folder = design, tasks.groups, is_copied, folder
        self.padding: set[str] = set()  # The algorithms that had to pad an all-to-all.
        self._call = cache(self._new_call)
        self.quantities = {_MICROSECOND: Quantity(number(1e-6, TIME))}

    def ranks(self, of_trace: Sequence[int]) -> Ints:
        world = self._design.groups[0]
        return world if self._is_copied else world[list(of_trace)]

    def operation(self, operation: Computing | Communicating) -> Operation:
        if isinstance(operation, Computing):
            title = "compute on the CPU" if operation.unit == CPU else "compute"
            return (
                Kernel(title, *operation.work) if operation.work else Delay(title, Amount(_MICROSECOND, 0, 1))
            )
        action, size, groups = operation.action, operation.size, self._groups[operation.groups]
        if action in _OF_A_SHARD:
            size *= len(self.ranks(groups[0]))
        title, quantity, home = f"{action} {format_size(size)}", f"{size} bytes", self._design.machine.home
        self.quantities[quantity] = Quantity(number(size, SIZE), dtype_itemsize(self._design.labels["dtype"]))
        if action == SEND:
            senders, receivers = map(self.ranks, zip(*groups, strict=True))
            return Send(title, senders, receivers, quantity, home)
        algorithm = algorithm_for(action, self._design.settings.get("algorithm"), self._folder)
        sizes = operation.sizes
        if sizes and algorithm and not algorithm.takes_traffic:
            self.padding.add(algorithm.name)
            sizes = ()
        return CollectiveOperation(
            title, self._call(action, operation.groups, sizes), algorithm, quantity, home
        )

    def _new_call(self, collective: str, index: int, sizes: tuple[int, ...]) -> Call:
        """A trace has only each rank's total, so its bytes go in equal parts to all the ranks."""
        design, groups = self._design, list(map(self.ranks, self._groups[index]))
        traffic = [[size / max(sizes) / len(sizes)] * len(sizes) for size in sizes]
        settings = {**design.settings, "traffic": traffic or None}
        return read_call(design.machine, collective, groups, design.labels["dtype"], settings)
