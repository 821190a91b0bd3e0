"""Arithmetic on named columns: what users write in studies, and what costs are made of."""

from costmodel.expressions.columns import Scope, evaluate, evaluate_number
from costmodel.expressions.dimensions import dimension_of
from costmodel.expressions.labels import LabelColumn, Labels
from costmodel.expressions.parser import parse
from costmodel.expressions.tree import Expr, call, name, number

__all__ = [
    "Expr",
    "LabelColumn",
    "Labels",
    "Scope",
    "call",
    "dimension_of",
    "evaluate",
    "evaluate_number",
    "name",
    "number",
    "parse",
]
