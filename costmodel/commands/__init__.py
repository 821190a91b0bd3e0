"""The messages that a host sends to the machine, and what they cost."""

from costmodel.commands.messages import (
    KernelLaunchMsg,
    KernelRef,
    MemoryReadMsg,
    MemoryWriteMsg,
    ScalarArg,
    TensorArg,
    TensorArgShard,
)
from costmodel.commands.pricing import compile_messages, price

__all__ = [
    "KernelLaunchMsg",
    "KernelRef",
    "MemoryReadMsg",
    "MemoryWriteMsg",
    "ScalarArg",
    "TensorArg",
    "TensorArgShard",
    "compile_messages",
    "price",
]
