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


def run(
    folder: Annotated[Path, typer.Argument(help="Where to write; made if it is missing.")] = Path(),
) -> None:
    """Write a commented study.yaml and machine.yaml to edit, and their schemas. Never overwrites."""
    from costmodel.schema.files import modeline, schema_file, schema_texts

    paths = {kind: folder / f"{kind}.yaml" for kind in ("machine", "study")}
    if taken := [str(path) for path in paths.values() if os.path.lexists(path)]:
        raise InputError(f"nothing was written, so as to keep {' and '.join(taken)}. Name another folder.")
    for kind, path in paths.items():
        template = (resources.files("costmodel") / "data" / "templates" / path.name).read_text("utf-8")
        write_text(path, f"{modeline(kind)}\n{template}")
    for kind, text in schema_texts(paths["machine"]).items():
        if not os.path.lexists(path := folder / schema_file(kind)):
            write_text(path, text)
    machine, study = str(paths["machine"]), str(paths["study"])
    say(
        f"Wrote {study} and {machine}, and their schemas for your editor. "
        f"Try: costmodel sweep {shlex.quote(study)} --plot study.png"
    )
