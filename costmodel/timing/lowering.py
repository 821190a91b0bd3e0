"""The one place that says how kernels are compiled.

Kernels are serial and release the GIL: numba's own thread layers do not survive a fork or a second thread.
There is no fast-math, so a result is the same to the last bit however the points are batched.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba import types
from numba.core.runtime import rtsys
from numba.extending import intrinsic, overload, register_jitable

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
QUICK_LOADS = [(0, 68)]  # The releases of numba on which the tests pass with `_load_alone`.
Function = Callable[..., Any]


def compiled(
    function: Function, helpers: list[tuple[Function, bool]], builtins: tuple[Function, Function]
) -> Any:
    """It is cached on disk if anywhere is writable. `helpers` is emptied."""
    _declare(*builtins)
    while helpers:
        helper, is_inlined = helpers.pop()
        register_jitable(_nrt=False, forceinline=is_inlined, **_OPTIONS)(helper)
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)
    if tuple(numba.version_info[:2]) in QUICK_LOADS:
        _load_alone(dispatcher._cache)
    return dispatcher


def _load_alone(disk: Any) -> None:
    """Before it loads a kernel, numba imports all that compiling one would need. And a full disk stops it."""
    save = disk.save_overload

    def save_if_possible(*args: Any) -> None:
        with suppress(OSError):
            save(*args)

    def load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with suppress(OSError):
            return disk._load_overload(signature, context)

    disk.save_overload, disk.load_overload = save_if_possible, load


@cache
def _declare(pointers: Function, doubles_at: Function) -> None:
    options = {"jit_options": {"forceinline": True, "_nrt": False}, "strict": False}
    overload(pointers, **options)(lambda arrays: lambda arrays: _pointers(arrays))
    overload(doubles_at, **options)(lambda address: lambda address: _doubles_at(address))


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


@intrinsic
def _doubles_at(context: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float64)
    return pointer(address), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )
