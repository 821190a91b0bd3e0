"""The built-in algorithms. Each file defines one as `ALGORITHM`, and those named `_...` hold shared parts."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from schedules.algorithm import Algorithm


@cache
def _in_files() -> dict[str, Algorithm]:
    files = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    algorithms = [importlib.import_module(f"{__name__}.{file}").ALGORITHM for file in files]
    return {algorithm.name: algorithm for algorithm in algorithms}


@cache
def built_in() -> dict[str, Algorithm]:
    """The built-in algorithms by name: those that `auto` tries."""
    return {name: algorithm for name, algorithm in _in_files().items() if not algorithm.is_on_request}


@cache
def by_name() -> dict[str, Algorithm]:
    """All that can be asked for by name: the built-ins, and those that `auto` does not try."""
    from schedules.synthesis import SYNTHESIZED

    return _in_files() | {algorithm.name: algorithm for algorithm in (SYNTHESIZED, *SYNTHESIZED.variants)}


def find(name: str) -> Algorithm | None:
    """The algorithm with this name or alias."""
    return next((a for a in by_name().values() if name in (a.name, *a.aliases)), None)
