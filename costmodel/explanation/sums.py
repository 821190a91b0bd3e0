"""Multiples of features, written as sums in a study's own names."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator

import numpy as np

from costmodel.explanation.values import PointValues
from costmodel.inputs.display import Units
from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.inputs.limits import MAX_EXPRESSION_PARTS
from costmodel.inputs.units import BANDWIDTH, RATE, TIME, Dimension, exact_text
from costmodel.studies.results import KERNEL_PREFIX
from costmodel.timing.compiler.features import Feature, Term, Unit
from costmodel.timing.terms import term_value, unit_value
from schedules.arrays import Floats

_PLAIN_NAME = re.compile(r"[^\W\d]\w*(\.\w+)*")
_ZERO, _ONE, _INFINITY = number(0), number(1), number(math.inf)
_TERMS_IN_BRACKETS = 8
_LONGEST_INLINE = 24  # Characters. A longer count gets a name.
_PROGRAM_COUNT = "program.count"


class Sums:
    """Writes multiples of features as text.

    A setting that has no effect (no latency, no limit, a factor of 1) is left out, unless it is `given`.
    Features that then read the same merge into one column. `pieces` defines the helper names that the text
    uses, such as the size of a buffer's chunk. `link_units` are those of the bandwidths that have no name.
    """

    def __init__(
        self, values: PointValues, features: list[Feature], given: Collection[str], link_units: Units
    ) -> None:
        self._link_units = link_units
        self._values, self._job, self._given = values, values.job, given
        self.pieces: dict[str, Expr] = {}
        self.settings: dict[str, float] = {}
        self._counts: dict[str, Expr] = {}
        self._idle: dict[str, None] = {}
        self._cut = list(dict.fromkeys(unit for _, unit in features if unit and self._is_rounded(unit)))
        written = [self._written(term, unit) for term, unit in features]
        kept = [column for column in dict.fromkeys(written) if _ZERO not in column[:2]]
        self._columns = sorted(kept, key=lambda column: column[1] != _ONE)
        is_same = [[feature == column for column in self._columns] for feature in written]
        self._merge = np.array(is_same, float).reshape(len(written), -1)

    @property
    def left_out(self) -> tuple[str, ...]:
        return tuple(self._idle)

    def merged(self, vectors: Floats) -> Floats:
        """Multiples of features as multiples of columns."""
        return vectors @ self._merge

    def addends(self, vector: Floats) -> Iterator[str]:
        """The parts of a sum of multiples of columns: latencies, and then each unit times its costs."""
        by_unit: dict[Expr, list[str]] = {}
        for column in np.flatnonzero(vector):
            term, unit, dimension = self._columns[column]
            by_unit.setdefault(unit, []).append(self._multiple(float(vector[column]), term, dimension))
        yield from by_unit.pop(_ONE, ())
        for unit, terms in by_unit.items():
            factor = f"({unit})" if unit.op in ("+", "-") else str(unit)
            for start in range(0, len(terms), _TERMS_IN_BRACKETS):
                first, *rest = terms[start : start + _TERMS_IN_BRACKETS]
                if rest:
                    yield f"{factor} * ({' + '.join((first, *rest))})"
                elif first.startswith(("1 / ", "1 * ")):
                    yield f"{factor} {first[2:]}"
                else:
                    yield f"{factor} * {first}"

    def fresh(self, wanted: str) -> str:
        """A name that is not one of the study's."""
        while wanted in self._job.definitions:
            wanted += "_"
        return wanted

    def _multiple(self, count: float, term: Expr, dimension: Dimension | None) -> str:
        if dimension == TIME:
            return time_text(count)
        if dimension == BANDWIDTH:
            unit = self._link_units.unit_for(1 / count)
            per_byte = f"1 / ({1 / count / unit.factor:.12g} {unit.name})"
            return per_byte if term == _ONE else per_byte + str(term)[1:]
        if term.op == "/":
            top, bottom = term.args
            return str(call("/", count if top == _ONE else count * top, bottom))
        return str(count * term)

    def _written(self, term: Term, unit: Unit | None) -> tuple[Expr, Expr, Dimension | None]:
        """A feature's term, its unit, and the dimension of its multiple if that is a fixed time or rate."""
        value = self._simplified(term_value(self._job, term))
        if unit is None or value == _ZERO:
            return value, _ONE, TIME if term.kind == "fixed latency" else None
        if unit in self._cut:
            piece = self.fresh("piece" if len(self._cut) == 1 else f"piece_{self._cut.index(unit) + 1}")
            quantity, itemsize = self._job.quantities[unit.quantity]
            pieces, cut = unit.fraction
            whole = call("ceil", call("/", pieces * quantity, itemsize * cut))
            self.pieces[piece] = self._simplified(call("*", itemsize, whole))
            amount = call("sqrt", name(piece)) if term.kind == "ramp" else name(piece)
        else:
            amount = self._simplified(unit_value(self._job, unit.unrounded, term))
        if term.kind in ("delay", "bandwidth delay"):
            return amount, _ONE, TIME if amount == _ONE else None
        return value, amount, BANDWIDTH if term.kind == "fixed bandwidth" else None

    def _is_rounded(self, unit: Unit) -> bool:
        """Whether the unit is a chunk rounded up to whole elements. Otherwise it needs no `ceil`."""
        return unit.share < 1 or self._values.unit(unit) != self._values.unit(unit.unrounded)

    def _simplified(self, expr: Expr) -> Expr:
        if expr.op == "name":
            return self._setting(str(expr.value))
        if not expr.args:
            return number(float(expr.value)) if expr.op == "number" else expr
        args = [self._simplified(arg) for arg in expr.args]
        a, b = args[0], args[-1]
        if (expr.op in ("*", "/", "sqrt") and a == _ZERO) or (expr.op, b) in (("*", _ZERO), ("/", _INFINITY)):
            return _ZERO
        if (expr.op, b) in (("+", _ZERO), ("*", _ONE), ("/", _ONE)) or (expr.op, a) == ("*", _INFINITY):
            return a
        return b if (expr.op, a) in (("+", _ZERO), ("*", _ONE)) else call(expr.op, *args)

    def _count(self, atom: str, definition: Expr) -> Expr:
        """A whole number that a program works out, such as the rows of a shard. Short ones get no name."""
        if atom not in self._counts:
            inner = definition.args[0] if definition.op == "whole" else None
            is_whole = inner is not None and inner.op == "name" and self._values.value(inner).is_integer()
            count = self._simplified(inner if inner and is_whole else definition)
            self._counts[atom] = self._named(count) if len(str(count)) > _LONGEST_INLINE else count
        return self._counts[atom]

    def _named(self, expr: Expr) -> Expr:
        if len(str(expr)) > MAX_EXPRESSION_PARTS and expr.args:
            expr = call(expr.op, *(self._named(arg) if arg.args else arg for arg in expr.args))
        title = self.fresh(f"count_{len(self.pieces) + 1}")
        self.pieces[title] = expr
        return name(title)

    def _setting(self, setting: str) -> Expr:
        definition, allowed = self._job.definitions[setting], self._job.machine.ranges.get(setting)
        if setting.startswith(_PROGRAM_COUNT):
            return self._count(setting, definition)
        if setting.startswith(KERNEL_PREFIX):
            title = self.fresh(setting.removeprefix(KERNEL_PREFIX).replace(" ", "_"))
            if (simplified := self._simplified(definition)) != _ZERO:
                self.pieces[title] = simplified
            return name(title) if title in self.pieces else _ZERO
        if allowed is not None and setting not in self._given:
            if definition.op == "name" and setting.endswith(".slot_bandwidth"):
                return self._setting(str(definition.value))
            idle = {TIME: _ZERO, BANDWIDTH: _INFINITY, RATE: _INFINITY}.get(allowed.dimension, _ONE)
            if definition.op == "number" and definition.value == idle.value:
                self._idle[setting] = None
                return idle
        self.settings[setting] = self._values.value(name(setting))
        return name(setting if _PLAIN_NAME.fullmatch(setting) else f"`{setting}`")


def time_text(value: float) -> str:
    """To twelve digits, which hides the rounding of sums."""
    return exact_text(float(f"{value:.12g}"), TIME)
