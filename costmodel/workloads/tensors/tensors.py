"""A study's tensors: reading them, and counting the bytes that ranks and memories hold."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import mul
from typing import Any

import numpy as np

from costmodel.inputs.dtypes import dtype_itemsize, dtype_name
from costmodel.inputs.fields import Fields, one_or_more, read_choice, read_name
from costmodel.inputs.units import read_shape
from costmodel.machines import Machine
from costmodel.placement.splitting import POLICIES, TILED, Split
from costmodel.workloads.tensors.algebra import Count, count, total
from costmodel.workloads.tensors.grid import Direction, Grid
from costmodel.workloads.tensors.regions import Geometry, Region
from costmodel.workloads.tensors.values import Values
from schedules.arrays import Ints
from schedules.errors import InputError, located

TENSOR_KEYS = ("shape", "dtype", "memory", "placement", "tile", "copies")
MAX_TILED_HOLDERS = 1024
_MAX_AXES = 16
SLICED = "hbm"  # As in the allocator, each rank that shares this memory has a slice of its own.
_ONE = count(1)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Sharded by `splits[k]` along `directions[k]`, outermost first, and replicated along the others."""

    name: str
    shape: tuple[Count, ...]
    dtype: str
    memory: str | None
    directions: tuple[Direction, ...] = ()
    splits: tuple[Split, ...] = ()
    tile: tuple[int, ...] = ()
    copies: Count = _ONE  # Those that memory holds, as one for each layer. A step uses one of them.

    @cached_property
    def matrix(self) -> tuple[Count, Count]:
        """Its rows and its columns."""
        return reduce(mul, self.shape[:-1], count(1)), self.shape[-1]

    @property
    def itemsize(self) -> int:
        return dtype_itemsize(self.dtype)

    @property
    def n_holders(self) -> int:
        """The ranks that share one copy of it."""
        return math.prod(split.count for split in self.splits)

    @property
    def is_tiled(self) -> bool:
        return any(split.policy in TILED for split in self.splits)

    @property
    def key(self) -> tuple[object, ...]:
        return self.name, tuple(d.name for d in self.directions), self.splits


def read_tensors(value: object, values: Values, grid: Grid) -> dict[str, Tensor]:
    fields = Fields(value, "tensors")
    return {key: fields.required(key, partial(_tensor, key, values, grid)) for key in fields.written}


def _tensor(name: str, values: Values, grid: Grid, value: object) -> Tensor:
    fields = Fields(value, f'tensor "{name}"', TENSOR_KEYS)
    design, machine = values.design, values.design.machine
    shape = fields.required("shape", lambda v: _sizes(v, f"{name}.shape"))
    with located(fields.place("shape")):
        if not 1 <= len(shape) <= _MAX_AXES:
            raise InputError(f"{name}.shape has {len(shape)} axes. Write from 1 to {_MAX_AXES}.")
        dimensions = tuple(values.dimension(size, f"{name}.shape[{k}]") for k, size in enumerate(shape))
    tensor = Tensor(
        name,
        dimensions,
        fields.optional("dtype", lambda v: dtype_name(values.word(v)), design.labels["dtype"]),
        fields.optional(
            "memory", lambda v: read_memory(values.word(v), name, machine), default_memory(machine)
        ),
        copies=fields.optional("copies", lambda v: values.dimension(v, f"{name}.copies"), _ONE),
    )
    return placed(tensor, fields, "placement", values, grid)


def default_memory(machine: Machine) -> str | None:
    return machine.home or (SLICED if SLICED in machine.memories else next(iter(machine.memories), None))


def placed(tensor: Tensor, fields: Fields, key: str, values: Values, grid: Grid) -> Tensor:
    """The tensor with the placement under `key`, and the `tile` beside it."""
    what = f"{tensor.name}.tile"
    tile = fields.optional("tile", lambda v: [values.whole(n, what) for n in _sizes(v, what)], tensor.tile)
    with located(fields.place("tile")):
        if len(tile) not in (0, 2):
            raise InputError(f"{what} needs two numbers, the rows and columns of a tile, such as [256, 128].")
    directions, splits, what = [], [], f"the placement of {tensor.name}"
    with located(fields.place(key)):
        for direction, written in _policies(fields.get(key), what, grid):
            policy = read_choice(read_name(values.word(written), what).replace("-", "_"), what, POLICIES)
            if policy in TILED and not tile:
                raise InputError(
                    f'{policy} needs "tile", the rows and columns of a tile, such as [256, 128].'
                )
            if policy == "row_wise" and len(tensor.shape) == 1:
                policy = "column_wise"
            if policy != "replicate" and direction.size > 1:
                directions.append(direction)
                splits.append(Split(policy, direction.size, *(tile if policy in TILED else ())))
        tiled = [k for k, split in enumerate(splits) if split.policy in TILED]
        if tiled and tiled[-1] - tiled[0] >= len(tiled):
            raise InputError(f"{what} splits by rows or columns between two tiled levels. Tile only one.")
        if math.prod(splits[k].count for k in tiled) > MAX_TILED_HOLDERS:
            raise InputError(f"{what} deals tiles to more than {MAX_TILED_HOLDERS:,} ranks, the limit.")
    return replace(tensor, directions=tuple(directions), splits=tuple(splits), tile=tuple(tile))


def _policies(value: Any, what: str, grid: Grid) -> list[tuple[Direction, Any]]:
    if not isinstance(value, Mapping):
        return [] if value is None else [(grid.directions[-1], value)]
    fields = Fields(value, what)
    return [(d, fields.get(d.name)) for d in grid.named(fields.written, f"a level or group in {what}")]


def _sizes(value: Any, what: str) -> list[Any]:
    if isinstance(value, str) and value.lstrip()[:1].isdigit():
        try:
            return list(read_shape(value, what))
        except InputError:
            pass  # It may be an expression.
    return one_or_more(value, what)


def read_memory(value: object, name: str, machine: Machine) -> str:
    if not machine.memories:
        raise InputError(f'{name}.memory is "{value}", but the machine has no memories.')
    return read_choice(value, f"{name}.memory", machine.memories)


class Holdings:
    """Counts elements and bytes for a program's tensors."""

    def __init__(self, grid: Grid, geometry: Geometry) -> None:
        self.grid, self.geometry = grid, geometry
        self._sizes: dict[object, Count] = {}

    def region(self, tensor: Tensor, holder: int) -> Region:
        position = np.unravel_index(holder, [split.count for split in tensor.splits])
        return self.geometry.region(*tensor.matrix, tensor.splits, [int(index) for index in position])

    def elements(self, tensor: Tensor, holder: int) -> Count:
        if (key := (tensor.matrix, tensor.splits, holder)) not in self._sizes:
            self._sizes[key] = self.geometry.algebra.named(self.geometry.size(self.region(tensor, holder)))
        return self._sizes[key]

    def largest(self, tensor: Tensor) -> Count:
        """The most elements that one rank has."""
        # Of the shares of rows or columns the first is the largest, but any holder may have the most tiles.
        sizes = [split.count for split in tensor.splits]
        choices = [range(split.count if split.policy in TILED else 1) for split in tensor.splits]
        holders = [int(np.ravel_multi_index(p, sizes)) if p else 0 for p in itertools.product(*choices)]
        return self.geometry.algebra.most(*(self.elements(tensor, holder) for holder in holders))

    def fullest(self, tensors: Sequence[Tensor], sharing: int, among: Ints | None = None) -> Count:
        """The most bytes in any run of `sharing` ranks of the machine, counting only `among` if given."""
        among = np.arange(len(self.grid.ranks)) if among is None else among
        among = among[np.argsort(self.grid.ranks[among])]
        counts = np.unique(self.grid.ranks[among] // sharing, return_counts=True)[1]
        holders = [self.grid.index(tensor.directions) for tensor in tensors]
        loads = []
        for size in np.unique(counts):
            copies = among[np.repeat(counts == size, counts)].reshape(-1, size)
            for copy in _could_be_fullest(tensors, copies):
                loads.append(
                    total(
                        self.elements(tensor, int(holder)) * (int(times) * tensor.itemsize) * tensor.copies
                        for tensor, index in zip(tensors, holders, strict=True)
                        for holder, times in zip(*np.unique(index[copy], return_counts=True), strict=True)
                    )
                )
        return self.geometry.algebra.most(*loads)

    def resident(self, tensors: Sequence[Tensor], machine: Machine) -> dict[str, Count]:
        """For each memory in use, the bytes that its fullest copy needs."""
        needs = {}
        for name, memory in machine.memories.items():
            if held := [tensor for tensor in tensors if tensor.memory == name]:
                sharing = machine.ranks_sharing(memory)
                needs[name] = (
                    self.fullest(held, 1) * sharing if name == SLICED else self.fullest(held, sharing)
                )
        return needs


def _could_be_fullest(tensors: Sequence[Tensor], copies: Ints) -> Ints:
    """Drop the memories that cannot be fullest: the same tiles as another, and no earlier (larger) shard."""
    tiles, shares = [copies[:, :1] * 0], [copies[:, :1] * 0]
    for tensor in tensors:
        for direction, split in zip(tensor.directions, tensor.splits, strict=True):
            (tiles if split.policy in TILED else shares).append(direction.positions[copies])
    _, first, alike = np.unique(np.hstack(tiles), axis=0, return_index=True, return_inverse=True)
    positions = np.hstack(shares)
    kept = np.array((positions < positions[first[alike.ravel()]]).any(axis=1))
    kept[first] = True
    distinct = np.unique(np.hstack(tiles + shares)[kept], axis=0, return_index=True)[1]
    return copies[kept][distinct]
