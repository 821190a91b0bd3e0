"""Symbolic element counts, in a canonical form so that equal counts compare equal.

A count is a polynomial with integer coefficients. Its variables, the atoms, are named non-negative integers
such as a dimension or a shard's length. Counts that are multiples of one another share one quantity of the
schedule, which keeps its formula small. Rounding uses the operation "whole", which gradients ignore.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import mul

from costmodel.inputs.expressions import Expr, balanced, call, name, number
from schedules.errors import InputError

MAX_ATOMS = 60_000


@dataclass(frozen=True)
class Count:
    """Each term is the names of some atoms and the coefficient of their product."""

    terms: tuple[tuple[tuple[str, ...], int], ...] = ()

    def __add__(self, other: Count | int) -> Count:
        return _collected(self.terms + count(other).terms) if other else self

    def __sub__(self, other: Count | int) -> Count:
        return self + other * -1

    def __mul__(self, other: Count | int) -> Count:
        if isinstance(other, int):
            return Count(tuple([(atoms, k * other) for atoms, k in self.terms]) if other else ())
        return _collected((tuple(sorted(a + b)), j * k) for a, j in self.terms for b, k in other.terms)

    def __bool__(self) -> bool:
        """False if it is zero at every point."""
        return bool(self.terms)

    @property
    def constant(self) -> int | None:
        """Its value, if that is the same at every point."""
        return None if any(atoms for atoms, _ in self.terms) else sum(k for _, k in self.terms)

    def factored(self) -> tuple[int, Count]:
        """The gcd of the coefficients, and the count divided by it."""
        factor = math.gcd(*(k for _, k in self.terms))
        return factor, Count(tuple((atoms, k // factor) for atoms, k in self.terms))

    @property
    def expr(self) -> Expr:
        products = [k * reduce(mul, map(name, atoms)) if atoms else number(k) for atoms, k in self.terms]
        return balanced("+", products[::-1] or [number(0)])


def count(value: Count | int) -> Count:
    return value if isinstance(value, Count) else Count((((), value),) if value else ())


def total(counts: Iterable[Count | int]) -> Count:
    return _collected(term for part in counts for term in count(part).terms)


class Algebra:
    """The operations that need new atoms. `definitions` says what each atom stands for."""

    def __init__(self) -> None:
        self.definitions: dict[str, Expr] = {}
        self._atoms: dict[object, Count] = {}

    def atom(self, expr: Expr) -> Count:
        """`expr` must be whole and not below zero at every point."""
        return self._atoms.get(expr) or self._new(expr, expr)

    def ceil(self, x: Count, n: int) -> Count:
        """x / n rounded up, for x above -n."""
        if all(k % n == 0 for atoms, k in x.terms if atoms):
            return _collected((atoms, -(-k // n)) for atoms, k in x.terms)
        return self._atoms.get((x, n)) or self._new((x, n), call("whole", x.expr / n))

    def floor(self, x: Count, n: int) -> Count:
        """x / n rounded down, for x not below zero."""
        return self.ceil(x - (n - 1), n)

    def modulo(self, x: Count, n: int) -> Count:
        """For x of either sign."""
        rest = _collected((atoms, k % n) for atoms, k in x.terms)
        if rest.constant is not None:
            return rest
        key = "%", rest, n
        return self._atoms.get(key) or self._new(key, (rest - self.floor(rest, n) * n).expr)

    def most(self, *counts: Count | int) -> Count:
        """The largest, which must not be below zero."""
        return self._extreme("max", counts, 1)

    def least(self, *counts: Count | int) -> Count:
        """The smallest of counts that are not below zero."""
        return self._extreme("min", counts, -1)

    def named(self, x: Count) -> Count:
        """A count that is not below zero, as one term, so that products of it stay short."""
        if len(x.terms) <= 1:
            return x
        factor, rest = x.factored()
        return (self._atoms.get(rest) or self._new(rest, rest.expr)) * factor

    def _extreme(self, op: str, counts: Iterable[Count | int], sign: int) -> Count:
        """Atoms are non-negative, so a difference whose coefficients all have one sign has that sign."""
        best, *others = dict.fromkeys(map(count, counts))
        kept = []
        for other in others:
            leads = [k * sign > 0 for _, k in (other - best).terms]
            if all(leads):
                best = other
            elif any(leads):
                kept.append(other)
        if not kept:
            return best
        key = op, frozenset((best, *kept))
        return self._atoms.get(key) or self._new(key, balanced(op, [x.expr for x in (best, *kept)]))

    def _new(self, key: object, expr: Expr) -> Count:
        if len(self.definitions) >= MAX_ATOMS:
            raise InputError(
                f"following these shards at every dimension takes more than {MAX_ATOMS:,} formulas, which is "
                "the limit. Write the shape in plain numbers, or split over fewer ranks."
            )
        title = f"program.count{len(self.definitions)}"
        self.definitions[title] = expr
        self._atoms[key] = Count((((title,), 1),))
        return self._atoms[key]


def _collected(terms: Iterable[tuple[tuple[str, ...], int]]) -> Count:
    sums: dict[tuple[str, ...], int] = {}
    for atoms, k in terms:
        sums[atoms] = sums.get(atoms, 0) + k
    return Count(tuple(sorted([term for term in sums.items() if term[1]])))
