"""Tensors in memory: allocating a placement, and freeing it again. Each happens whole or not at all."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from costmodel.inputs.dtypes import dtype_itemsize
from costmodel.placement import checks
from costmodel.placement.addresses import MEM_KINDS
from costmodel.placement.allocator import PEMemAllocator
from costmodel.placement.policies import ShardSpec
from costmodel.placement.pool import AllocationError, Pool
from schedules.errors import InputError

Allocators = Mapping[tuple[int, int, int], PEMemAllocator]

_serials = itertools.count()


@dataclass(frozen=True)
class TensorShard:
    """A shard in memory: its PE, its physical address, and its offset among the tensor's packed shards."""

    sip: int
    cube: int
    pe: int
    pa: int
    nbytes: int
    offset_bytes: int

    def __post_init__(self) -> None:
        checks.settle_whole(self, "sip", "cube", "pe", "pa", "nbytes", "offset_bytes")


@dataclass(frozen=True)
class TensorHandle:
    """A deployed tensor. Its shards are in the order of the placement."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    itemsize: int
    shards: tuple[TensorShard, ...]
    mem_kind: str = "hbm"
    # Tells this deployment from a later one at the same addresses, which a stale handle must not free.
    _serial: int | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        checks.settle_whole(self, "itemsize", least=1)
        checks.settle(
            self,
            name=checks.text(self.name, "The tensor's name"),
            shape=checks.dimensions(self.shape),
            dtype=str(self.dtype),
            shards=checks.items(self.shards, "shards", TensorShard),
            mem_kind=checks.choice(self.mem_kind, "mem_kind", MEM_KINDS),
        )

    @property
    def nbytes(self) -> int:
        """Bytes in one copy of the tensor: shape times itemsize, whatever its shards."""
        return math.prod(self.shape) * self.itemsize


def deploy_tensor(
    name: str,
    shape: Sequence[int],
    dtype: str,
    placement: Iterable[ShardSpec],
    allocators: Allocators,
    mem_kind: str = "hbm",
) -> TensorHandle:
    """Allocate each shard of a placement as given, without holding it to the shape.

    `allocators` is keyed by (sip, cube, pe). Raises `AllocationError` if a shard does not fit; after any
    failure, nothing of this tensor is allocated.
    """
    serial = next(_serials)
    taken: list[tuple[Pool, TensorShard]] = []
    try:
        itemsize, dimensions = dtype_itemsize(dtype), checks.dimensions(shape)
        for spec in checks.items(placement, "placement", ShardSpec):
            pool = _pool(allocators, spec, mem_kind)
            pa = pool.alloc(spec.nbytes, serial)
            taken.append(
                (pool, TensorShard(spec.sip, spec.cube, spec.pe, pa, spec.nbytes, spec.offset_bytes))
            )
        shards = tuple(shard for _, shard in taken)
        return TensorHandle(name, dimensions, dtype, itemsize, shards, mem_kind, serial)
    except BaseException as error:
        for pool, shard in reversed(taken):
            pool.free(shard.pa, shard.nbytes)
        if isinstance(error, InputError):
            error.args = (f'Tensor "{name}": {error}',)
        raise


def free_tensor(handle: TensorHandle, allocators: Allocators) -> None:
    """Free every shard of a tensor.

    Raises `AllocationError`, and frees nothing, if a shard is already free or was not allocated here.
    """
    if not isinstance(handle, TensorHandle):
        raise InputError(f"The handle is a {type(handle).__name__}. Give what deploy_tensor returned.")
    blocks: dict[tuple[Pool, int], int] = {}
    try:
        for shard in handle.shards:
            pool = _pool(allocators, shard, handle.mem_kind)
            pool.check_live(shard.pa, shard.nbytes, handle._serial)
            if (pool, shard.pa) in blocks:
                raise AllocationError(f"Two shards have the address {shard.pa:#x}.")
            blocks[pool, shard.pa] = shard.nbytes
    except InputError as error:
        error.args = (f'Tensor "{handle.name}": {error}',)
        raise
    for (pool, pa), nbytes in blocks.items():
        pool.free(pa, nbytes)


def _pool(allocators: Allocators, shard: ShardSpec | TensorShard, mem_kind: str) -> Pool:
    key = (shard.sip, shard.cube, shard.pe)
    allocator = allocators.get(key) if isinstance(allocators, Mapping) else None
    if not isinstance(allocator, PEMemAllocator):
        raise InputError(
            f"There is no allocator for {key}. Give a dict keyed by (sip, cube, pe); see make_allocators."
        )
    if (allocator.sip_id, allocator.cube_id, allocator.pe_id) != key:
        raise InputError(f"The allocator under {key} is another PE's: {allocator!r}.")
    return allocator.memory(mem_kind)
