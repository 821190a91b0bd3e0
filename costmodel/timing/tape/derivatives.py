"""Reverse-mode differentiation of a tape, written onto the same tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from costmodel.timing.tape import interpreter as op

Instruction = tuple[int, int, int, float]
Add = Callable[..., int]  # Writes an instruction, and gives its place.


class Adjoint(NamedTuple):
    """A factor times the value at a place or, with None, the factor alone."""

    factor: float
    place: int | None = None


def adjoints(
    add: Add, code: Sequence[Instruction], seeds: Sequence[tuple[int, Adjoint]], wanted: Collection[int]
) -> dict[int, Adjoint]:
    """The derivatives, by the values at `wanted`, of a sum of places times their seeds. Zeros are left out.

    A maximum follows its first operand at a tie. Rounding up to whole elements has a slope of 1.
    """
    rules, leads, found = _Rules(add), set(wanted), dict[int, Adjoint]()
    for place, (operation, a, b, _) in enumerate(code):
        if operation > op.CHECK and (a in leads or b in leads):
            leads.add(place)
    owed: dict[int, list[Adjoint]] = {}
    for place, seed in seeds:
        owed.setdefault(place, []).append(seed)
    for place in sorted(leads, reverse=True):
        if place in owed:
            found[place] = rules.total(owed.pop(place))
            for operand, share in rules.passed(found[place], place, code[place], leads):
                owed.setdefault(operand, []).append(share)
    return {place: found[place] for place in wanted if place in found}


def written(add: Add, terms: Sequence[Adjoint]) -> int:
    """The place of a sum."""
    rules = _Rules(add)
    factor, place = rules.total(terms) if terms else Adjoint(0.0)
    if place is None:
        return rules.constant(factor)
    return place if factor == 1 else add(op.MUL, place, rules.constant(factor))


def times(add: Add, adjoint: Adjoint, place: int, factor: float = 1.0) -> Adjoint:
    return Adjoint(
        factor * adjoint.factor, place if adjoint.place is None else add(op.MUL, adjoint.place, place)
    )


class _Rules:
    def __init__(self, add: Add) -> None:
        self._add = add

    def constant(self, value: float) -> int:
        return self._add(op.CONST, 0, 0, value)

    def total(self, terms: Sequence[Adjoint]) -> Adjoint:
        by_place: dict[int | None, float] = {}
        for factor, place in terms:
            by_place[place] = by_place.get(place, 0.0) + factor
        if len(by_place) == 1:
            return Adjoint(*next(iter(by_place.items()))[::-1])
        total = self.constant(by_place.pop(None, 0.0))
        for place, factor in by_place.items():
            total = self._add(op.AXPY, total, place, factor)
        return Adjoint(1.0, total)

    def passed(
        self, adjoint: Adjoint, z: int, instruction: Instruction, leads: Collection[int]
    ) -> Iterator[tuple[int, Adjoint]]:
        """What an instruction's operands get of its adjoint."""
        add, (operation, x, y, k) = self._add, instruction
        if operation in (op.TERM, op.WHOLE, op.GUARD, op.AXPY, op.MOD):
            yield x, adjoint
        if operation == op.AXPY:
            yield y, adjoint._replace(factor=k * adjoint.factor)
        elif operation == op.DIV:
            top = self.constant(1) if adjoint.place is None else adjoint.place
            yield x, (quotient := Adjoint(adjoint.factor, add(op.DIV, top, y)))
            yield y, times(add, quotient, z, -1)
        elif operation > op.CHECK:
            for operand, slope in zip((x, y), self._slopes(operation, z, x, y), strict=False):
                if operand in leads and slope is not None:
                    yield operand, times(add, adjoint, slope)

    def _slopes(self, operation: int, z: int, x: int, y: int) -> tuple[int | None, ...]:
        add, zero, one = self._add, self.constant(0), self.constant(1)
        match operation:
            case op.MUL:
                return y, x
            case op.MAX | op.MIN:
                return (is_first := add(op.EQUAL, z, x)), add(op.AXPY, one, is_first, -1.0)
            case op.SQRT:  # At 0 it counts as flat.
                is_zero = add(op.EQUAL, z, zero)
                return (add(op.DIV, add(op.AXPY, one, is_zero, -1.0), add(op.AXPY, is_zero, z, 2.0)),)
            case op.ABS:
                return (add(op.AXPY, one, add(op.LESS, x, zero), -2.0),)
            case op.POW:
                positive = add(op.MAX, x, add(op.LESS_EQUAL, x, zero))
                return add(op.MUL, y, add(op.POW, x, add(op.AXPY, y, one, -1.0))), add(
                    op.MUL, z, add(op.LOG, positive)
                )
            case op.EXP:
                return (z,)
            case op.LOG | op.LOG2 | op.LOG10:
                base = {op.LOG: math.e, op.LOG2: 2, op.LOG10: 10}[operation]
                return (add(op.DIV, self.constant(1 / math.log(base)), x),)
            case op.MOD:
                return None, add(op.AXPY, zero, add(op.FLOOR_DIV, x, y), -1.0)
        return ()
