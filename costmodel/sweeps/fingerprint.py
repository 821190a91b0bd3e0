"""A digest of all that decides a study's table, and of nothing else: not comments, spelling or folders."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import types
from collections.abc import Iterator, Mapping
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from costmodel.inputs.chakra.files import ChakraTrace
from costmodel.inputs.chakra.groups import CommGroups
from costmodel.inputs.expressions import Expr
from costmodel.machines import Machine
from costmodel.studies import Study
from costmodel.studies.axes import Choices, Numbers
from costmodel.studies.study import Formula
from schedules.algorithm import Algorithm
from schedules.custom.algorithm import CustomAlgorithm
from schedules.custom.functions import FileFunction
from schedules.custom.msccl import MscclFile


def release() -> str | None:
    try:
        return version("collective-costmodel")
    except PackageNotFoundError:
        return None


def fingerprint(study: Study) -> str:
    """It covers the content of machines, points and algorithm files, but not what those files import."""
    program = [study.fields.get(key) for key in ("tensors", "program")]
    parts = (
        sorted(study.fixed.items()),
        sorted(study.numbers.items()),
        [axis.columns for axis in study.axes],
        [study.metrics, study.constraints, study.columns],
        [program, list(_files_named(program, study))],
    )
    return digest(parts)


def digest(value: Any) -> str:
    sha = hashlib.sha256()
    for piece in _pieces(value, ()):
        sha.update(len(piece).to_bytes(8, "little") + piece)
    return sha.hexdigest()


def _pieces(value: Any, inside: tuple[int, ...]) -> Iterator[bytes]:
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (f"{value.dtype.str}{value.shape}".encode(), value.tobytes())
    elif id(value) not in inside:  # A function may refer to itself.
        yield b"("
        for part in _parts(value):
            yield from _pieces(part, (*inside, id(value)))
        yield b")"


def _parts(value: Any) -> Any:
    match value:
        case Expr():
            return value.op, value.value, *value.args
        case Formula():
            return value.title, value.expr
        case Numbers():
            return value.title, value.values
        case Choices():
            return value.title, value.codes, value.options, value.shown
        case Machine():
            parts = (value.levels, value.memories, value.host, value.protocols, value.library, value.auto)
            settings = (value.home, value.slots, sorted(value.definitions.items()))
            return value.name, *parts, *settings, value.measured
        case CustomAlgorithm():
            return value.name, value.source
        case Algorithm():
            return value.name, None
        case FileFunction():
            return value.name, value.text
        case CommGroups():
            return value.members
        case MscclFile() | ChakraTrace():
            return (value.digest,)
        case Mapping():
            return value.items()
        case list() | tuple() | range() | np.ndarray():
            return value
        case set() | frozenset():
            return sorted(map(repr, value))
        case types.FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, cells
        case types.CodeType():
            return value.co_code, value.co_consts, value.co_names
        case functools.partial():
            return value.func, value.args, value.keywords
        case type() | types.ModuleType():
            return (value.__name__,)
        case os.PathLike():
            return (os.fspath(value),)
    if dataclasses.is_dataclass(value):
        return type(value).__name__, *(getattr(value, field.name) for field in dataclasses.fields(value))
    return type(value).__name__, getattr(value, "__dict__", None)


def _files_named(value: Any, study: Study) -> Iterator[str]:
    """The digests of the files that a program's steps name, such as their algorithms."""
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _files_named(part, study)
    elif isinstance(value, str | os.PathLike):
        for name in (str(value), str(value).rpartition(":")[0]):
            path = os.path.join(study.folder or "", os.path.expanduser(name.strip()))
            if "." in name and os.path.isfile(path) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    yield hashlib.file_digest(file, "sha256").hexdigest()
