"""A model as a PyTorch function, for autograd and for the transforms of `torch.func`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from costmodel.model.bridge import NO_SECOND_DERIVATIVE, Bridged, Call
from schedules.errors import InputError


def apply(model: Bridged, point: Mapping[str, Any] | None = None) -> torch.Tensor:
    if torch.compiler.is_compiling():  # The compiler would trace into the model's own NumPy code.
        return torch.compiler.disable(apply)(model, point)
    call, tensors = model.split(point, torch.Tensor)
    # Autograd follows these conversions, so it sums gradients over a batch in double precision too.
    doubles = [tensor.cpu().double().reshape(call.padded(tensor.shape)) for tensor in tensors]
    device = next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), "cpu")
    return _Value.apply(call, *doubles).to(_result_type(tensors)).to(device)


def _result_type(tensors: Sequence[torch.Tensor]) -> torch.dtype:
    """That of the floating-point arguments, but at least float32: float16 cannot hold a microsecond."""
    floats = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
    return torch.float64 if torch.float64 in (floats or [torch.get_default_dtype()]) else torch.float32


class _OnTheHost(torch.autograd.Function):
    """A function of a `Call` and its arguments."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.call, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @classmethod
    def vmap(
        cls, _: Any, axes: tuple[int | None, ...], call: Call, *tensors: torch.Tensor
    ) -> tuple[Any, int]:
        """The whole batch is priced in one call, along a new first axis."""
        pairs = zip(tensors, axes[1:], strict=True)
        batched = [tensor[None] if axis is None else tensor.movedim(axis, 0) for tensor, axis in pairs]
        return cls.apply(call, *batched), 0


class _Value(_OnTheHost):
    @staticmethod
    def forward(call: Call, *tensors: torch.Tensor) -> torch.Tensor:
        return torch.tensor(call.value(*(tensor.numpy(force=True) for tensor in tensors)))

    @staticmethod
    def backward(ctx: Any, *weights: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        weighted = weights[0][..., None] * _Slopes.apply(ctx.call, *ctx.saved_tensors)
        return None, *(weighted[..., k].sum_to_size(each.shape) for k, each in enumerate(ctx.saved_tensors))

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> torch.Tensor:
        slopes = _Slopes.apply(ctx.call, *ctx.saved_tensors)
        changes = [slopes[..., k] * tangent for k, tangent in enumerate(tangents[1:]) if tangent is not None]
        return torch.stack(changes).sum(dim=0)


class _Slopes(_OnTheHost):
    @staticmethod
    def forward(call: Call, *tensors: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(call.slopes(*(tensor.numpy(force=True) for tensor in tensors)))

    @staticmethod
    def backward(ctx: Any, *weights: Any) -> Any:
        raise InputError(NO_SECOND_DERIVATIVE)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise InputError(NO_SECOND_DERIVATIVE)
