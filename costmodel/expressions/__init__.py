"""Arithmetic on named columns: what users write in studies, and what costs are made of."""

from costmodel.expressions.columns import Labels, Scope, evaluate
from costmodel.expressions.dimensions import dimension_of
from costmodel.expressions.parser import parse
from costmodel.expressions.tree import Expr, call, name, number

__all__ = ["Expr", "Labels", "Scope", "call", "dimension_of", "evaluate", "name", "number", "parse"]
