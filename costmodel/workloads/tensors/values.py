"""Reading the values in tensors and steps: words, counts and dimensions, any of which may be a variable."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.inputs.expressions import Expr, Labels, Scope, call, dimension_of, evaluate, name
from costmodel.inputs.expressions.dimensions import in_words
from costmodel.inputs.fields import read_whole
from costmodel.inputs.limits import MAX_AXIS_VALUES
from costmodel.inputs.units import NUMBER, SIZE
from costmodel.machines.numbers import Range
from costmodel.programs.design import Design
from costmodel.studies.axes import Numbers
from costmodel.studies.settings import read_variable
from costmodel.workloads.tensors.algebra import Algebra, Count, count
from schedules.errors import InputError, suggest

if TYPE_CHECKING:
    from costmodel.studies import Study

MAX_DIMENSION = 2**50
_A_DIMENSION = Range(NUMBER, 1, MAX_DIMENSION, "A dimension must be 1 or more.")
_A_MATCH = Range(NUMBER, 0, 0, "They must be equal.")
_SLACK = 1e-6  # So that 0.1 * 30 is 3 rows, not 4.


class Values:
    """`definitions` and `ranges` collect the checks on swept values, which an engine makes at each point."""

    def __init__(self, design: Design, study: Study) -> None:
        self.design, self.study, self.algebra = design, study, Algebra()
        self.definitions: dict[str, Expr] = {}
        self.ranges: dict[str, Range] = {}

    def word(self, value: Any) -> Any:
        """What a text variable or a structural setting of this name stands for, or else the value itself."""
        seen = set()
        while isinstance(value, str) and (key := self.study.key(value)) not in seen:
            seen.add(key)
            if key in self.study.structural or key in ("algorithm", "dtype", "buffer_kind"):
                value = self.design.settings.get(key, self.design.labels.get(key, value))
        return value

    def whole(self, value: Any, what: str, least: int = 1, most: int = 2**62) -> int:
        """A count that shapes the schedule."""
        number = float(evaluate(self.expression(value, what), Scope(self.design.definitions)))
        return read_whole(int(number) if number.is_integer() else number, what, least, most)

    def expression(self, value: Any, what: str) -> Expr:
        expr = self.study.resolve(read_variable(value, what))
        for key in expr.names:
            if key not in self.design.definitions:
                known = sorted(self.design.definitions)
                raise InputError(f'{what} uses "{key}", which is not a known number. {suggest(key, known)}')
        dimension = dimension_of(expr, lambda key: self.study.dimensions.get(key, NUMBER))
        is_text = isinstance(evaluate(expr, Scope(self.design.definitions)), Labels)
        if dimension not in (NUMBER, SIZE) or is_text:
            kind = "text" if is_text else in_words(dimension)
            raise InputError(f'{what} is "{value}", which is {kind}. Write a plain number.')
        return expr

    def dimension(self, value: Any, what: str) -> Count:
        """A plain number must be whole. One that varies is rounded up, as on a range of a log scale."""
        expr = self.expression(value, what)
        if self.is_fixed(expr):
            return count(self.whole(expr, what, 1, MAX_DIMENSION))
        self.require(expr, _A_DIMENSION, what)
        return self._rounded(expr)

    def require(self, expr: Expr, allowed: Range, what: str) -> None:
        allowed.check(self._swept(expr), what)
        while self.definitions.setdefault(what, expr) != expr:
            what += " "
        self.ranges[what] = allowed

    def require_equal(self, one: Count, other: Count, first: str, second: str) -> None:
        if one == other:
            return
        a, b = np.broadcast_arrays(self._swept(one.expr), self._swept(other.expr))
        if (wrong := np.flatnonzero(a != b)).size:
            raise InputError(
                f"{first} number {a.flat[wrong[0]]:,.0f} and {second} {b.flat[wrong[0]]:,.0f}. "
                "They must be equal."
            )
        self.require(
            call("neg", call("abs", (one - other).expr)), _A_MATCH, f"the gap of {first} to {second}"
        )

    def is_fixed(self, expr: Expr) -> bool:
        """Whether it has one value at all points of this design."""
        return all(key in self.study.structural or key not in self.design.ranges for key in expr.names)

    def present(self, x: Count) -> int:
        """Its value at the design's default settings."""
        return round(float(evaluate(x.expr, self._scope({}))))

    def _rounded(self, expr: Expr) -> Count:
        """Written as `8 * ceil(...)`, a dimension is seen to divide evenly by 8."""
        if expr.op == "*":
            for factor, rest in (expr.args, expr.args[::-1]):
                if self.is_fixed(factor) and rest.op == "ceil":
                    times = float(evaluate(factor, self._scope({})))
                    if times.is_integer() and times > 0:
                        return self.algebra.atom(call("whole", *rest.args)) * int(times)
        return self.algebra.atom(call("whole", expr if expr.op == "name" else expr - _SLACK))

    def _scope(self, values: Mapping[str, Any]) -> Scope:
        return Scope({**self.design.definitions, **self.algebra.definitions}, values)

    def _swept(self, expr: Expr) -> Any:
        """Its values over the study's numeric axes, so that a mistake stops the run before any work."""
        study, scope = self.study, self._scope({})
        at_defaults = evaluate(expr, scope)
        columns = {
            column.name: column.values.reshape([-1 if j == k else 1 for j in range(len(study.axes))])
            for k, column in study.swept()
            if column.name in scope.values
            and isinstance(column, Numbers)
            and all(isinstance(c, Numbers) and self._varies(c.name) for c in study.axes[k].columns)
        }
        if math.prod(np.broadcast_shapes(*(c.shape for c in columns.values()))) > MAX_AXIS_VALUES:
            return at_defaults
        return evaluate(expr, self._scope(columns))

    def _varies(self, key: str) -> bool:
        return not self.is_fixed(name(key))
