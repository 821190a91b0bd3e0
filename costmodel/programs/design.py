"""A study's program as a design: a job for each choice of algorithms and protocol."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from costmodel.inputs.fields import read_choice, read_whole
from costmodel.jobs.candidates import MAX_MESSAGES, applicable, held_to_the_links, is_carried, protocols_for
from costmodel.jobs.collective import Call
from costmodel.jobs.design import Design, with_late_ranks
from costmodel.jobs.job import Job
from costmodel.programs.operations import CollectiveOperation, Operation
from costmodel.programs.reader import ProgramReader
from costmodel.programs.sequence import Program
from costmodel.studies.work import AUTO
from schedules.algorithm import Algorithm
from schedules.algorithms import built_in
from schedules.errors import InputError, NotApplicable

if TYPE_CHECKING:
    from costmodel.studies import Study

MAX_COMBINATIONS = 150
_ALWAYS_BUILD = ("ring", "binomial_tree", "direct")  # For any number of ranks; the first that applies.
Candidates = dict[Hashable, list[Algorithm]]  # By the collective and its ranks.


def program_design(design: Design, study: Study) -> Design:
    """A started design, with the jobs of the study's `tensors` and `program`."""
    for key in ("collective", "traffic"):
        if key in design.settings:
            raise InputError(
                f"{key} does not go with tensors or a program. Write it in a step of the program."
            )
    design, late, delays = with_late_ranks(design)
    reader, machine = ProgramReader(design, study), design.machine
    steps, values = reader.steps, reader.values
    resident = steps.holdings.resident(list(steps.held.values()), machine)
    program = Program(machine.network, reader.grid.ranks, reader.operations, tuple(reader.runs), late)
    is_auto = any(isinstance(op, CollectiveOperation) and op.algorithm is None for op in program.operations)
    design = replace(
        design,
        groups=[program.ranks],
        definitions={**design.definitions, **values.algebra.definitions},
        labels={**design.labels, "algorithm": AUTO if is_auto else _title(program.operations)},
    )
    if _borrows(design, program.operations):
        design = replace(design, definitions=held_to_the_links(machine, design.definitions), borrows=True)
    skipped: list[str] = []
    try:
        candidates = _candidates(design, program, skipped)
    except NotApplicable as error:
        return replace(design, chooses=is_auto, skipped=tuple(skipped), reason=str(error))

    jobs = []
    for choice in _combinations(candidates):
        chosen = replace(program, operations=[_with_algorithm(op, choice) for op in program.operations])
        job = Job(
            machine,
            chosen.schedule,
            chosen.key,
            steps.quantities.by_name | delays,
            # The conditions on dimensions are the job's alone, so that no point can set them.
            {**design.definitions, **values.definitions},
            {**design.ranges, **values.ranges},
            _title(chosen.operations),
            design.labels["buffer_kind"] or None,
            resident={memory: size.expr for memory, size in resident.items()},
        )
        protocols = _protocols(design, chosen.operations)
        jobs += [
            replace(job, protocol=protocol)
            for protocol in protocols
            if design.borrows or _carries(design, protocol, chosen.operations)
        ]
    return replace(
        design, jobs=tuple(jobs), chooses=is_auto or len(jobs) > 1, skipped=tuple(dict.fromkeys(skipped))
    )


def _candidates(design: Design, program: Program, skipped: list[str]) -> Candidates:
    """What `auto` may try. Raises `NotApplicable` if some collective has nothing to run by."""
    most = read_whole(design.settings.get("max_messages", MAX_MESSAGES), "max_messages", 0)
    times, alike, calls = Counter(run.operation for run in program.runs), Counter[Hashable](), {}
    for place, operation in enumerate(program.operations):
        if isinstance(operation, CollectiveOperation) and operation.algorithm:
            operation.call.check(operation.algorithm)
        elif isinstance(operation, CollectiveOperation):
            alike[operation.call.key] += times[place]
            calls[operation.call.key] = operation.call
    candidates: Candidates = {}
    for key, call in calls.items():
        found, reason = [], f"no algorithm applies to this {call.requests[0].collective}"
        machine = None if design.borrows else design.machine
        for algorithm in applicable(machine, call.requests, design.settings.get("protocol")):
            if not call.can_run(algorithm):
                continue
            if call.messages(algorithm) * alike[key] <= most:
                found.append(algorithm)
            else:
                skipped.append(algorithm.name)
                reason = f"every algorithm sends more than max_messages, {most:,}"
        if not found:
            raise NotApplicable(reason)
        candidates[key] = found if any(r.group.size > 1 for r in call.requests) else found[:1]
    return candidates


def _combinations(candidates: Candidates) -> list[dict[Hashable, Algorithm]]:
    """Every combination; or, if they are too many, each algorithm on all the collectives that it does."""
    options = list(candidates.values())
    rows: Sequence[tuple[Algorithm, ...]]
    if math.prod(map(len, options)) <= MAX_COMBINATIONS:
        rows = list(itertools.product(*options))
    else:
        usual = [next((a for n in _ALWAYS_BUILD for a in some if a.name == n), some[0]) for some in options]
        rows = [
            tuple(
                algorithm if algorithm in some else other for some, other in zip(options, usual, strict=True)
            )
            for algorithm in itertools.chain(*options)
        ]
    return [dict(zip(candidates, row, strict=True)) for row in dict.fromkeys(rows)]


def _with_algorithm(operation: Operation, choice: Mapping[Hashable, Algorithm]) -> Operation:
    if isinstance(operation, CollectiveOperation) and operation.algorithm is None:
        return replace(operation, algorithm=choice[operation.call.key])
    return operation


def _title(operations: Sequence[Operation]) -> str:
    """The algorithm of each distinct collective, in order of appearance."""
    used = [
        (op.call.key, op.algorithm.name)
        for op in operations
        if isinstance(op, CollectiveOperation) and op.algorithm
    ]
    return "+".join(name for _, name in dict.fromkeys(used)) or "program"


def _borrows(design: Design, operations: Sequence[Operation]) -> bool:
    """Whether no one protocol is meant for all the collectives, on the ranks that they have."""
    machine, choice = design.machine, design.settings.get("protocol")
    collectives = [op for op in operations if isinstance(op, CollectiveOperation)]
    if not machine.protocols or not collectives:
        return False
    of_protocols = [e for key, e in design.definitions.items() if key.split(".")[0] in machine.protocols]
    n_ranks = design.definitions["n_ranks"].value
    if any({"n_ranks", "n_nodes"}.intersection(expr.names) for expr in of_protocols) and any(
        request.group.size != n_ranks for op in collectives for request in op.call.requests
    ):
        return True
    return not any(
        _carries(design, protocol, operations)
        for protocol in machine.protocols
        if choice in (None, AUTO, protocol)
    )


def _carries(design: Design, protocol: str | None, operations: Sequence[Operation]) -> bool:
    """Whether a protocol lists each collective's algorithm, or for `auto` one that can run."""

    def carries(call: Call, algorithm: Algorithm) -> bool:
        collective = call.requests[0].collective
        return call.can_run(algorithm) and is_carried(design.machine, algorithm, collective, protocol)

    return all(
        any(carries(op.call, a) for a in ([op.algorithm] if op.algorithm else built_in().values()))
        for op in operations
        if isinstance(op, CollectiveOperation)
    )


def _protocols(design: Design, operations: Sequence[Operation]) -> list[str | None]:
    """One protocol carries a whole program: of the machine's, those that carry most of its collectives."""
    machine, choice = design.machine, design.settings.get("protocol")
    if choice is not None and read_choice(choice, "protocol", (AUTO, *machine.protocols)) != AUTO:
        return [choice]
    carried = Counter(
        protocol
        for op in operations
        if isinstance(op, CollectiveOperation) and op.algorithm
        for protocol in protocols_for(machine, op.algorithm, op.call.requests[0].collective, None)
    )
    most = max(carried.values(), default=0)
    return [protocol for protocol in machine.protocols if carried[protocol] == most] or [None]
