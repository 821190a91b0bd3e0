"""Finding a machine or a study: a file of the user's, or one that ships in the package."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

from schedules.errors import InputError, suggest

Shelf = Literal["machines", "studies"]


def shipped(shelf: Shelf) -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parents[1] / "data" / shelf).glob("*.yaml"))}


def find_file(source: str | os.PathLike[str], shelf: Shelf, folder: Path | None = None) -> Path:
    """A shipped name wins over a file of the same name, so that a study means the same in every folder."""
    names = shipped(shelf)
    if isinstance(source, str):
        wanted = source.strip().lower().replace("_", "-")
        for name, path in names.items():
            if name.replace("_", "-") == wanted:
                return path
    path = (folder or Path()) / os.path.expanduser(source)
    if not os.path.exists(path) and not path.suffix and len(Path(source).parts) <= 1:
        what = "machine" if shelf == "machines" else "study"
        raise InputError(f'"{source}" is neither a file nor a shipped {what}. {suggest(source, names)}')
    return path
