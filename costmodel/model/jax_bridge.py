"""A model as a JAX function: a callback for the value, and another for the derivatives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from costmodel.model.bridge import NO_SECOND_DERIVATIVE, Bridged, Call
from schedules.errors import InputError


def apply(model: Bridged, point: Mapping[str, Any] | None = None) -> jax.Array:
    call, arrays = model.split(point, jax.Array)
    return _value(call, *(jnp.reshape(array, call.padded(array.shape)) for array in arrays))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(call: Call, *arrays: jax.Array) -> jax.Array:
    return _on_the_host(call.value, call.shape, arrays)


@_value.defjvp
def _value_jvp(call: Call, arrays: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> tuple[Any, Any]:
    value, slopes = _value(call, *arrays), _slopes(call, *arrays)
    change = jnp.zeros_like(value)
    for k, tangent in enumerate(tangents):
        if tangent.dtype != jax.dtypes.float0:  # An integer has no tangent.
            change += slopes[..., k] * tangent
    return value, change


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _slopes(call: Call, *arrays: jax.Array) -> jax.Array:
    return _on_the_host(call.slopes, (*call.shape, len(arrays)), arrays)


@_slopes.defjvp
def _slopes_jvp(*_: Any) -> Any:
    raise InputError(NO_SECOND_DERIVATIVE)


def _on_the_host(
    function: Callable[..., np.ndarray], shape: tuple[int, ...], arrays: tuple[jax.Array, ...]
) -> jax.Array:
    dtype = _result_type(arrays)
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        # With no callback between, bad input reaches the caller as an `InputError`.
        return jnp.asarray(function(*map(np.asarray, arrays)).astype(dtype))

    # A callback may run on a thread where `jax.enable_x64` is not in force, and JAX would then round doubles
    # on their way in and out. So values cross as their bytes.
    dtypes = [array.dtype for array in arrays]

    def callback(*raw: Any) -> np.ndarray:
        arguments = (np.array(each, order="C").view(t)[..., 0] for each, t in zip(raw, dtypes, strict=True))
        return function(*arguments).astype(dtype)[..., None].view(np.uint8)

    result = jax.ShapeDtypeStruct((*shape, dtype.itemsize), np.uint8)
    raw = jax.pure_callback(callback, result, *map(_as_bytes, arrays), vmap_method="expand_dims")
    return jax.lax.bitcast_convert_type(raw, dtype)


def _as_bytes(array: jax.Array) -> jax.Array:
    """With a last axis for the bytes of each element."""
    return jax.lax.bitcast_convert_type(array, np.uint8).reshape(*array.shape, array.dtype.itemsize)


def _result_type(arrays: tuple[jax.Array, ...]) -> np.dtype:
    """That of the floating-point arguments, but at least float32: float16 cannot hold a microsecond."""
    floats = [array for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    widest = jnp.result_type(*floats or [float])
    return np.dtype(np.float64 if widest == np.float64 else np.float32)
