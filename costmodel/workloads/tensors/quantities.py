"""Names for a program's amounts. They share quantities, since each adds a term to every path's formula."""

from __future__ import annotations

from collections.abc import Sequence

from costmodel.inputs.expressions import name
from costmodel.programs.operations import Quantity
from costmodel.workloads.tensors.algebra import Count
from schedules.steps.schedule import LAUNCH, Amount


class Quantities:
    def __init__(self) -> None:
        self.by_name = {LAUNCH: Quantity(name(LAUNCH))}
        self._names: dict[Quantity, str] = {}

    def named(self, quantity: Quantity, hint: str) -> str:
        if quantity not in self._names:
            title = hint if hint not in self.by_name else f"{hint} ({len(self.by_name)})"
            self._names[quantity], self.by_name[title] = title, quantity
        return self._names[quantity]

    def amount(self, x: Count, hint: str) -> Amount:
        """Counts that are multiples of one another share a quantity."""
        factor, rest = x.factored()
        return Amount(self.named(Quantity(rest.expr), hint if rest.constant is None else "one"), 0, factor)

    def flows(self, counts: Sequence[Count], hint: str, nearly_equal: bool = False) -> list[Amount]:
        """The amounts of transfers that may share links. None of the counts is zero.

        The contention model compares quantities, so each is scaled by a power of two to about the size of
        its transfers. Quantities named `BASE` and `BASE#k` count as one there, which suits `nearly_equal`.
        """
        factored = [x.factored() for x in counts]
        scales: dict[Count, int] = {}
        for factor, rest in factored:
            scales[rest] = max(scales.get(rest, 1), 1 << (factor.bit_length() - 1))
        titles: dict[Count, str] = {}
        for rest, scale in scales.items():
            base = next(iter(titles.values()), None) if nearly_equal else None
            title = f"{base.partition('#')[0]}#{len(self.by_name)}" if base else hint
            titles[rest] = self.named(Quantity((rest * scale).expr), title)
        return [Amount(titles[rest], 0, factor / scales[rest]) for factor, rest in factored]
