"""The bound of a program, whichever algorithms its collectives take.

Ranks do not synchronize between steps, so the steps' bounds cannot simply be added up. The bound is the
largest of three: that of any one collective; the time for all the collectives' bytes to cross the links that
they share; and a chain of dependent steps, each timed for the rank that finishes it first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from costmodel.inputs.display import UnitsOf
from costmodel.inputs.expressions import Expr, Scope, balanced, name, number
from costmodel.programs.operations import CollectiveOperation, Delay, Launch, Quantity, Repeat, Run
from costmodel.programs.program import Program
from costmodel.timing.bounds.collective import Bound, CollectiveBound, Limit, cut_limit
from costmodel.timing.bounds.cuts import Cut
from costmodel.timing.bounds.divisions import divisions
from costmodel.timing.bounds.links import BestParameters, UsableLinks
from costmodel.timing.bounds.needs import needs_of
from schedules.steps.schedule import LAUNCH, Amount

_MOST_CELLS = 8  # Chains are followed on so many of the sets of ranks that run the same steps.


class ProgramBound:
    """`collectives` has the bound of each collective operation, by its index."""

    def __init__(
        self,
        program: Program,
        quantities: Mapping[str, Quantity],
        collectives: Mapping[int, CollectiveBound],
        best: BestParameters,
    ) -> None:
        self.program, self.quantities, self.best = program, quantities, best
        self.counts = Counter[int]()
        for run, count in program.counts(program.runs).items():
            self.counts[run.operation] += count
        self.collectives = {index: bound for index, bound in collectives.items() if self.counts[index]}

    def expr(self, given: Collection[str], search: bool) -> Expr:
        of_collectives = dict.fromkeys(bound.expr(given, search) for bound in self.collectives.values())
        return balanced("max", [*of_collectives, *(limit.time for limit in self._limits())])

    def at(self, scope: Scope, units_of: UnitsOf) -> Bound:
        bounds = [limit.at(scope, units_of) for limit in self._limits()]
        for index, bound in self.collectives.items():
            time, why = bound.at(scope, units_of)
            bounds.append(Bound(time, f"in {self.program.operations[index].title}, {why}"))
        return max(bounds, key=lambda bound: bound.time_s)

    def _limits(self) -> Iterator[Limit]:
        program = self.program
        n_cells = int(program.cell_of.max()) + 1
        for cell in np.unique(np.linspace(0, n_cells - 1, _MOST_CELLS).astype(int)).tolist():
            chain = self._chain(program.runs, cell)
            times = [count * self._least_time(run, cell) for run, count in chain.items()]
            words = f"a chain of steps on rank {np.argmax(program.cell_of == cell)}"
            yield Limit(balanced("+", times or [number(0)]), words)
        if self.collectives:
            yield from self._shared_links()

    def _shared_links(self) -> Iterator[Limit]:
        bounds = self.collectives
        links = UsableLinks(self.best.machine, [bound.work for bound in bounds.values()])
        rates = [self.best.rate(kind) for kind in links.kinds]
        for part_of, widths, noun, _ in divisions(links):
            sizes, parts = [], np.unique(part_of[links.ranks])
            for index, bound in bounds.items():
                needs = needs_of(bound.work, part_of, len(widths))
                totals = [needs.entering.sum(), needs.leaving.sum()]
                if not links.reduces:
                    totals.append(needs.on_average.sum())
                if need := float(max(totals)):
                    sizes.append(self.counts[index] * need / len(parts) * bound.size)
            if sizes:
                cut = Cut(1, widths[parts].mean(axis=0), f"enter the average {noun}, in all the collectives,")
                yield cut_limit(cut, balanced("+", sizes), rates)

    def _chain(self, runs: Sequence[Run], cell: int) -> Counter[Run]:
        """How often each run occurs in a cell's longest chain of dependent steps."""
        program = self.program
        lengths, before, steps = dict[int, int](), dict[int, int | None](), {}
        for index, run in enumerate(runs):
            if cell in program.cells(run):
                block = program.operations[run.operation]
                steps[index] = Counter([run.plain])
                if isinstance(block, Repeat):
                    inner = self._chain(block.runs, cell)
                    steps[index] = Counter({each: count * block.times for each, count in inner.items()})
                last = before[index] = max(lengths.keys() & run.after, key=lengths.__getitem__, default=None)
                lengths[index] = steps[index].total() + (0 if last is None else lengths[last])
        chain, at = Counter[Run](), max(lengths, key=lengths.__getitem__, default=None)
        while at is not None:
            chain.update(steps[at])
            at = before[at]
        return chain

    def _least_time(self, run: Run, cell: int) -> Expr:
        operation = self.program.operations[run.operation]
        if isinstance(operation, Delay):
            return self._value(operation.amount)
        if isinstance(operation, Launch):
            operations = balanced("min", [*map(self._value, operation.arithmetic.amounts)])
            return name(LAUNCH) + operations / name("compute_rate")
        if isinstance(operation, CollectiveOperation):
            # Ranks of another cell may have started, and sent, long before.
            bound = self.collectives[run.operation]
            return bound.for_any_rank() if self.program.cells(run) == {cell} else bound.launch
        return number(0)

    def _value(self, amount: Amount) -> Expr:
        return amount.count / (amount.cut or 1) * self.quantities[amount.quantity].value
