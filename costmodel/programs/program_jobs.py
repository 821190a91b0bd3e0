"""From a program to its jobs: the candidates for each operation, and the job of any choice among them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from costmodel.inputs.dtypes import dtype_itemsize
from costmodel.inputs.expressions import Expr, Scope, name, number
from costmodel.inputs.expressions.arithmetic import as_expr, at_least, rests_on
from costmodel.inputs.units import SIZE as BYTES
from costmodel.machines import Machine
from costmodel.machines.compute import COMPUTE
from costmodel.machines.numbers import A_SIZE, Range
from costmodel.programs.candidates import Candidate, Candidates, candidates
from costmodel.programs.collective import Call, read_call
from costmodel.programs.counts import where_needed
from costmodel.programs.design import (
    SENT_BYTES,
    Design,
    Option,
    collective_job,
    collective_steps,
    rivals,
    with_late_ranks,
)
from costmodel.programs.flattening import Sequenced
from costmodel.programs.groups import one_of_each_class
from costmodel.programs.job import Job
from costmodel.programs.operations import (
    CollectiveOperation,
    Communication,
    Quantity,
    Reshard,
    Send,
    Transport,
)
from costmodel.programs.program import Program
from costmodel.programs.ranks import count_nodes
from costmodel.programs.roofline import Roofline, with_kernels_timed
from costmodel.programs.sites import SWEPT
from costmodel.programs.unrolling import as_runs, tasks_of
from costmodel.studies.work import AUTO
from schedules.algorithm import Algorithm
from schedules.algorithms import built_in
from schedules.errors import NotApplicable
from schedules.steps.placing import Frame
from schedules.steps.schedule import LAUNCH, SIZE

_MOST_IN_A_TITLE = 6
_SETTINGS_OF_AN_OPERATION = ("protocol", "chunks", "max_messages", "buffer_kind", SWEPT)


def with_program(
    design: Design,
    program: Program,
    quantities: Mapping[str, Quantity],
    resident: Mapping[str, Expr] | None = None,
    conditions: tuple[Mapping[str, Expr], Mapping[str, Range]] = ({}, {}),
    roofline: Roofline | None = None,
) -> Design:
    """A started design that runs a program, with `resident` bytes in the fullest copy of each memory.

    `conditions` are expressions and the ranges that they must lie in. They are the jobs' alone, so that no
    point can set them. A program with kernels needs a `roofline`.
    """
    if roofline:
        timed = with_kernels_timed(program.operations, roofline)
        program, quantities = (
            replace(program, operations=timed.operations),
            {**quantities, **timed.quantities},
        )
        design = replace(design, definitions={**design.definitions, **timed.definitions})
    design, late, delays = with_late_ranks(design)
    quantities = {LAUNCH: Quantity(name(LAUNCH)), **quantities, **delays}
    design = replace(design, program=replace(program, late=late), quantities=quantities)
    if design.collective:
        return _with_lone_collective(design)

    checked = replace(
        design, definitions={**design.definitions, **conditions[0]}, ranges={**design.ranges, **conditions[1]}
    )
    jobs = _GraphJobs(checked, resident or {}) if program.graph else _StepJobs(checked, resident or {})
    collectives = [op for op in program.operations if isinstance(op, CollectiveOperation)]
    is_auto = any(op.algorithm is None for op in collectives)
    design = replace(
        design,
        groups=[program.ranks],
        labels={**design.labels, "algorithm": AUTO if is_auto else _title(collectives)},
        chooses=is_auto or any(len(option.design.jobs) > 1 for option in jobs.options),
        named=tuple((op.algorithm, quantities[op.quantity].value) for op in collectives if op.algorithm),
        skipped=tuple(dict.fromkeys(name for some in jobs.considered for name in some.skipped)),
        borrowed=tuple(dict.fromkeys(name for some in jobs.considered for name in _borrowers(some))),
        reason=jobs.reason,
    )
    if design.reason:
        return design
    if not jobs.options:
        return replace(design, jobs=(jobs.job(()),))
    return replace(design, options=jobs.options, combine=jobs.job)


def _with_lone_collective(design: Design) -> Design:
    """One operation needs no combining, so its candidates are the design's jobs."""
    assert design.program is not None
    (operation,) = design.program.operations
    assert isinstance(operation, CollectiveOperation)
    named, frame = operation.algorithm, Frame(operation.memory, design.program.late)
    tried = candidates_or_reason(operation.call, named, design.settings, design.definitions, {})
    jobs = [
        collective_job(design, candidate, name(SIZE), frame, design.quantities)
        for candidate in tried.eligible
    ]
    return replace(
        design,
        labels={**design.labels, "algorithm": named.name if named else AUTO},
        jobs=rivals(design, jobs, named),
        chooses=named is None or len(jobs) > 1,
        named=((named, name(SIZE)),) if named else (),
        skipped=tuple(tried.skipped),
        reason=tried.reason,
        borrowed=tuple(dict.fromkeys(_borrowers(tried))),
    )


@dataclass(eq=False)
class _StepJobs:
    """The jobs of a program of plain runs. Each operation that has several candidates is an option."""

    design: Design
    resident: Mapping[str, Expr]

    def __post_init__(self) -> None:
        assert self.design.program is not None
        self.program = self.design.program
        distinct = {_work(op): op for op in self.program.operations if isinstance(op, Communication)}
        self._candidates = {work: candidates_for(self.design, op) for work, op in distinct.items()}
        self._open = {work: op for work, op in distinct.items() if len(self._candidates[work].eligible) > 1}
        self.considered = list(self._candidates.values())
        self.reason = next((tried.reason for tried in self.considered if tried.reason), "")
        self.options = tuple(self._option(op, self._candidates[work]) for work, op in self._open.items())

    def job(self, picks: tuple[int, ...]) -> Job:
        picked, operations = dict(zip(self._open, picks, strict=True)), list(self.program.operations)
        for index, operation in enumerate(operations):
            if isinstance(operation, Communication):
                work = _work(operation)
                operations[index] = _run_by(operation, self._candidates[work].eligible[picked.get(work, 0)])
        return _job_of_steps(self.design, replace(self.program, operations=operations), self.resident)

    def _option(self, operation: Communication, tried: Candidates) -> Option:
        jobs = []
        for candidate in tried.eligible:
            alone = self.program.of_one(_run_by(operation, candidate))
            job = job_within(_job_of_steps(self.design, alone, self.resident), alone, alone.transports)
            jobs.append(replace(job, estimate=candidate.estimate, depth=candidate.depth))
        return Option(replace(self.design, jobs=rivals(self.design, jobs, _named(operation))))


@dataclass(eq=False)
class _GraphJobs:
    """The jobs of a pipeline or a task graph. Every collective and send is an option, priced on its own."""

    design: Design
    resident: Mapping[str, Expr]
    reason: str = ""  # An operation that cannot run rules out only the points that need it.

    def __post_init__(self) -> None:
        design = self.design
        assert design.program is not None
        self.program, surroundings = design.program, _Surroundings.of(design)
        needed, options, self.considered = where_needed(self.program), [], []
        self._operations = {
            index: op
            for index, op in enumerate(self.program.operations)
            if isinstance(op, CollectiveOperation | Send) and needed[index] != 0
        }
        fits = number(1)  # Where the tensors do not, nothing needs to be compiled.
        for memory, held in self.resident.items():
            fits *= at_least(name(f"{memory}.capacity") - name(f"{memory}.reserved"), held)
        for index, operation in self._operations.items():
            size = design.quantities[operation.quantity]
            alone, tried = _priced_alone(surroundings, _Sample.of(design, operation, size.itemsize))
            options.append(Option(alone, size.value, as_expr(needed[index]) * (fits if alone.jobs else 1)))
            self.considered.append(tried)
        self.options = tuple(options)

    def job(self, picks: tuple[int, ...]) -> Job:
        design, chosen = self.design, zip(self._operations, self.options, picks, strict=True)
        parts = {index: option.design.jobs[pick] for index, option, pick in chosen if pick >= 0}
        algorithms = [job.algorithm for k, job in parts.items() if not isinstance(self._operations[k], Send)]
        unrolled = _Once(partial(self._unrolled, picks))
        return Job(
            design.machine,
            partial(_compact_schedule_of, unrolled),
            (self.program, picks),
            design.quantities,
            design.definitions,
            design.ranges,
            "+".join(dict.fromkeys(algorithms)) or "program",
            design.labels["buffer_kind"] or None,
            tuple(job.transports[0] for job in parts.values()) or (None,),
            self.resident,
            program=self.program,
            parts=parts,
            unroll=unrolled,
        )

    def _unrolled(self, picks: tuple[int, ...]) -> Job:
        program, operations = self.program, list(self.program.operations)
        tasks = tasks_of(program, Scope(self.design.definitions))
        for (index, operation), option, pick in zip(
            self._operations.items(), self.options, picks, strict=True
        ):
            if pick >= 0:
                operations[index] = as_in(option.design.jobs[pick], operation, option.size)
        plain = as_runs(replace(program, operations=operations), tasks)
        job = _job_of_steps(self.design, plain, self.resident)
        return replace(job, algorithm="+".join(dict.fromkeys(job.algorithm.split("+"))), is_unrolled=True)


def as_in(alone: Job, operation: CollectiveOperation | Send, size: Expr | None = None) -> Communication:
    """An operation on all its groups, by the algorithm, chunks and protocol of its sample's job `alone`.

    `size` takes the place of `SENT_BYTES` in the protocol's parameters.
    """
    sample, transport = alone.operation, alone.transports[0]
    if transport and size:
        parameters = tuple((key, expr.replaced({SENT_BYTES: size})) for key, expr in transport.parameters)
        transport = Transport(transport.protocol, parameters)
    if isinstance(operation, CollectiveOperation):
        assert isinstance(sample, CollectiveOperation) and sample.algorithm is not None
        is_whole = sample.algorithm.sees_links  # Such an algorithm is given all the groups.
        call = sample.call if is_whole else operation.call.written_as(sample.call)
        operation = replace(operation, algorithm=sample.algorithm, call=call)
    return replace(operation, transport=transport)


def on_other_groups(alone: Job, operation: CollectiveOperation | Send) -> Job:
    """The job of a sample on its own, with the groups of the operation that it stands for."""
    moved = as_in(alone, replace(operation, title="", quantity=SENT_BYTES))
    program = Program(alone.machine.network, [operation.pairs[1]], [], ()).of_one(moved)
    if isinstance(moved, CollectiveOperation):  # Its size already has the name that a lone collective's has.
        assert moved.algorithm is not None
        return replace(alone, **collective_steps(moved.algorithm, moved.call, Frame(moved.memory)))
    return job_within(alone, program, alone.transports)


class _Once:
    """A function of no arguments that remembers its result, and can be pickled."""

    def __init__(self, make: Callable[[], Job]) -> None:
        self._make = make

    def __call__(self) -> Job:
        return self._job

    @cached_property
    def _job(self) -> Job:
        return self._make()


def _compact_schedule_of(unrolled: Callable[[], Job]) -> Any:
    return unrolled().compact_schedule()


@dataclass(frozen=True)
class _Surroundings:
    """All of a design that the time of a collective or a send on its own can depend on."""

    machine: Machine
    settings: tuple[tuple[str, Any], ...]
    definitions: tuple[tuple[str, Expr], ...]
    buffer_kind: str
    ranges: Mapping[str, Range] = field(compare=False)

    @classmethod
    def of(cls, design: Design) -> _Surroundings:
        definitions = design.definitions
        of_network = [name(key) for key in design.machine.ranges if not key.startswith(COMPUTE)]
        names = sorted(rests_on(of_network, definitions) & definitions.keys())
        return cls(
            design.machine,
            tuple((key, design.settings[key]) for key in _SETTINGS_OF_AN_OPERATION if key in design.settings),
            tuple((key, definitions[key]) for key in names),
            design.labels["buffer_kind"],
            {key: design.ranges[key] for key in names if key in design.ranges},
        )


@dataclass(frozen=True)
class _Sample:
    """A collective or a send on one of each class of its groups. Those with equal keys take equal times."""

    key: Hashable
    operation: CollectiveOperation | Send = field(compare=False)
    dtype: str
    itemsize: int

    @classmethod
    def of(cls, design: Design, operation: CollectiveOperation | Send, itemsize: int) -> _Sample:
        machine, operation = design.machine, replace(operation, title="", quantity=SENT_BYTES)
        if isinstance(operation, Send):
            pairs = one_of_each_class(machine, np.column_stack(operation.pairs))
            operation = replace(operation, title="send", senders=pairs[:, 0], receivers=pairs[:, 1])
        elif not (operation.algorithm and operation.algorithm.sees_links):
            operation = replace(operation, call=operation.call.sample)
        return cls(operation.key, operation, design.labels["dtype"], itemsize)


def priced_alone(
    design: Design, operations: Iterable[tuple[CollectiveOperation | Send, int]]
) -> Iterator[Design]:
    """For each operation and the bytes of its elements, its design at any size."""
    surroundings = _Surroundings.of(design)
    for operation, itemsize in operations:
        yield _priced_alone(surroundings, _Sample.of(design, operation, itemsize))[0]


@lru_cache(maxsize=2048)
def _priced_alone(surroundings: _Surroundings, sample: _Sample) -> tuple[Design, Candidates]:
    """The design of one operation at any size. The many layouts of a plan have few of these between them."""
    operation, machine = sample.operation, surroundings.machine
    design = Design(
        machine,
        dict(surroundings.settings),
        [operation.pairs[1]],
        {**dict(surroundings.definitions), SENT_BYTES: number(0, BYTES)},
        {**surroundings.ranges, SENT_BYTES: A_SIZE},
        {"buffer_kind": surroundings.buffer_kind, "dtype": sample.dtype},
        quantities={LAUNCH: Quantity(name(LAUNCH)), SENT_BYTES: Quantity(name(SENT_BYTES), sample.itemsize)},
    )
    tried = candidates_for(design, operation)
    jobs = [
        replace(
            job_alone(design, _run_by(operation, candidate)),
            estimate=candidate.estimate,
            depth=candidate.depth,
        )
        for candidate in tried.eligible
    ]
    labels = {**design.labels, "algorithm": "" if _named(operation) else AUTO}
    return replace(
        design, jobs=rivals(design, jobs, _named(operation)), reason=tried.reason, labels=labels
    ), tried


def job_alone(design: Design, operation: Communication) -> Job:
    """Of a collective or a send whose size is `SENT_BYTES`."""
    program = Program(design.machine.network, design.groups, [], ()).of_one(operation)
    job = job_within(_job_of_steps(design, program, {}), program, program.transports)
    return replace(job, program=None, operation=operation)


def job_within(
    job: Job, program: Program, transports: tuple[Transport | None, ...], alone: bool = True
) -> Job:
    """Part of a program's job as a job of its own. With `alone`, one collective is as in a study of it."""
    operation = program.operations[program.runs[0].operation]
    if not alone or len(program.runs) > 1 or program.late or not isinstance(operation, CollectiveOperation):
        sequenced = partial(Sequenced, program)
        return replace(
            job, compact_schedule=sequenced, structure=program.key, transports=transports, program=program
        )
    assert operation.algorithm is not None
    steps = collective_steps(operation.algorithm, operation.call, Frame(operation.memory))
    quantities = {SIZE: job.quantities[operation.quantity], LAUNCH: Quantity(name(LAUNCH))}
    return replace(job, **steps, quantities=quantities, transports=transports, program=None)


def _job_of_steps(design: Design, program: Program, resident: Mapping[str, Expr]) -> Job:
    return Job(
        design.machine,
        partial(Sequenced, program),
        program.key,
        design.quantities,
        design.definitions,
        design.ranges,
        _title([op for op in program.operations if isinstance(op, CollectiveOperation)]),
        design.labels["buffer_kind"] or None,
        program.transports,
        resident,
        program=program,
    )


def candidates_for(design: Design, operation: Communication) -> Candidates:
    """A reshard goes by the protocols of an all-to-all, and a send by those of `send_recv`."""
    machine, dtype = design.machine, design.labels["dtype"]
    if isinstance(operation, Reshard):
        assert design.program is not None
        call, size = read_call(machine, "all_to_all", [design.program.ranks], dtype, {}), number(0)
    elif isinstance(operation, Send):
        farthest = np.argmax(machine.network.route_lengths(*operation.pairs))
        pair = np.array([operation.senders[farthest], operation.receivers[farthest]])
        call, size = (
            read_call(machine, "send_recv", [pair], dtype, {}),
            design.quantities[operation.quantity].value,
        )
    else:
        call, size = operation.call, design.quantities[operation.quantity].value
    return candidates_or_reason(
        call, _named(operation), design.settings, design.definitions, names_of_a_call(call, size)
    )


def candidates_or_reason(call: Call, *args: Any) -> Candidates:
    """As `candidates`."""
    try:
        return candidates(call, *args)
    except (
        NotApplicable
    ) as error:  # A library's parameters depend on routes, and failed links may leave none.
        return Candidates([], [], str(error))


def names_of_a_call(call: Call, size: Expr) -> dict[str, Expr]:
    """The names that a protocol's parameters may use, as in a study of this one collective."""
    largest, itemsize = max((rows[0] for rows in call.groups.values()), key=len), dtype_itemsize(call.dtype)
    counts = {"n_ranks": len(largest), "n_nodes": count_nodes(call.machine, largest), "itemsize": itemsize}
    return {key: number(count) for key, count in counts.items()} | {"size": size, "n_elem": size / itemsize}


def _named(operation: Communication) -> Algorithm | None:
    return operation.algorithm if isinstance(operation, CollectiveOperation) else built_in()["direct"]


def _borrowers(tried: Candidates) -> list[str]:
    return [candidate.algorithm.name for candidate in tried.eligible if candidate.borrows]


def _work(operation: Communication) -> Hashable:
    """Operations that differ only in their titles take the same candidate."""
    return replace(operation, title="").key


def _run_by(operation: Communication, candidate: Candidate) -> Communication:
    if isinstance(operation, CollectiveOperation):
        operation = replace(operation, algorithm=candidate.algorithm, call=candidate.call)
    return replace(operation, transport=candidate.transport)


def _title(collectives: Sequence[CollectiveOperation]) -> str:
    """The algorithm of each distinct collective, in order of appearance. Of many, each algorithm once."""
    used = dict.fromkeys((op.call.key, op.algorithm.name) for op in collectives if op.algorithm)
    names = [name for _, name in used]
    return "+".join(names if len(names) <= _MOST_IN_A_TITLE else dict.fromkeys(names)) or "program"
