"""`costmodel schema`: JSON Schemas for editors."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.terminal import say
from costmodel.outputs.files import write_text


def run(
    folder: Annotated[Path, typer.Argument(help="Where to write; made if it is missing.")] = Path(),
    machine: Annotated[
        str | None, typer.Option("--machine", "-m", help="A machine whose settings a study should offer.")
    ] = None,
) -> None:
    """Write the JSON Schemas with which an editor completes and checks machine and study files."""
    from costmodel.schema.files import modeline, schema_file, schema_texts

    for kind, text in schema_texts(machine).items():
        write_text(path := folder / schema_file(kind), text)
        say(f"Wrote {path}. Start a {kind} file beside it with: {modeline(kind)}")
