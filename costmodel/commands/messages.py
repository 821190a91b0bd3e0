"""The host's frozen messages: write memory, read memory and launch a kernel.

`correlation_id` groups the messages of one job and `request_id` names one message; both are the caller's own.
"""

from __future__ import annotations

import numbers
from collections.abc import Hashable
from dataclasses import dataclass

from costmodel.inputs.dtypes import dtype_name
from costmodel.placement import TensorShard, checks
from schedules.errors import InputError


@dataclass(frozen=True)
class MemoryWriteMsg:
    """Write `nbytes` at physical address `dst_pa` of a PE. `pattern` names the fill, such as "zero"."""

    dst_sip: int
    dst_cube: int
    dst_pe: int
    dst_pa: int
    nbytes: int
    pattern: str | None = None
    src_kind: str = "pattern"
    correlation_id: str = ""
    request_id: str = ""
    msg_type: str = "memory_write"

    def __post_init__(self) -> None:
        checks.settle_whole(self, "dst_sip", "dst_cube", "dst_pe", "dst_pa", "nbytes")
        checks.text(self.src_kind, "MemoryWriteMsg.src_kind")
        _check_labels(self, "pattern", "correlation_id", "request_id")
        _check_fixed(self, "msg_type")


@dataclass(frozen=True)
class MemoryReadMsg:
    """Read `nbytes` from physical address `src_pa` of a PE."""

    src_sip: int
    src_cube: int
    src_pe: int
    src_pa: int
    nbytes: int
    correlation_id: str = ""
    request_id: str = ""
    msg_type: str = "memory_read"

    def __post_init__(self) -> None:
        checks.settle_whole(self, "src_sip", "src_cube", "src_pe", "src_pa", "nbytes")
        _check_labels(self, "correlation_id", "request_id")
        _check_fixed(self, "msg_type")


@dataclass(frozen=True)
class KernelRef:
    """A kernel's name, such as "gemm", and its kind, such as "builtin"."""

    name: str
    kind: str

    def __post_init__(self) -> None:
        checks.text(self.name, "KernelRef.name")
        checks.text(self.kind, "KernelRef.kind")


@dataclass(frozen=True)
class TensorArgShard(TensorShard):
    """One shard of a tensor argument, with the fields of a `TensorShard`."""


@dataclass(frozen=True)
class TensorArg:
    """A tensor passed to a kernel. A `TensorHandle`'s shards may be given as they are."""

    shards: tuple[TensorArgShard, ...]
    arg_kind: str = "tensor"

    def __post_init__(self) -> None:
        shards = tuple(
            TensorArgShard(shard.sip, shard.cube, shard.pe, shard.pa, shard.nbytes, shard.offset_bytes)
            for shard in checks.items(self.shards, "TensorArg.shards", TensorArgShard, TensorShard)
        )
        checks.settle(self, shards=shards)
        _check_fixed(self, "arg_kind")


@dataclass(frozen=True)
class ScalarArg:
    """A number passed to a kernel."""

    dtype: str
    value: float
    arg_kind: str = "scalar"

    def __post_init__(self) -> None:
        dtype_name(self.dtype)
        checks.settle(self, dtype=str(self.dtype))
        if not isinstance(self.value, numbers.Real):
            raise InputError(f"ScalarArg.value is {self.value!r}. It must be a number.")
        _check_fixed(self, "arg_kind")


@dataclass(frozen=True)
class KernelLaunchMsg:
    """Run a kernel on the PEs that hold its tensor arguments."""

    kernel_ref: KernelRef
    args: tuple[TensorArg | ScalarArg, ...]
    correlation_id: str = ""
    request_id: str = ""
    msg_type: str = "kernel_launch"

    def __post_init__(self) -> None:
        if not isinstance(self.kernel_ref, KernelRef):
            raise InputError(
                f"KernelLaunchMsg.kernel_ref is {self.kernel_ref!r}. Write KernelRef(name, kind)."
            )
        checks.settle(self, args=checks.items(self.args, "KernelLaunchMsg.args", TensorArg, ScalarArg))
        _check_labels(self, "correlation_id", "request_id")
        _check_fixed(self, "msg_type")


def _check_labels(record: object, *names: str) -> None:
    """Labels mean nothing to the model, so any value will do that leaves the record hashable."""
    for name in names:
        if not isinstance(value := getattr(record, name), Hashable):
            raise InputError(f"{type(record).__name__}.{name} is {value!r}. It must be text or a number.")


def _check_fixed(record: object, name: str) -> None:
    """A record's type tag may be passed, so that its own fields rebuild it, but never changed."""
    given, fixed = getattr(record, name), getattr(type(record), name)
    if given != fixed:
        raise InputError(f'{type(record).__name__}.{name} is {given!r}. It is always "{fixed}".')
