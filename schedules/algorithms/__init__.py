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


def find(name: str) -> Algorithm | None:
    """The built-in algorithm with this name or alias."""
    return next((a for a in built_in().values() if name in (a.name, *a.aliases)), None)
