"""A study's table, from the event engine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import costmodel
from costmodel.studies import StudySource
from validation.engine import EventEngine

if TYPE_CHECKING:
    import pandas as pd


def simulate(study: StudySource, overrides: Mapping[str, Any] | None = None, **options: Any) -> pd.DataFrame:
    """The table that `costmodel.sweep` gives for the same arguments, with a simulation for each row."""
    return costmodel.sweep(study, overrides, engine=EventEngine, **options)
