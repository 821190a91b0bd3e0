"""Reading what a study runs: its collective, its algorithm, its size and its traffic matrix."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from costmodel.inputs.csv_matrix import read_matrix
from costmodel.inputs.fields import Fields, read_choice, read_name
from costmodel.inputs.rank_labels import rank_orders
from costmodel.machines.numbers import A_COUNT, A_SIZE
from schedules import algorithms
from schedules.algorithm import Algorithm
from schedules.arrays import Floats
from schedules.collectives import COLLECTIVES
from schedules.errors import InputError, located
from schedules.steps.schedule import SIZE

AUTO = "auto"
RECORDED, ROOFLINE = "recorded", "roofline"  # What a trace's compute nodes may take.
ROUTING = {
    "top_k": "for dispatch and combine: the experts that a token goes to; 8 by default",
    "experts": "for dispatch and combine: the experts, spread evenly over a group; 256 by default",
    "max_nodes": "for dispatch and combine: the most nodes that a token reaches; no limit by default",
}
WORK_NUMBERS = {SIZE: A_SIZE, "n_elem": A_COUNT}


@runtime_checkable
class DataFrame(Protocol):
    """Declared here so that reading a study does not import pandas."""

    columns: Any

    def __getitem__(self, column: Any) -> Any: ...
    def to_numpy(self) -> Any: ...


@runtime_checkable
class _Indexed(Protocol):
    """A DataFrame whose rows have labels, as those of pandas do."""

    index: Any


@runtime_checkable
class _SparseArray(Protocol):
    def toarray(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class TrafficFile:
    """It stands for its matrix as an array does, and a table shows its name."""

    name: str
    matrix: Floats

    def __str__(self) -> str:
        return self.name

    def tolist(self) -> list[list[float]]:
        return self.matrix.tolist()


@dataclass(frozen=True)
class AlgorithmByCollective:
    """A study's `algorithm`, where it names one for each of some collectives. The others get `auto`."""

    entries: tuple[tuple[str, Algorithm | None], ...]

    def __str__(self) -> str:
        names = (f"{collective}: {named.name if named else AUTO}" for collective, named in self.entries)
        return f"{{{', '.join(names)}}}"


def read_collective(value: object) -> str:
    spelling = read_name(value, "collective").replace("-", "_").replace(" ", "_")
    joined = {name.replace("_", ""): name for name in COLLECTIVES}
    return joined.get(spelling.replace("_", "")) or read_choice(value, "collective", COLLECTIVES)


def read_algorithm(value: Any, folder: Path | None) -> Algorithm | None:
    """A built-in's name, an MSCCL file, `file.py:function` or a function. None stands for `auto`."""
    if value is None or isinstance(value, Algorithm):
        return value
    if callable(value):
        from schedules.custom import function_algorithm

        return function_algorithm(value)
    if isinstance(value, Path) or any(suffix in str(value).lower() for suffix in (".xml", ".py")):
        from schedules.custom import load_algorithm

        return load_algorithm(str(value), folder)
    name = read_name(value, "algorithm").replace("-", "_")
    if algorithm := algorithms.find(name):
        return algorithm
    read_choice(name, "algorithm", (AUTO, *algorithms.by_name()))  # Refuses all but `auto`.
    return None


def read_algorithms(value: Mapping[Any, Any], folder: Path | None) -> AlgorithmByCollective:
    fields, entries = Fields(value, "algorithm"), dict[str, Algorithm | None]()
    for key in fields.written:
        with located(fields.place(key)):
            if (collective := read_collective(key)) in entries:
                raise InputError(f"algorithm names {collective} twice. Keep one.")
            entries[collective] = read_algorithm(fields.get(key), folder)
    return AlgorithmByCollective(tuple(entries.items()))


def algorithm_for(collective: str, value: Any, folder: Path | None) -> Algorithm | None:
    """What a study's `algorithm` has for one collective. None stands for `auto`."""
    if isinstance(value, AlgorithmByCollective):
        return dict(value.entries).get(collective)
    return read_algorithm(value, folder)


def read_traffic(value: Any, folder: Path | None) -> Any:
    """Something with rows of fractions, from a CSV file's path, a DataFrame, a sparse array or the like."""
    if isinstance(value, str | os.PathLike):
        return TrafficFile(os.fspath(value), read_matrix((folder or Path()) / os.path.expanduser(value)))
    if isinstance(value, DataFrame):
        return _in_rank_order(value)
    return value.toarray() if isinstance(value, _SparseArray) else value


def _in_rank_order(frame: DataFrame) -> Any:
    matrix, columns = frame.to_numpy(), list(map(str, frame.columns))
    if len(matrix) != len(columns):
        return matrix  # It is refused once the ranks are known.
    rows = list(map(str, frame.index)) if isinstance(frame, _Indexed) else []
    if set(rows) != set(columns):  # pandas numbers a side that was given no labels.
        unlabelled = list(map(str, range(len(columns))))
        rows, columns = ([] if side == unlabelled else side for side in (rows, columns))
    with located("traffic"):
        by_row, by_column = rank_orders(rows, columns, len(matrix))
    return matrix[by_row][:, by_column]
