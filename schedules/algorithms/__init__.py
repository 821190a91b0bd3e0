"""The built-in algorithms: a file each, found by its `ALGORITHM`."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from schedules.algorithm import Algorithm


@cache
def built_in() -> dict[str, Algorithm]:
    """The built-in algorithms by name."""
    modules = (importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__))
    return {m.ALGORITHM.name: m.ALGORITHM for m in modules if hasattr(m, "ALGORITHM")}


@cache
def by_name() -> dict[str, Algorithm]:
    """All that can be asked for by name: the built-ins, and those that `auto` does not try."""
    from schedules.synthesis import SYNTHESIZED

    return built_in() | {algorithm.name: algorithm for algorithm in (SYNTHESIZED, *SYNTHESIZED.rivals)}


def find(name: str) -> Algorithm | None:
    """The algorithm with this name or alias."""
    return next((a for a in by_name().values() if name in (a.name, *a.aliases)), None)
