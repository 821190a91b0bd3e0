"""Running a user's Python function, and reporting its faults at its own lines."""

from __future__ import annotations

import hashlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from types import ModuleType

from schedules.algorithm import write_for_any_size
from schedules.custom.algorithm import Source
from schedules.errors import InputError, NotApplicable, suggest
from schedules.steps.builder import Builder

Function = Callable[[Builder], object]


@dataclass(frozen=True)
class GivenFunction(Source):
    """A function passed from Python."""

    function: Function

    def __hash__(self) -> int:
        return hash(self.function if isinstance(self.function, Hashable) else type(self.function))

    def write(self, b: Builder) -> Mapping[int, int]:
        if inspect.isfunction(self.function) or inspect.ismethod(self.function):
            file = self.function.__code__.co_filename
        else:
            file = type(self.function).__name__
        return _write(self.function, b, file, file)


@dataclass(frozen=True)
class FileFunction(Source):
    """A function in a file. It keeps the text, so another process needs no access to the file."""

    path: str
    text: str = field(repr=False)
    name: str
    shown: str = field(compare=False)  # The path as the user gave it.

    def function(self) -> Function:
        """Run the file, once for each content, and find the function in it."""
        with _reported(self.path, self.shown):
            names = vars(_module(self.path, self.text))
        if not callable(names.get(self.name)):
            defined = [
                name
                for name, value in names.items()
                if inspect.isfunction(value) and value.__module__ == names["__name__"]
            ]
            raise InputError(f'{self.shown} has no function "{self.name}". {suggest(self.name, defined)}')
        return names[self.name]

    def write(self, b: Builder) -> Mapping[int, int]:
        return _write(self.function(), b, self.path, self.shown)


def _write(function: Function, b: Builder, file: str, shown: str) -> Mapping[int, int]:
    with _reported(file, shown):
        write_for_any_size(function, b)
    return {}


@lru_cache(maxsize=64)
def _module(path: str, text: str) -> ModuleType:
    module = ModuleType("_algorithm_" + hashlib.sha256(repr((path, text)).encode()).hexdigest()[:16])
    module.__file__ = path
    sys.modules[module.__name__] = module  # Dataclasses look their module up there.
    sys.path.append(folder := os.path.dirname(path))  # The file may import its neighbours.
    try:
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    finally:
        if folder in sys.path:  # Remove the last copy, since the user may have the folder there too.
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
    return module


@contextmanager
def _reported(file: str, shown: str) -> Iterator[None]:
    """Turn whatever the user's code raises into an `InputError` at the last line of theirs that it passed."""
    try:
        yield
    except NotApplicable:
        raise
    except (Exception, SystemExit) as error:
        lines = [n for frame, n in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
        problem = f"{type(error).__name__}: {error}".removesuffix(": ")
        if isinstance(error, SyntaxError) and error.filename == file and error.lineno:
            lines, problem = [error.lineno], f"{type(error).__name__}: {error.msg}"
        elif isinstance(error, SystemExit):
            problem = "the algorithm called exit(). Raise NotApplicable to refuse a case."
        location = f"{shown}:{lines[-1]}" if lines else shown
        if isinstance(error, InputError):
            error.args = (f"{location}: {error}",)
            raise
        raise InputError(f"{location}: {problem}") from error
