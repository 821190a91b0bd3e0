"""A name that a study defines shadows the built-in setting, count or result of that name.

As with a local variable in a program, both go on existing: the engines still use the built-in one. So the
study's is held under a qualified key, and every name that the user writes is looked up with `Study.key`.
"""

from __future__ import annotations

from collections.abc import Collection

from costmodel.inputs.expressions import Expr, name

CALL_COUNTS = ("n_ranks", "n_nodes", "itemsize")
CALL_NAMES = (*CALL_COUNTS, "size", "n_elem", "chunks", "ranks", "nodes", "slots")
RESERVED = ("time_s", "feasible")  # Plots, searches and reports find a table's answer under these titles.
_QUALIFIER = "the study's "  # It reads well in a message, and no built-in name can start with it.


def key_of(written: str, shadowed: Collection[str]) -> str:
    return _QUALIFIER + written if written in shadowed else written


def written_name(key: str) -> str:
    """The inverse of `key_of`."""
    return key.removeprefix(_QUALIFIER)


def resolve(expr: Expr, shadowed: Collection[str]) -> Expr:
    keys = {written: name(key_of(written, shadowed)) for written in expr.names if written in shadowed}
    return expr.replaced(keys) if keys else expr
