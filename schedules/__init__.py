"""Structure with no times: networks, groups, schedules and the algorithms that build them."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from schedules.errors import InputError, NotApplicable

if TYPE_CHECKING:
    from schedules.checking import VerificationError, run_on_buffers, verify
    from schedules.custom.building import build
    from schedules.custom.msccl_writer import to_msccl
    from schedules.routing import Routing
    from schedules.steps.builder import Builder, Span
    from schedules.steps.printing import format_schedule
    from schedules.steps.schedule import Schedule

__all__ = [
    "Builder",
    "InputError",
    "NotApplicable",
    "Routing",
    "Schedule",
    "Span",
    "VerificationError",
    "build",
    "format_schedule",
    "run_on_buffers",
    "to_msccl",
    "verify",
]

# Imported on first use, because `costmodel --help` imports this package and should not wait for numpy.
_MODULE_OF = {
    "Builder": "steps.builder",
    "Routing": "routing",
    "Schedule": "steps.schedule",
    "Span": "steps.builder",
    "VerificationError": "checking",
    "build": "custom.building",
    "format_schedule": "steps.printing",
    "run_on_buffers": "checking",
    "to_msccl": "custom.msccl_writer",
    "verify": "checking",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
