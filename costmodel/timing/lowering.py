"""The one place that says how kernels are compiled.

Kernels are serial and release the GIL: numba's own thread layers do not survive a fork or a second thread.
There is no fast-math, so a result is the same to the last bit however the points are batched.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from functools import cache
from inspect import getfile, isfunction
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic, overload, register_jitable

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
Function = Callable[..., Any]


def compiled(
    function: Function, helpers: Mapping[Function, bool], builtins: tuple[Function, Function]
) -> Any:
    """It is cached on disk if anywhere is writable. `helpers` says of each helper whether it is inlined."""
    _declare(*builtins)
    for helper, is_inlined in list(helpers.items()):
        _register(helper, is_inlined)
    # numba notices an edit only to the kernel's own file, so the other files go into the name of its cache.
    imported = [value for value in function.__globals__.values() if isfunction(value) and value in helpers]
    if files := sorted({getfile(helper) for helper in imported} - {getfile(function)}):
        checksum = zlib.crc32(b"".join(Path(file).read_bytes() for file in files))
        function.__qualname__ = f"{function.__name__}_{checksum:x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def compiled_again(function: Function) -> Any:
    """After `compiled`, for a cache that cannot be read. That is emptied, or else not used."""
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
        dispatcher.recompile()  # It has nothing to compile yet, so this only writes an empty index.
    except (RuntimeError, OSError):
        return numba.njit(**_OPTIONS)(function)
    return dispatcher


def has_code_for(dispatcher: Any, args: tuple[Any, ...]) -> bool:
    return tuple(map(numba.typeof, args)) in dispatcher.signatures


@cache
def _register(helper: Function, is_inlined: bool) -> None:
    register_jitable(_nrt=False, forceinline=is_inlined, **_OPTIONS)(helper)


@cache
def _declare(pointers: Function, doubles_at: Function) -> None:
    options = {"jit_options": {"forceinline": True, "_nrt": False}, "strict": False}
    overload(pointers, **options)(lambda arrays: lambda arrays: _pointers(arrays))
    overload(doubles_at, **options)(lambda address: lambda address: _doubles_at(address))


@intrinsic
def _pointers(context: Any, arrays: Any) -> Any:
    pointer_types = types.BaseTuple.from_types(
        [types.CPointer(array.dtype) for array in arrays], arrays.instance_class
    )

    def write(context: Any, builder: Any, _: Any, args: Any) -> Any:
        each = (
            context.make_array(a)(context, builder, builder.extract_value(args[0], k))
            for k, a in enumerate(arrays)
        )
        return context.make_tuple(builder, pointer_types, [array.data for array in each])

    return pointer_types(arrays), write


@intrinsic
def _doubles_at(context: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float64)
    return pointer(address), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )
