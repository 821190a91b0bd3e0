"""A study's program as a design: the ways to run each operation, and the job of any choice among them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from costmodel.inputs.dtypes import dtype_itemsize
from costmodel.inputs.expressions import Expr, name, number
from costmodel.machines.numbers import Range
from costmodel.programs.candidates import Candidate, Candidates, candidates
from costmodel.programs.collective import Call, read_call
from costmodel.programs.design import Design, collective_steps, rivals, with_late_ranks
from costmodel.programs.flattening import Sequenced
from costmodel.programs.job import Job, Quantity, Transport
from costmodel.programs.operations import CollectiveOperation, Handover, Operation, Reshard, Sending
from costmodel.programs.program import Program
from costmodel.programs.ranks import count_nodes
from costmodel.studies.work import AUTO
from schedules.algorithm import Algorithm
from schedules.algorithms import built_in
from schedules.steps.placing import Frame
from schedules.steps.schedule import LAUNCH, SIZE

_MOST_IN_A_TITLE = 6


def with_program(
    design: Design,
    program: Program,
    quantities: Mapping[str, Quantity],
    resident: Mapping[str, Expr],
    conditions: tuple[Mapping[str, Expr], Mapping[str, Range]] = ({}, {}),
) -> Design:
    """A started design that runs a program, with `resident` bytes in the fullest copy of each memory.

    `conditions` are expressions and the ranges that they must lie in. They are the jobs' alone, so that no
    point can set them.
    """
    design, late, delays = with_late_ranks(design)
    checked = replace(
        design, definitions={**design.definitions, **conditions[0]}, ranges={**design.ranges, **conditions[1]}
    )
    ways = _Ways(checked, replace(program, late=late), {**quantities, **delays}, resident)
    collectives = [op for op in program.operations if isinstance(op, CollectiveOperation)]
    is_auto, found = any(op.algorithm is None for op in collectives), ways.candidates.values()
    design = replace(
        design,
        groups=[program.ranks],
        labels={**design.labels, "algorithm": AUTO if is_auto else _title(program.operations)},
        chooses=is_auto or bool(ways.open),
        named=tuple((op.algorithm, quantities[op.quantity].value) for op in collectives if op.algorithm),
        skipped=tuple(dict.fromkeys(name for some in found for name in some.skipped)),
        borrowed=tuple(dict.fromkeys(c.algorithm.name for some in found for c in some.eligible if c.borrows)),
        reason=next((some.reason for some in found if some.reason), ""),
    )
    if design.reason:
        return design
    if not ways.open:
        return replace(design, jobs=(ways.job(()),))
    options = tuple(
        rivals(
            design,
            [replace(ways.alone(_run_by(op, c)), estimate=c.estimate) for c in ways.candidates[key].eligible],
            op.algorithm if isinstance(op, CollectiveOperation) else built_in()["direct"],
        )
        for key, op in ways.open.items()
    )
    return replace(design, options=options, combine=ways.job)


def job_within(
    job: Job, program: Program, transports: tuple[Transport | None, ...], alone: bool = True
) -> Job:
    """Part of a program's job as a job of its own. With `alone`, one collective is as in a study of it."""
    operation = program.operations[program.runs[0].operation]
    if not alone or len(program.runs) > 1 or program.late or not isinstance(operation, CollectiveOperation):
        return replace(job, outline=partial(Sequenced, program), structure=program.key, transports=transports)
    assert operation.algorithm is not None
    steps = collective_steps(operation.algorithm, operation.call, Frame(operation.memory))
    quantities = {SIZE: job.quantities[operation.quantity], LAUNCH: Quantity(name(LAUNCH))}
    return replace(job, **steps, quantities=quantities, transports=transports)


@dataclass(eq=False)
class _Ways:
    """`candidates` are by `_work`, and `open` has an operation for each work that has several."""

    design: Design
    program: Program
    quantities: Mapping[str, Quantity]
    resident: Mapping[str, Expr]

    def __post_init__(self) -> None:
        alike = {_work(op): op for op in self.program.operations if isinstance(op, Sending)}
        self.candidates = {key: self._candidates(op) for key, op in alike.items()}
        self.open = {key: op for key, op in alike.items() if len(self.candidates[key].eligible) > 1}

    def job(self, picks: tuple[int, ...]) -> Job:
        """The whole program, with the candidate at each of `picks` for each of `open`."""
        picked = dict(zip(self.open, picks, strict=True))
        operations = [
            _run_by(op, self.candidates[key].eligible[picked.get(key, 0)])
            if isinstance(op, Sending) and (key := _work(op)) in self.candidates
            else op
            for op in self.program.operations
        ]
        return self._job_of(replace(self.program, operations=operations))

    def alone(self, operation: Operation) -> Job:
        program = self.program.of_one(operation)
        return job_within(self._job_of(program), program, program.transports)

    def _job_of(self, program: Program) -> Job:
        design = self.design
        return Job(
            design.machine,
            partial(Sequenced, program),
            program.key,
            self.quantities,
            design.definitions,
            design.ranges,
            _title(program.operations),
            design.labels["buffer_kind"] or None,
            program.transports,
            self.resident,
        )

    def _candidates(self, operation: Sending) -> Candidates:
        """A reshard goes by the protocols of an all-to-all, and a handover by those of `send_recv`."""
        machine, dtype = self.design.machine, self.design.labels["dtype"]
        named: Algorithm | None = built_in()["direct"]
        if isinstance(operation, Handover):
            pair = np.array([operation.senders[0], operation.receivers[0]])
            call, size = (
                read_call(machine, "send_recv", [pair], dtype, {}),
                self.quantities[operation.quantity].value,
            )
        elif isinstance(operation, Reshard):
            call, size = read_call(machine, "all_to_all", [self.program.ranks], dtype, {}), number(0)
        else:
            call, named, size = operation.call, operation.algorithm, self.quantities[operation.quantity].value
        return candidates(call, named, self.design.settings, self.design.definitions, own_names(call, size))


def own_names(call: Call, size: Expr) -> dict[str, Expr]:
    """What a protocol's figures may use, as they would be if the operation were a study's one collective."""
    largest, itemsize = max((rows[0] for rows in call.groups.values()), key=len), dtype_itemsize(call.dtype)
    counts = {"n_ranks": len(largest), "n_nodes": count_nodes(call.machine, largest), "itemsize": itemsize}
    return {key: number(count) for key, count in counts.items()} | {"size": size, "n_elem": size / itemsize}


def _work(operation: Operation) -> Hashable:
    """Operations that differ only in their titles take the same candidate."""
    return replace(operation, title="").key


def _run_by(operation: Operation, candidate: Candidate) -> Operation:
    if isinstance(operation, CollectiveOperation):
        operation = replace(operation, algorithm=candidate.algorithm, call=candidate.call)
    assert isinstance(operation, Sending)
    return replace(operation, transport=candidate.transport)


def _title(operations: Sequence[Operation]) -> str:
    """The algorithm of each distinct collective, in order of appearance. Of many, each algorithm once."""
    collectives = [op for op in operations if isinstance(op, CollectiveOperation)]
    used = dict.fromkeys((op.call.key, op.algorithm.name) for op in collectives if op.algorithm)
    names = [name for _, name in used]
    return "+".join(names if len(names) <= _MOST_IN_A_TITLE else dict.fromkeys(names)) or "program"
