"""Reverse-mode differentiation of a tape, written onto the same tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from costmodel.timing.tape import interpreter as op

Instruction = tuple[int, int, int, float]
Add = Callable[..., int]  # Writes an instruction, and returns its index.


class Adjoint(NamedTuple):
    """A factor times an instruction's value or, with None, the factor alone."""

    factor: float
    value: int | None = None


def adjoints(
    add: Add, code: Sequence[Instruction], seeds: Sequence[tuple[int, Adjoint]], wanted: Collection[int]
) -> dict[int, Adjoint]:
    """The derivatives, by the values at `wanted`, of a sum of values times their seeds. Zeros are left out.

    A maximum follows its first operand at a tie. Rounding up to whole elements has a slope of 1.
    """
    rules, leads, totals = _Rules(add), set(wanted), dict[int, Adjoint]()
    for value, (operation, a, b, _) in enumerate(code):
        if operation > op.CHECK and (a in leads or b in leads):
            leads.add(value)
    owed: dict[int, list[Adjoint]] = {}
    for value, seed in seeds:
        owed.setdefault(value, []).append(seed)
    for value in sorted(leads, reverse=True):
        if value in owed:
            totals[value] = rules.total(owed.pop(value))
            for operand, share in rules.passed(totals[value], value, code[value], leads):
                owed.setdefault(operand, []).append(share)
    return {value: totals[value] for value in wanted if value in totals}


def written(add: Add, terms: Sequence[Adjoint]) -> int:
    """An instruction for a sum."""
    rules = _Rules(add)
    factor, value = rules.total(terms) if terms else Adjoint(0.0)
    if value is None:
        return rules.constant(factor)
    return value if factor == 1 else add(op.MUL, value, rules.constant(factor))


def times(add: Add, adjoint: Adjoint, value: int, factor: float = 1.0) -> Adjoint:
    return Adjoint(
        factor * adjoint.factor, value if adjoint.value is None else add(op.MUL, adjoint.value, value)
    )


class _Rules:
    def __init__(self, add: Add) -> None:
        self._add = add

    def constant(self, value: float) -> int:
        return self._add(op.CONST, 0, 0, value)

    def total(self, terms: Sequence[Adjoint]) -> Adjoint:
        by_value: dict[int | None, float] = {}
        for factor, value in terms:
            by_value[value] = by_value.get(value, 0.0) + factor
        if len(by_value) == 1:
            ((value, factor),) = by_value.items()
            return Adjoint(factor, value)
        total = self.constant(by_value.pop(None, 0.0))
        for value, factor in by_value.items():
            total = self._add(op.AXPY, total, value, factor)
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
            top = self.constant(1) if adjoint.value is None else adjoint.value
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
                by_base = add(op.MUL, y, add(op.POW, x, add(op.AXPY, y, one, -1.0)))
                return by_base, add(op.MUL, z, add(op.LOG, positive))
            case op.EXP:
                return (z,)
            case op.LOG | op.LOG2 | op.LOG10:
                base = {op.LOG: math.e, op.LOG2: 2, op.LOG10: 10}[operation]
                return (add(op.DIV, self.constant(1 / math.log(base)), x),)
            case op.MOD:
                return None, add(op.AXPY, zero, add(op.FLOOR_DIV, x, y), -1.0)
        return ()
