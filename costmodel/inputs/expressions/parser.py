"""Reading an expression. It is parsed here, and never passed to `eval`."""

from __future__ import annotations

import re
from typing import NamedTuple

from costmodel.inputs.cut_numbers import NUMBER_WITH_COMMAS, without_commas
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
            hint = ' Compare with "==".' if stray == "=" else ""
            raise InputError(f'"{stray}" has no meaning here.{hint}')
        kind, word, at = match.lastgroup, match[match.lastgroup], match.end()
        if kind == "number" and (cut := NUMBER_WITH_COMMAS.match(text, match.start(kind))):
            raise InputError(f'the comma cuts "{cut[0]}" in two. Write "{without_commas(cut[0])}".')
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
        self.tokens = tokens[::-1]  # A stack, with the next token on top.

    def expression(self, floor: int) -> Expr:
        """Precedence climbing: reads on while the operators bind more tightly than `floor`."""
        left = self.operand()
        compared = None
        while self.tokens[-1].kind == "sign" and BINDING.get(op := self.tokens[-1].text, 0) > floor:
            if op == "not":
                break
            self.tokens.pop()
            # A power groups to the right, and its exponent may have a minus sign.
            right = self.expression(BINDING[op] - 2 if op == "**" else BINDING[op])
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
        if text == "+":
            return self.expression(BINDING["neg"])
        if text == "-":
            return call("neg", self.expression(BINDING["neg"]))
        if text == "not":
            return call("not", self.expression(BINDING["not"]))
        if text == "(":
            inner = self.expression(0)
            self.expect(")")
            return inner
        where = f"before {text!r}" if text else "at the end"
        raise InputError(f"a number or a name is missing {where}.")

    def function(self, function: str) -> Expr:
        if function not in FUNCTIONS:
            raise InputError(f'"{function}" is not a function. {suggest(function, FUNCTIONS)}')
        args = [self.expression(0)]
        while self.take(","):
            args.append(self.expression(0))
        self.expect(")")
        if function in ONE_ARGUMENT and len(args) > 1:
            raise InputError(f"{function} takes one argument.")
        if function not in ONE_ARGUMENT and len(args) == 1:
            raise InputError(f"{function} takes two or more arguments.")
        return call(function, *args)

    def take(self, sign: str) -> bool:
        is_next = self.tokens[-1].text == sign
        if is_next:
            self.tokens.pop()
        return is_next

    def expect(self, sign: str) -> None:
        kind, text = self.tokens[-1]
        if self.take(sign):
            return
        if kind == "name":
            raise InputError(f'"{text}" is neither a unit nor an operator. Is a "*" missing?')
        if sign:
            raise InputError(f'"{sign}" is missing.')
        hint = " Write numbers with a decimal point and no thousands separator." if text == "," else ""
        raise InputError(f'"{text}" is out of place.{hint}')
