"""Importing a package that only some features need."""

from __future__ import annotations

import importlib
from typing import Any

from schedules.errors import InputError


def require(package: str) -> Any:
    """The imported package. Raises `InputError`, with the command that installs it, if it is missing."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(f"{package} is not installed. Run: pip install {package}") from None
