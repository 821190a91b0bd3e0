"""Reading an expression. It is parsed here, and never passed to `eval`."""

from __future__ import annotations

import re
from typing import NamedTuple

from costmodel.inputs.expressions.tree import (
    BINDING,
    COMPARISONS,
    FUNCTIONS,
    ONE_ARGUMENT,
    Expr,
    call,
    name,
    number,
)
from costmodel.inputs.limits import MAX_EXPRESSION_PARTS
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import UNIT_PATTERN, parse_quantity
from schedules.errors import InputError, suggest

_NUMBER = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>{_NUMBER}(?:\s*{UNIT_PATTERN})?)
    |(?P<name>[^\W\d]\w*(?:\.\w+)*|`[^`]+`)
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<sign>\*\*|//|<=|>=|==|!=|[-+*/%^<>(),×≤≥−]))""".replace("\n    ", "")
)
_CUT_NUMBER = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3}){0,6},0[0-9]{2}(?:,[0-9]{3}){0,6}(?![0-9])")
_SPELLINGS = {"^": "**", "×": "*", "≤": "<=", "≥": ">=", "−": "-"}
_TOO_LONG = f"it has more than {MAX_EXPRESSION_PARTS} parts. Name some of them under let."


class _Token(NamedTuple):
    kind: str
    text: str


def parse(text: str) -> Expr:
    """Arithmetic with units, comparisons, `and`, `or`, `not` and a few functions. Names ignore letter case.

    A name that holds other characters goes between backticks.
    """
    try:
        parser = _Parser(_tokens(text))
        expr = parser.expression(0)
        parser.expect("")
    except InputError as error:
        raise InputError(f'"{excerpt(text)}" cannot be read: {error}') from None
    return expr


def _tokens(text: str) -> list[_Token]:
    tokens: list[_Token] = []
    at, end = 0, len(text.rstrip())
    while at < end:
        match = _TOKEN.match(text, at)
        if not match or not match.lastgroup:
            stray = text[at:].lstrip()[0]
            raise InputError(f'"{stray}" has no meaning here.' + (' Compare with "==".' * (stray == "=")))
        kind, word, at = match.lastgroup, match[match.lastgroup], match.end()
        if kind == "number" and (cut := _CUT_NUMBER.match(text, match.start(kind))):
            raise InputError(f'the comma cuts "{cut[0]}" in two. Write "{cut[0].replace(",", "")}".')
        if kind == "name":
            word = word.lower()
            kind = "sign" if word in ("and", "or", "not") else kind
        tokens.append(_Token(kind, _SPELLINGS.get(word, word)))
        if len(tokens) > MAX_EXPRESSION_PARTS:
            raise InputError(_TOO_LONG)
    return [*tokens, _Token("end", "")]


def _parts(expr: Expr) -> int:
    return 1 + sum(map(_parts, expr.args))


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self.tokens = tokens[::-1]

    def expression(self, floor: int) -> Expr:
        left = self.operand()
        compared = None
        while self.tokens[-1].kind == "sign" and BINDING.get(op := self.tokens[-1].text, 0) > floor:
            if op == "not":
                break
            self.tokens.pop()
            right = self.expression(BINDING[op] - 2 * (op == "**"))
            if op in COMPARISONS and compared is not None:  # As in mathematics, a < b < c says two things.
                left = call("and", left, call(op, compared, right))
                if _parts(left) > 2 * MAX_EXPRESSION_PARTS:  # Each chain inside another would double them.
                    raise InputError(_TOO_LONG)
            else:
                left = call(op, left, right)
            compared = right if op in COMPARISONS else None
        return left

    def operand(self) -> Expr:
        kind, text = self.tokens.pop()
        if kind == "number":
            quantity = parse_quantity(text)
            if quantity is None:
                raise InputError(f'"{text}" is not a number.')
            return number(*quantity)
        if kind == "text":
            return Expr("text", value=text[1:-1])
        if kind == "name":
            return self.function(text) if self.take("(") else name(text.strip("`"))
        if text in ("-", "+", "not"):
            operand = self.expression(BINDING["not" if text == "not" else "neg"])
            return operand if text == "+" else call("not" if text == "not" else "neg", operand)
        if text == "(":
            inner = self.expression(0)
            self.expect(")")
            return inner
        raise InputError(f"a number or a name is missing {f'before {text!r}' if text else 'at the end'}.")

    def function(self, function: str) -> Expr:
        if function not in FUNCTIONS:
            raise InputError(f'"{function}" is not a function. {suggest(function, FUNCTIONS)}')
        args = [self.expression(0)]
        while self.take(","):
            args.append(self.expression(0))
        self.expect(")")
        if (len(args) == 1) != (function in ONE_ARGUMENT):
            raise InputError(
                f"{function} takes {'two or more arguments' if len(args) == 1 else 'one argument'}."
            )
        return call(function, *args)

    def take(self, sign: str) -> bool:
        found = self.tokens[-1].text == sign
        if found:
            self.tokens.pop()
        return found

    def expect(self, sign: str) -> None:
        kind, text = self.tokens[-1]
        if self.take(sign):
            return
        if kind == "name":
            raise InputError(f'"{text}" is neither a unit nor an operator. Is a "*" missing?')
        hint = " Write numbers with a decimal point and no thousands separator." * (text == ",")
        raise InputError(f'"{sign}" is missing.' if sign else f'"{text}" is out of place.{hint}')
