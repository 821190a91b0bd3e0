"""`costmodel init`: a study and a machine to edit."""

from __future__ import annotations

import os
import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.terminal import say
from costmodel.outputs.files import write_text
from schedules.errors import InputError

_TEMPLATES = ("machine.yaml", "study.yaml")


def run(
    folder: Annotated[Path, typer.Argument(help="Where to write; made if it is missing.")] = Path(),
) -> None:
    """Write a commented study.yaml and machine.yaml to edit. Never overwrites."""
    if taken := [str(folder / name) for name in _TEMPLATES if os.path.lexists(folder / name)]:
        raise InputError(f"nothing was written, so as to keep {' and '.join(taken)}. Name another folder.")
    for name in _TEMPLATES:
        write_text(
            folder / name, (resources.files("costmodel") / "data" / "templates" / name).read_text("utf-8")
        )
    machine, study = (str(folder / name) for name in _TEMPLATES)
    message = f"Wrote {study} and {machine}. Try: costmodel sweep {shlex.quote(study)} --plot study.png"
    say(message)
