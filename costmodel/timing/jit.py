"""Kernels: plain loops, which numba compiles once there is enough for them to do.

Compiling them all takes many seconds, and even loading them takes one. A small question needs neither, so
Python itself runs a kernel until that would cost more. Both do the same arithmetic in the same order.
A kernel's helpers stay in its file, since numba's cache does not notice edits to another.
"""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# Python's share of what it would take to load the kernels, or to compile one that is not in the cache.
PATIENCE = 0.7
_LOADING, _A_LINE = 0.8, 6e-7  # Seconds.
_ANY_LENGTH = ctypes.c_double * 2**27

# Widens an integer inside a kernel. A helper is compiled again for each width, and each literal, it is given.
wide = cast("Callable[[Any], int]", np.int64)


class Kernel:
    """`lines` says, from the arguments of a call, about how many lines of Python it would run.

    `compiling` is about the seconds that numba takes over it.
    """

    is_cached: ClassVar[bool | None] = None  # Whether the latest to be needed was found on disk.
    spent_in_all: ClassVar[float] = 0
    helpers: ClassVar[list[tuple[Callable[..., Any], bool]]] = []  # Not yet known to numba; whether inlined.
    _lock: ClassVar[Any] = threading.Lock()

    def __init__(self, function: Callable[..., Any], lines: Callable[..., float], compiling: float) -> None:
        self.function, self.lines, self.compiling, self.spent = function, lines, compiling, 0.0
        self.compiled: Any = None
        update_wrapper(self, function)

    def __call__(self, *args: Any) -> Any:
        if self.compiled is not None:
            return self.compiled(*args)
        needed = _A_LINE * self.lines(*args)
        if Kernel.is_cached is None and Kernel.spent_in_all + needed >= PATIENCE * _LOADING:
            Kernel.is_cached = any(Path(self._declared.stats.cache_path or os.devnull).glob("*.nbi"))
        if Kernel.is_cached is None or (
            not Kernel.is_cached and self.spent + needed < PATIENCE * self.compiling
        ):
            start = time.thread_time()
            with np.errstate(all="ignore"):
                found = self.function(*args)
            self.spent += (taken := time.thread_time() - start)
            Kernel.spent_in_all += taken
            return found
        self.compiled = self._declared
        found = self.compiled(*args)
        Kernel.is_cached = bool(self.compiled.stats.cache_hits)
        return found

    @cached_property
    def _declared(self) -> Any:
        """numba's function, which is loaded or compiled when it is first called."""
        from costmodel.timing.lowering import compiled

        with Kernel._lock:
            return compiled(self.function, Kernel.helpers, (pointers, doubles_at))


def expect_much() -> None:
    """Say that the work to come will repay loading the kernels, so that Python does not start on it."""
    Kernel.spent_in_all = _LOADING


def kernel(lines: Callable[..., float], compiling: float = 1.0) -> Callable[[F], F]:
    """For a function that Python calls."""
    return lambda function: cast(Any, Kernel(function, lines, compiling))


def helper(function: F) -> F:
    """For a function that only kernels call. It may not allocate, and so counts no references."""
    Kernel.helpers.append((function, False))
    return function


def inlined(function: F) -> F:
    """A helper that is compiled into each caller."""
    Kernel.helpers.append((function, True))
    return function


def pointers(arrays: T) -> T:
    """A named tuple of contiguous arrays, each as a flat one that has no length and takes no negative index.

    Those are quicker to index, to pass and to compile.
    """
    return type(arrays)(*(array.reshape(-1) for array in arrays))  # type: ignore[attr-defined]


def doubles_at(address: int) -> np.ndarray:
    """The same for the numbers at an address."""
    return np.frombuffer(memoryview(_ANY_LENGTH.from_address(int(address))))
