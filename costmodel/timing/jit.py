"""Kernels: plain loops, which numba compiles once there is enough for them to do.

Compiling them all takes many seconds, and even loading them from numba's cache takes one. A small question
needs neither. So there is one rule: Python runs a kernel until that would have taken about as long as getting
its machine code. Both do the same arithmetic in the same order.
"""

from __future__ import annotations

import ctypes
import math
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

PATIENCE = 0.7  # Python may take this share of the time that it would take to get the machine code.
_LOADING_S = 0.8  # To import numba and load the first kernel. Further ones load at once.
_LINE_S = 6e-7  # For Python to run one line of a kernel.
_ANY_LENGTH = ctypes.c_double * 2**27

# Widens an integer inside a kernel. A helper is compiled again for each width, and each literal, it is given.
wide = cast("Callable[[Any], int]", np.int64)


class Kernel:
    """`lines` says, from the arguments of a call, about how many lines of Python it would run.

    `compile_s` is about how long numba takes to compile it.
    """

    helpers: ClassVar[dict[Callable[..., Any], bool]] = {}  # With whether each is inlined.
    _spent_by_all_s: ClassVar[float] = 0
    _lock: ClassVar[Any] = threading.Lock()

    def __init__(self, function: Callable[..., Any], lines: Callable[..., float], compile_s: float) -> None:
        self.function, self._lines, self._compile_s = function, lines, compile_s
        self._spent_s, self._is_compiled = 0.0, False
        update_wrapper(self, function)

    def __call__(self, *args: Any) -> Any:
        if self._is_compiled or self._repays_compiling(_LINE_S * self._lines(*args)):
            return self._run_compiled(args)
        start = time.thread_time()
        with np.errstate(all="ignore"):
            result = self.function(*args)
        taken = time.thread_time() - start
        self._spent_s += taken
        Kernel._spent_by_all_s += taken
        return result

    def _repays_compiling(self, this_call_s: float) -> bool:
        if Kernel._spent_by_all_s + this_call_s < PATIENCE * _LOADING_S:
            return False
        return self._is_on_disk or self._spent_s + this_call_s >= PATIENCE * self._compile_s

    def _run_compiled(self, args: tuple[Any, ...]) -> Any:
        self._is_compiled, Kernel._spent_by_all_s = True, math.inf
        dispatcher = self.dispatcher
        try:
            return _call(dispatcher, args)
        except Exception:  # A damaged cache is a damaged pickle, which can raise anything.
            from costmodel.timing.lowering import compiled_again, has_code_for

            if has_code_for(dispatcher, args):  # Then the kernel itself failed.
                raise
        with Kernel._lock:
            if self.dispatcher is dispatcher:
                self.dispatcher = compiled_again(self.function)
        return _call(self.dispatcher, args)

    @cached_property
    def dispatcher(self) -> Any:
        """numba's function, which is loaded or compiled when it is first called."""
        from costmodel.timing.lowering import compiled

        with Kernel._lock:
            return compiled(self.function, Kernel.helpers, (pointers, doubles_at))

    @cached_property
    def _is_on_disk(self) -> bool:
        folder = Path(self.dispatcher.stats.cache_path or os.devnull)
        return any(folder.glob(f"*.{self.function.__qualname__}-*.nbi"))


def _call(dispatcher: Any, args: tuple[Any, ...]) -> Any:
    try:
        return dispatcher(*args)
    except OSError:  # numba has compiled it, but could not save that, as on a full disk.
        return dispatcher(*args)


def kernel(lines: Callable[..., float], compile_s: float = 1.0) -> Callable[[F], F]:
    """For a function that Python calls."""
    return lambda function: cast(Any, Kernel(function, lines, compile_s))


def helper(function: F) -> F:
    """For a function that only kernels call. It may not allocate, and so counts no references."""
    Kernel.helpers[function] = False
    return function


def inlined(function: F) -> F:
    """A helper that is compiled into each caller."""
    Kernel.helpers[function] = True
    return function


def pointers(arrays: T) -> T:
    """A named tuple of contiguous arrays, each as a flat one that has no length and takes no negative index.

    Those are quicker to index, to pass and to compile.
    """
    return type(arrays)(*(array.reshape(-1) for array in arrays))  # type: ignore[attr-defined]


def doubles_at(address: int) -> np.ndarray:
    """The numbers at an address, as such a flat array."""
    return np.frombuffer(memoryview(_ANY_LENGTH.from_address(int(address))))
