"""The bound of a program, whichever algorithms its collectives take.

Ranks do not wait for each other between steps, so the steps' own bounds cannot simply be added up. Three
things do hold: the bound of any one collective, the bytes that all of them put on the same links, and a chain
of steps, each as quick as it can be for the rank that is done with it first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, balanced, name, number
from costmodel.programs.operations import CollectiveOperation, Delay, Launch, Quantity, Repeat, Run
from costmodel.programs.program import Program
from costmodel.timing.bounds.collective import Bound, CollectiveBound, Limit, cut_limit
from costmodel.timing.bounds.cuts import Cut
from costmodel.timing.bounds.divisions import divisions
from costmodel.timing.bounds.figures import BestFigures
from costmodel.timing.bounds.links import UsableLinks
from costmodel.timing.bounds.needs import needs_of
from schedules.steps.schedule import LAUNCH, Amount

_MOST_CELLS = 8  # Chains are followed on so many of the sets of ranks that run the same steps.


class ProgramBound:
    """`collectives` has the bound of each collective operation, by its place."""

    def __init__(
        self,
        program: Program,
        quantities: Mapping[str, Quantity],
        collectives: Mapping[int, CollectiveBound],
        figures: BestFigures,
    ) -> None:
        self.program, self.quantities, self.figures = program, quantities, figures
        self.counts = Counter[int]()
        for run, count in program.counts(program.runs).items():
            self.counts[run.operation] += count
        self.collectives = {place: bound for place, bound in collectives.items() if self.counts[place]}

    def expr(self, given: Collection[str], search: bool) -> Expr:
        own = dict.fromkeys(bound.expr(given, search) for bound in self.collectives.values())
        return balanced("max", [*own, *(limit.time for limit in self._limits())])

    def at(self, scope: Scope) -> Bound:
        found = [limit.at(scope) for limit in self._limits()]
        for place, bound in self.collectives.items():
            time, why = bound.at(scope)
            found.append(Bound(time, f"in {self.program.operations[place].title}, {why}"))
        return max(found, key=lambda bound: bound.time_s)

    def _limits(self) -> Iterator[Limit]:
        program = self.program
        n_cells = int(program.cell_of.max()) + 1
        for cell in np.unique(np.linspace(0, n_cells - 1, _MOST_CELLS).astype(int)).tolist():
            chain = self._chain(program.runs, cell)
            times = [count * self._least(run, cell) for run, count in chain.items()]
            words = f"a chain of steps on rank {np.argmax(program.cell_of == cell)}"
            yield Limit(balanced("+", times or [number(0)]), words)
        if self.collectives:
            yield from self._shared_links()

    def _shared_links(self) -> Iterator[Limit]:
        bounds = self.collectives
        links = UsableLinks(self.figures.machine, [bound.work for bound in bounds.values()])
        rates = [self.figures.rate(kind) for kind in links.kinds]
        for part_of, widths, noun, _ in divisions(links):
            sizes, parts = [], np.unique(part_of[links.ranks])
            for place, bound in bounds.items():
                needs = needs_of(bound.work, part_of, len(widths))
                if need := max(float(own.sum()) for own in needs[: 2 if links.reduces else 3]):
                    sizes.append(self.counts[place] * need / len(parts) * bound.size)
            if sizes:
                cut = Cut(1, widths[parts].mean(axis=0), f"enter the average {noun}, in all the collectives,")
                yield cut_limit(cut, balanced("+", sizes), rates)

    def _chain(self, runs: Sequence[Run], cell: int) -> Counter[Run]:
        """How often each run comes in the chain of the most steps that wait for each other on a cell."""
        program, lengths, before, own = self.program, dict[int, int](), dict[int, int | None](), {}
        for index, run in enumerate(runs):
            if cell in program.cells(run):
                block = program.operations[run.operation]
                own[index] = Counter([run.plain])
                if isinstance(block, Repeat):
                    inner = self._chain(block.runs, cell)
                    own[index] = Counter({each: count * block.times for each, count in inner.items()})
                last = before[index] = max(lengths.keys() & run.after, key=lengths.__getitem__, default=None)
                lengths[index] = own[index].total() + (0 if last is None else lengths[last])
        chain, at = Counter[Run](), max(lengths, key=lengths.__getitem__, default=None)
        while at is not None:
            chain.update(own[at])
            at = before[at]
        return chain

    def _least(self, run: Run, cell: int) -> Expr:
        operation = self.program.operations[run.operation]
        if isinstance(operation, Delay):
            return self._worth(operation.amount)
        if isinstance(operation, Launch):
            operations = balanced("min", [*map(self._worth, operation.arithmetic.amounts)])
            return name(LAUNCH) + operations / name("compute_rate")
        if isinstance(operation, CollectiveOperation):
            # Ranks of another cell may have started, and sent, long before.
            bound = self.collectives[run.operation]
            return bound.for_any_rank() if self.program.cells(run) == {cell} else bound.launch
        return number(0)

    def _worth(self, amount: Amount) -> Expr:
        return amount.count / (amount.cut or 1) * self.quantities[amount.quantity].value
