"""The built-in algorithms. Each file defines one as `ALGORITHM`, and those named `_...` hold shared parts."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from schedules.algorithm import Algorithm


@cache
def built_in() -> dict[str, Algorithm]:
    """The built-in algorithms by name."""
    files = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    algorithms = [importlib.import_module(f"{__name__}.{file}").ALGORITHM for file in files]
    return {algorithm.name: algorithm for algorithm in algorithms}


@cache
def by_name() -> dict[str, Algorithm]:
    """All that can be asked for by name: the built-ins, and those that `auto` does not try."""
    from schedules.synthesis import SYNTHESIZED

    return built_in() | {algorithm.name: algorithm for algorithm in (SYNTHESIZED, *SYNTHESIZED.variants)}


def find(name: str) -> Algorithm | None:
    """The algorithm with this name or alias."""
    return next((a for a in by_name().values() if name in (a.name, *a.aliases)), None)
