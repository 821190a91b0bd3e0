"""From the name of a user's file, or from a function, to an algorithm."""

from __future__ import annotations

import hashlib
import math
import os
from pathlib import Path

from schedules.collectives import COLLECTIVES
from schedules.custom.algorithm import CustomAlgorithm, Source
from schedules.custom.functions import FileFunction, Function, GivenFunction
from schedules.custom.msccl import MscclFile
from schedules.custom.msccl_xml import parse_program
from schedules.errors import InputError
from schedules.text_files import whole_text

MAX_ALGORITHM_BYTES = 64 * 2**20


def is_custom(spec: str) -> bool:
    """Whether an algorithm's name is meant as a file, for `load_algorithm`."""
    lowered = spec.strip().lower()
    return lowered.endswith((".xml", ".py")) or ".py:" in lowered


def load_algorithm(spec: str, folder: Path | None = None) -> CustomAlgorithm:
    """The algorithm in an MSCCL `file.xml`, or in `file.py:function`, which runs the file.

    A relative path starts at `folder`, or else at the working folder. Algorithms of equal path and content
    are equal. Raises `InputError` for a file that cannot be used.
    """
    spec = spec.strip()
    if spec.lower().endswith(".xml"):
        shown = _path(spec, folder)
        return msccl_algorithm(spec, _text(shown), shown)
    file, _, name = (part.strip() for part in spec.rpartition(":"))
    if not file.lower().endswith(".py") or not name:
        raise InputError(f'"{spec}" names no algorithm. Write "file.py:function", or an MSCCL "file.xml".')
    shown = _path(file, folder)
    text = _text(shown)
    source = FileFunction(os.path.realpath(shown), text, name, shown)
    source.function()  # A mistake in the file stops the run before any work.
    return _from_function(spec, source)


def function_algorithm(function: Function) -> CustomAlgorithm:
    """The algorithm that a function of a `Builder` writes. It can be pickled if the function can."""
    if not callable(function):
        raise InputError(f"an algorithm is a name, a file or a function, not {function!r:.60}.")
    return _from_function(getattr(function, "__name__", type(function).__name__), GivenFunction(function))


def _path(file: str, folder: Path | None) -> str:
    return os.path.join(folder or "", os.path.expanduser(file) if "\0" not in file else file)


def _text(path: str) -> str:
    advice = "Write it as a Python function, which serves any number of ranks."
    return whole_text(path, MAX_ALGORITHM_BYTES, advice)


def _from_function(name: str, source: Source) -> CustomAlgorithm:
    return CustomAlgorithm(
        name,
        "A Python function",
        source,
        tuple(COLLECTIVES),
        source.messages,
        pipelined=True,
        takes_traffic=True,
        sees_links=True,
        source=source,
    )


def msccl_algorithm(name: str, text: str, shown: str) -> CustomAlgorithm:
    """The algorithm in the text of an MSCCL file, whose path is `shown`."""
    program = parse_program(text, shown)
    source = MscclFile(os.path.realpath(shown), hashlib.sha256(text.encode()).hexdigest(), shown, program)
    return CustomAlgorithm(
        name,
        "An MSCCL file",
        source,
        (program.collective,),
        source.messages,
        sizes=(program.min_bytes, program.max_bytes or math.inf),
        source=source,
        default_collective=program.collective,
        default_ranks=program.n_ranks,
        default_root=program.root,
    )
