"""Options that choose among a few names: the engine, and the form of a printed table."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from costmodel.jobs.job import Engine


class EngineName(Enum):
    model = "model"
    event = "event"


class Form(Enum):
    table = "table"
    csv = "csv"


ENGINE = Annotated[
    EngineName, typer.Option(case_sensitive=False, help="The compiled model, or the slow event simulation.")
]
FORMAT = Annotated[
    Form | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        help="Print this way, even with -o. By default: a table on a terminal, else CSV.",
    ),
]


def open_engine(name: EngineName) -> Engine | None:
    """None stands for the compiled model."""
    if name is EngineName.model:
        return None
    from validation.engine import EventEngine

    return EventEngine
