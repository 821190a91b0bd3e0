"""A vectorized analytical cost model of collective communication."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from schedules.errors import InputError

if TYPE_CHECKING:
    from costmodel.machines import load_machine as load_machine
    from costmodel.measurements import read_measurements as read_measurements
    from costmodel.models.model import Model as Model
    from costmodel.models.model import compile as compile
    from costmodel.sweeps.run import sweep as sweep
    from schedules.communicator import Communicator as Communicator

# Each is imported when it is first used, so that `costmodel --help` starts at once.
_HOMES = {
    "Communicator": "schedules.communicator",
    "Model": "costmodel.models.model",
    "compile": "costmodel.models.model",
    "load_machine": "costmodel.machines",
    "read_measurements": "costmodel.measurements",
    "sweep": "costmodel.sweeps.run",
}
_SUBPACKAGES = ("commands", "placement")

__all__ = ["InputError"]
__all__ += sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
