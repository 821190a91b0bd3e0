"""The job of a mix: every time and count as a definition, and every collective and send as an option."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

from costmodel.inputs.expressions import Expr, balanced, name, number
from costmodel.inputs.expressions.arithmetic import Value, as_expr, at_least, larger, with_shared_parts_named
from costmodel.programs.counts import counts_in_block
from costmodel.programs.design import Design, Option
from costmodel.programs.job import Job
from costmodel.programs.mix import KernelKind, Limit, Mix
from costmodel.programs.operations import CollectiveOperation, Delay, Kernel, Quantity, Repeat, Send
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import priced_alone
from costmodel.studies.work import AUTO
from schedules.errors import TooLarge
from schedules.steps.schedule import LAUNCH, Amount

TIME, ERROR = "time_s", "error of the formulas"
PART = "mix, part"  # Before the name of each value that several formulas share.


class Timed(NamedTuple):
    """An operation that is no block, with the names of its `seconds` and of its counts in the whole mix."""

    seconds: str
    on_path: str | None
    runs: str | None
    memory: str | None = None  # A kernel's, which bounds it where `is_memory_bound` is 1.
    is_memory_bound: Expr | None = None


@dataclass(frozen=True, eq=False)
class MixJob(Job):
    """Its `definitions` lack only the seconds of each of `options`, which a pricer must find.

    A size may rest on the times of earlier `blocks`, so each point chooses its algorithms as it is priced.
    """

    options: Mapping[int, Option] = field(default_factory=dict)  # By the index of the operation.
    timed: Mapping[int, Timed] = field(default_factory=dict)
    blocks: tuple[str, ...] = ()  # The names of their times, in order.
    results: tuple[str, ...] = ()
    used: tuple[str, ...] = ()  # The keys of `Pricer.used` that it has a definition for.
    limits: tuple[Limit, ...] = ()


def with_mix(
    design: Design,
    program: Program,
    mix: Mix,
    quantities: Mapping[str, Quantity],
    kinds: Mapping[str, KernelKind],
) -> Design:
    """A started design that runs a mix of a program's blocks."""
    formulas = _Formulas(program, mix, quantities, kinds)
    definitions = with_shared_parts_named(PART, formulas.by_name) | formulas.kernel_times
    sent = {
        index: operation
        for index in formulas.timed
        if isinstance(operation := program.operations[index], CollectiveOperation | Send)
    }
    alone = priced_alone(design, ((op, quantities[op.quantity].itemsize) for op in sent.values()))
    options = {
        index: Option(each, name(sent[index].quantity)) for index, each in zip(sent, alone, strict=True)
    }
    named = {key: quantity._replace(value=name(key)) for key, quantity in quantities.items()}
    named |= {key: Quantity(name(key)) for key in formulas.kernel_times}
    job = MixJob(
        design.machine,
        _no_schedule,
        program,
        {LAUNCH: Quantity(name(LAUNCH)), **named},
        {**design.definitions, **definitions},
        design.ranges,
        AUTO,
        design.labels["buffer_kind"] or None,
        program=replace(program, operations=formulas.operations),
        unroll=_no_schedule,
        options=options,
        timed=formulas.timed,
        blocks=tuple(block.time for block in mix.blocks),
        results=tuple(mix.results),
        used=tuple(mix.used),
        limits=tuple(limit._replace(excess=name(f"limit {k}")) for k, limit in enumerate(mix.limits)),
    )
    return replace(design, groups=[program.ranks], labels={**design.labels, "algorithm": AUTO}, jobs=(job,))


def _no_schedule() -> NoReturn:
    raise TooLarge("a deployment's steps make no one schedule. costmodel validate simulates its requests.")


class _Formulas:
    """`operations` are the program's, with a delay in place of each kernel."""

    def __init__(
        self, program: Program, mix: Mix, quantities: Mapping[str, Quantity], kinds: Mapping[str, KernelKind]
    ) -> None:
        self._program, self._quantities, self._kinds = program, quantities, kinds
        self.operations = list(program.operations)
        self.by_name: dict[str, Expr] = {}
        self.kernel_times: dict[str, Expr] = {}
        self.timed: dict[int, Timed] = {}
        for block in mix.blocks:
            self._define(block.time, self._seconds(block.block))

        path = [block for block in mix.blocks if block.on_path != 0]
        self._define(TIME, balanced("+", [block.on_path * name(block.time) for block in path] or [number(0)]))
        for block in path:
            for index, count in self._longest_path(block.block, block.on_path):
                self.timed[index] = self.timed[index]._replace(on_path=self._define(f"path {index}", count))
        for block in (block for block in mix.blocks if block.runs != 0):
            for index, count in counts_in_block(program, block.block).items():
                if isinstance(program.operations[index], CollectiveOperation | Send):
                    runs = self._define(f"runs {index}", block.runs * count)
                    self.timed[index] = self.timed[index]._replace(runs=runs)
        limits = {f"limit {k}": limit.excess for k, limit in enumerate(mix.limits)}
        for key, value in {**mix.results, **mix.used, **limits, ERROR: mix.error}.items():
            self._define(key, value)

    def _define(self, key: str, value: Value) -> str:
        self.by_name[key] = as_expr(value)
        return key

    def _seconds(self, index: int) -> Expr:
        """The runs of a block are all in turn, or all side by side."""
        operation = self._program.operations[index]
        if isinstance(operation, Repeat):
            each = [self._seconds(run.operation) for run in operation.runs]
            return as_expr(operation.times * (larger(*each) if _is_side_by_side(operation) else sum(each)))
        if index not in self.timed:
            self.timed[index] = self._timed(index)
        return name(self.timed[index].seconds)

    def _timed(self, index: int) -> Timed:
        operation = self._program.operations[index]
        if isinstance(operation, Kernel):
            return self._timed_kernel(index, operation)
        if isinstance(operation, Delay):
            key = operation.amount.quantity
            return Timed(self._define(key, self._quantities[key].value), None, None)
        assert isinstance(operation, CollectiveOperation | Send)
        self._define(operation.quantity, self._quantities[operation.quantity].value)
        return Timed(f"operation {index} s", None, None)

    def _timed_kernel(self, index: int, kernel: Kernel) -> Timed:
        (roofline, memory), key = self._kinds[kernel.kind], f"kernel {index}"
        flops = 0 if kernel.flops == 0 else name(self._define(f"{key} flops", kernel.flops))
        traffic = name(self._define(f"{key} bytes", kernel.bytes))
        seconds = f"{kernel.title} s ({index})"
        self.kernel_times[seconds] = roofline.time(replace(kernel, flops=flops, bytes=traffic))
        self.operations[index] = Delay(kernel.title, Amount(seconds, 0, 1))
        assert roofline.bandwidth is not None
        is_memory_bound = at_least(traffic / roofline.bandwidth, flops / roofline.flop_rates[kernel.kind])
        return Timed(seconds, None, None, memory, number(1) if flops == 0 else is_memory_bound)

    def _longest_path(self, index: int, count: Value) -> Iterator[tuple[int, Value]]:
        """Each operation of a block, with how often it is on the path if the block is `count` times."""
        block = self._program.operations[index]
        if not isinstance(block, Repeat):
            yield index, count
            return
        count = count * block.times
        for k, run in enumerate(block.runs):
            if not _is_side_by_side(block):
                yield from self._longest_path(run.operation, count)
                continue
            later = [self._seconds(each.operation) for each in block.runs[k + 1 :]]
            longest = count * at_least(self._seconds(run.operation), larger(*later)) if later else count
            yield from self._longest_path(run.operation, longest)
            count = count - longest


def _is_side_by_side(block: Repeat) -> bool:
    return len(block.runs) > 1 and not any(run.after for run in block.runs)
