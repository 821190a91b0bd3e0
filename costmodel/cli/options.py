"""Arguments and options that several commands share."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from schedules.errors import InputError

if TYPE_CHECKING:
    from costmodel.programs.job import Engine
    from costmodel.studies import Study


class EngineName(Enum):
    auto = "auto"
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
        help="Where links are shared, auto solves exactly if that is affordable, and else checks an "
        "estimate. The others are that estimate alone, the exact solver, a rough count, and the slow "
        "event simulation.",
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
STUDY = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or a shipped study's name.")]
TOP_K = Annotated[int | None, typer.Option(help="For dispatch and combine: a token's experts; 8 by default.")]
EXPERTS = Annotated[int | None, typer.Option(help="The experts of a whole group; 256 by default.")]
MAX_NODES = Annotated[int | None, typer.Option(help="The most nodes that a token reaches.")]
MAX_STEPS = Annotated[
    int,
    typer.Option(
        min=0,
        max=1024,
        help="The most steps in an MSCCL thread block. 0 lifts all limits.",
    ),
]
SET = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Fix a setting or variable, or sweep it over a list."),
]
PER = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="An axis whose values do not compete, or none. By default size and the like."
    ),
]


def read_overrides(assignments: list[str] | None) -> dict[str, Any]:
    """Each value is read as it would be in a study file."""
    from costmodel.inputs.yaml_files import parse_yaml

    overrides: dict[str, Any] = {}
    for assignment in assignments or ():
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals and text):
            raise InputError(f'--set "{assignment}" needs a name and a value, such as --set size=1MiB.')
        if name.lower() in map(str.lower, overrides):
            raise InputError(f"--set gives {name} twice. Keep one.")
        overrides[name] = parse_yaml(text, f"--set {name}")
    return overrides


def open_study(study: str, assignments: list[str] | None, to_search: bool = False) -> Study:
    from costmodel.studies import load_study

    return load_study(study, read_overrides(assignments), to_search=to_search)


def open_engine(name: EngineName) -> Engine | str:
    """The event engine itself, since only the command line may import it. Any other goes by its name."""
    if name is not EngineName.event:
        return name.value
    from validation.engine import EventEngine

    return EventEngine
