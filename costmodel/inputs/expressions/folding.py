"""Partial evaluation: expressions as a short list of instructions in the few names that still vary.

It is for code that evaluates the same expressions many times over, as a fit or a simulation does.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions.columns import OPERATIONS, Scope
from costmodel.inputs.expressions.tree import Expr


class Applied(NamedTuple):
    """The definition of a name by a Python function of an expression."""

    function: Callable[[Any], Any]
    argument: Expr


class Code(NamedTuple):
    """An operand is an index into the varying values and then the instructions' results.

    A negative one counts from the end of the constants.
    """

    instructions: tuple[tuple[Callable[..., Any], tuple[int, ...]], ...]
    outputs: tuple[int, ...]


class Folded(NamedTuple):
    """Expressions of one form have equal `code`, and so can be run together on their `constants` joined."""

    code: Code
    constants: Sequence[Any]

    def __call__(self, *varying: Any) -> list[Any]:
        values = [*varying, *[None] * len(self.code.instructions), *self.constants]
        with np.errstate(all="ignore"):
            for index, (function, operands) in enumerate(self.code.instructions, len(varying)):
                values[index] = function(*[values[operand] for operand in operands])
        return [values[operand] for operand in self.code.outputs]


class _Varying(NamedTuple):
    operand: int


def folded(
    names: Sequence[str], scope: Scope, varying: Sequence[str], applied: Mapping[str, Applied] = {}
) -> Folded:
    """The values of `names`, as a function of those of `varying`. Any values in `scope` are kept."""
    known: dict[str, Any] = scope.values | {key: _Varying(index) for index, key in enumerate(varying)}
    instructions, constants = list[tuple[Callable[..., Any], tuple[int, ...]]](), list[Any]()

    def operand_of(value: Any) -> int:
        if isinstance(value, _Varying):
            return value.operand
        constants.append(value)
        return -len(constants)

    def result_of(function: Callable[..., Any], *arguments: Expr) -> Any:
        values = [value_of(argument) for argument in arguments]
        if not any(isinstance(value, _Varying) for value in values):
            return function(*values) * 1.0  # A comparison gives flags, which do not subtract.
        instructions.append((function, tuple(map(operand_of, values))))
        return _Varying(len(varying) + len(instructions) - 1)

    def named(key: str) -> Any:
        if key not in known:
            known[key] = result_of(*applied[key]) if key in applied else value_of(scope.definitions[key])
        return known[key]

    def value_of(expr: Expr) -> Any:
        if expr.args:
            return result_of(OPERATIONS[expr.op], *expr.args)
        return named(str(expr.value)) if expr.op == "name" else expr.value

    with np.errstate(all="ignore"):
        outputs = tuple(operand_of(named(key)) for key in names)
    return Folded(Code(tuple(instructions), outputs), constants[::-1])
