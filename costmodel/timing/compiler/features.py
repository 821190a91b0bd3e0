"""Features: the few values, such as a piece's bytes over a bandwidth, whose multiples make up any cost."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints
from schedules.steps.schedule import Amount

# A "fixed" term stands for links that a level lists with their own numbers, which go into the multiples.
TermKind = Literal[
    "latency", "fixed latency", "protocol latency", "ramp", "delay", "bandwidth delay", "overhead",
    "bandwidth", "fixed bandwidth", "slot bandwidth",
]  # fmt: skip


class Term(NamedTuple):
    """A time, or a time for each byte, that belongs to a level, a memory, "reduce", "launch" and so on."""

    owner: str
    kind: TermKind
    entry: int = -1  # With `tier`: which of a level's bandwidths, as `Machine.link_bandwidth` takes them.
    tier: int = 0
    via: int = 0  # Which of the job's protocols applies to it.

    @property
    def is_latency(self) -> bool:
        return "bandwidth" not in self.kind

    @property
    def plain(self) -> Term:
        """The same for whatever protocol."""
        return self._replace(via=0)


class Unit(NamedTuple):
    """`pieces / cut` of a quantity, rounded up to whole elements. With a cut of 0, the quantity itself."""

    quantity: str
    cut: int
    via: int = 0
    pieces: int = 1

    @property
    def share(self) -> float:
        """Of its quantity, before any rounding."""
        return self.pieces / max(self.cut, 1)

    @property
    def fraction(self) -> tuple[int, int]:
        """`pieces` and `cut`, in lowest terms."""
        common = math.gcd(self.pieces, self.cut)
        return self.pieces // common, self.cut // common

    @property
    def unrounded(self) -> Unit:
        """Its whole quantity."""
        return self._replace(cut=0, pieces=1)

    @property
    def family(self) -> str:
        """Quantities named `BASE#1`, `BASE#2` and so on are close to `BASE`, and share links as it does."""
        return self.quantity.partition("#")[0]


class Feature(NamedTuple):
    """A term, times a unit if it has one. A ramp is multiplied by the unit's square root."""

    term: Term
    unit: Unit | None


class Amounts(NamedTuple):
    """A schedule's amounts as arrays: each is `count` times `units[unit]`."""

    units: list[Unit]
    unit: Ints
    count: Floats  # type: ignore[assignment]

    @property
    def pieces(self) -> Floats:
        """Those in each unit."""
        return np.array([unit.pieces for unit in self.units], float)

    @classmethod
    def of(cls, amounts: Sequence[Amount]) -> Amounts:
        indices: dict[Unit, int] = {}
        multiples = [_as_multiple(amount) for amount in amounts]
        unit = [indices.setdefault(unit, len(indices)) for unit, _ in multiples]
        return cls(list(indices), np.array(unit, np.int32), np.array([n for _, n in multiples], np.float64))


def _as_multiple(amount: Amount) -> tuple[Unit, float]:
    """An amount that is rounded as a whole is a unit of its own."""
    if not amount.cut or not amount.count or amount.rounds_each_piece:
        return Unit(amount.quantity, amount.cut, amount.via), amount.count
    return Unit(amount.quantity, amount.cut, amount.via, int(amount.count)), 1


class Vectors:
    """Rows of multiples of features, written a term at a time. Features are numbered as first used."""

    def __init__(self, units: Sequence[Unit], sent: Collection[str]) -> None:
        self.units, self._sent = units, sent
        self.features: dict[Feature, int] = {}
        self.n_rows = 0
        self._entries: list[tuple[Ints, int, Floats]] = []

    def new_rows(self, count: int) -> Ints:
        self.n_rows += count
        return np.arange(self.n_rows - count, self.n_rows)

    def add(
        self, rows: Ints, term: Term, multiples: Floats | float, unit: Ints | None = None, sized: bool = True
    ) -> None:
        """`unit` has, for each row, an index into `units`. Unless `sized`, it only gives the protocol."""
        multiples = np.broadcast_to(multiples, len(rows))
        used = multiples > 0
        for index in [None] if unit is None else np.unique(unit[used]).tolist():
            chosen = used if index is None else used & (unit == index)
            if chosen.any():
                feature = Feature(term, None) if index is None else self.feature(term, index, sized)
                column = self.features.setdefault(feature, len(self.features))
                self._entries.append((rows[chosen], column, multiples[chosen]))

    def feature(self, term: Term, index: int, sized: bool = True) -> Feature:
        unit = self.units[index]
        term = term._replace(via=unit.via) if term.owner in self._sent else term
        return Feature(term, unit if sized else None)

    def matrix(self) -> Floats:
        matrix = np.zeros((self.n_rows, len(self.features)))
        for rows, column, multiples in self._entries:
            matrix[rows, column] += multiples
        return matrix
