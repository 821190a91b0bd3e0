"""A traffic matrix that is given as a file or an array, and not written out in the study."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from costmodel.inputs.csv_matrix import read_matrix
from schedules.arrays import Floats


@dataclass(frozen=True, eq=False)
class TrafficFile:
    """It stands for its matrix as an array does, and a table shows its name."""

    name: str
    matrix: Floats

    def __str__(self) -> str:
        return self.name

    def tolist(self) -> list[list[float]]:
        return self.matrix.tolist()


def read_traffic(value: Any, folder: Path | None) -> Any:
    """Something with rows of fractions, from a CSV file's path, a DataFrame, a sparse array or the like."""
    if isinstance(value, str | os.PathLike):
        return TrafficFile(os.fspath(value), read_matrix((folder or Path()) / os.path.expanduser(value)))
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    return value.toarray() if hasattr(value, "toarray") else value
