"""The one place that says how kernels are compiled.

Kernels are serial and release the GIL: numba's own thread layers do not survive a fork or a second thread.
There is no fast-math, so a result is the same to the last bit however the points are batched. A kernel's
helpers stay in its file, since numba's cache does not notice edits to another.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core.runtime import rtsys
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_LOADS_ALONE = ((0, 68),)  # The releases of numba on which the tests pass with `load_alone`.

# Widens an integer inside a kernel. A helper is compiled again for each width, and each literal, it is given.
wide = cast("Callable[[Any], int]", np.int64)


def kernel(function: F) -> F:
    """Compile a function that Python calls. It is cached on disk if anywhere is writable."""
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)
    _adapt(compiled._cache)
    return compiled


def _adapt(cache: Any) -> None:
    save = cache.save_overload

    def save_if_possible(*args: Any) -> None:
        with suppress(OSError):  # A full disk costs the cache, not the run.
            save(*args)

    def load_alone(signature: Any, context: Any) -> Any:
        """Before it loads a kernel, numba imports all that compiling one would need: a quarter of a run."""
        rtsys.initialize(context)
        with suppress(OSError):
            return cache._load_overload(signature, context)

    cache.save_overload = save_if_possible
    if tuple(numba.version_info[:2]) in _LOADS_ALONE:
        cache.load_overload = load_alone


@intrinsic
def _pointers(context: Any, arrays: Any) -> Any:
    found = types.BaseTuple.from_types(
        [types.CPointer(array.dtype) for array in arrays], arrays.instance_class
    )

    def write(context: Any, builder: Any, _: Any, args: Any) -> Any:
        each = (
            context.make_array(a)(context, builder, builder.extract_value(args[0], k))
            for k, a in enumerate(arrays)
        )
        return context.make_tuple(builder, found, [array.data for array in each])

    return found(arrays), write


# Turns a named tuple of contiguous arrays into one of pointers, inside a kernel. They have no length and take no
# negative index, and so are quicker to index, to pass and to compile.
pointers = cast("Callable[[T], T]", _pointers)


def helper(function: F) -> F:
    """Compile a function that only kernels call. It may not allocate, and so counts no references."""
    return numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: F) -> F:
    """A helper that is compiled into each caller, where constant arguments fold away."""
    return numba.njit(_nrt=False, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
