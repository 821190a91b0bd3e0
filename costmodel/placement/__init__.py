"""Where tensors live: placement policies, physical addresses and memory allocation."""

from costmodel.inputs.dtypes import dtype_itemsize
from costmodel.placement.addresses import Address, AddressConfig, decode_address
from costmodel.placement.allocator import PEMemAllocator, make_allocators
from costmodel.placement.policies import (
    DPPolicy,
    LocalShard,
    ShardSpec,
    column_wise,
    replicate,
    resolve_dp_policy,
    row_wise,
    tiled_column_major,
    tiled_row_major,
)
from costmodel.placement.pool import AllocationError
from costmodel.placement.tensors import TensorHandle, TensorShard, deploy_tensor, free_tensor

__all__ = [
    "Address",
    "AddressConfig",
    "AllocationError",
    "DPPolicy",
    "LocalShard",
    "PEMemAllocator",
    "ShardSpec",
    "TensorHandle",
    "TensorShard",
    "column_wise",
    "decode_address",
    "deploy_tensor",
    "dtype_itemsize",
    "free_tensor",
    "make_allocators",
    "replicate",
    "resolve_dp_policy",
    "row_wise",
    "tiled_column_major",
    "tiled_row_major",
]
