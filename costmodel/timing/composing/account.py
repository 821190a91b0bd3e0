"""What is known of some runs beside their time, and what follows from it where that time is not exact."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from costmodel.programs.program import Cells
from costmodel.timing.composing.composition import Multiple
from costmodel.timing.composing.parts import Parts

_ROUGH = 0.001  # The error to expect of any part.
_OF_OVERLAP = 0.25  # The share of the lesser of two loads on a link that the other may hold up.


@dataclass
class Account:
    """`counts` says how often each part runs on some cells, and `errors` what share of its time may be wrong.

    Each of the `overlaps` is two parts, a cell in which they may run at once, and what both use.
    """

    counts: Counter[tuple[int, Cells]] = field(default_factory=Counter)
    errors: dict[int, float] = field(default_factory=dict)
    overlaps: set[tuple[int, int, int, str]] = field(default_factory=set)
    is_exact: bool = True
    is_even: bool = True  # Whether all its ranks end together.

    def add(self, other: Account, times: float = 1) -> None:
        self.counts.update({key: times * count for key, count in other.counts.items()})
        self.errors |= other.errors
        self.overlaps |= other.overlaps
        self.is_exact &= other.is_exact

    @property
    def totals(self) -> Counter[int]:
        totals = Counter[int]()
        for (part, _), count in self.counts.items():
            totals[part] += count
        return totals

    def allowances(self, parts: Parts) -> tuple[list[list[Multiple]], list[list[Multiple]]]:
        """Sums that the time is no less than, and the errors of a `Composition`."""
        if self.is_exact:
            return [], []
        in_cell: dict[int, Counter[int]] = {}
        for (part, cells), count in self.counts.items():
            for cell in cells:
                in_cell.setdefault(cell, Counter())[part] += count
        most = {part: max(counts[part] for counts in in_cell.values()) for part in self.totals}
        errors: set[tuple[Multiple, ...]] = set()
        errors |= {((k, (_ROUGH + self.errors.get(k, 0)) * count),) for k, count in most.items() if count > 0}
        for *pair, _, owner in sorted(self.overlaps):
            if all(owner in parts.components[k].compiled.owners for k in pair):
                errors.add(tuple((parts.load(k, owner), _OF_OVERLAP * most[k]) for k in pair))
        floors: list[list[Multiple]] = [
            [
                (parts.load(k, owner), n)
                for k, n in in_cell.get(cell, {}).items()
                if owner in parts.components[k].compiled.owners
            ]
            for cell, owner in sorted({overlap[2:] for overlap in self.overlaps})
        ]
        return floors, [list(error) for error in sorted(errors)]
