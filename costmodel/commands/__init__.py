"""The messages that a host sends to the machine."""

from costmodel.commands.messages import (
    KernelLaunchMsg,
    KernelRef,
    MemoryReadMsg,
    MemoryWriteMsg,
    ScalarArg,
    TensorArg,
    TensorArgShard,
)

__all__ = [
    "KernelLaunchMsg",
    "KernelRef",
    "MemoryReadMsg",
    "MemoryWriteMsg",
    "ScalarArg",
    "TensorArg",
    "TensorArgShard",
]
