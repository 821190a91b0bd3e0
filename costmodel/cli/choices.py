"""Options that choose among a few names: the engine, and the form of a printed table."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from costmodel.programs.job import Engine


class EngineName(Enum):
    model = "model"
    exact = "exact"
    rough = "rough"
    event = "event"


class Form(Enum):
    table = "table"
    csv = "csv"


ENGINE = Annotated[
    EngineName,
    typer.Option(
        case_sensitive=False,
        help="Where links are shared: the model's estimate, the exact fluid solver, a rough count "
        "for screening, or the slow event simulation.",
    ),
]
FORMAT = Annotated[
    Form | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        help="Print this way, even with -o. By default: a table on a terminal, else CSV.",
    ),
]


def open_engine(name: EngineName) -> Engine | str:
    """The compiled engines go by their names."""
    if name is not EngineName.event:
        return name.value
    from validation.engine import EventEngine

    return EventEngine
