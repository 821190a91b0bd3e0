"""Arithmetic on named columns: what users write in studies, and what costs are made of."""

from costmodel.inputs.expressions.columns import Scope, evaluate, evaluate_number
from costmodel.inputs.expressions.dimensions import dimension_of
from costmodel.inputs.expressions.labels import LabelColumn, Labels
from costmodel.inputs.expressions.parser import parse
from costmodel.inputs.expressions.tree import Expr, balanced, call, name, number

__all__ = [
    "Expr",
    "LabelColumn",
    "Labels",
    "Scope",
    "balanced",
    "call",
    "dimension_of",
    "evaluate",
    "evaluate_number",
    "name",
    "number",
    "parse",
]
