"""Placement policies: which PE holds which rows and columns of a tensor.

`splitting` gives the rules for uneven shapes, offsets, and tensors that are not matrices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from costmodel.placement import checks
from costmodel.placement.splitting import POLICIES, TILED, Split, split_tensor, tile_sizes
from schedules.errors import InputError


@dataclass(frozen=True)
class LocalShard:
    """The rows and columns that one PE of a cube holds, and their offset among the packed shards."""

    local_pe: int
    offset_bytes: int
    nbytes: int
    rows: range
    cols: range


@dataclass(frozen=True)
class ShardSpec:
    """A shard and the PE of the machine that is to hold it. One written by hand needs no `rows` or `cols`."""

    sip: int
    cube: int
    pe: int
    offset_bytes: int
    nbytes: int
    rows: range | None = None
    cols: range | None = None

    def __post_init__(self) -> None:
        checks.settle_whole(self, "sip", "cube", "pe", "offset_bytes", "nbytes")
        for name, span in (("rows", self.rows), ("cols", self.cols)):
            if span is not None and not isinstance(span, range):
                raise InputError(f"ShardSpec.{name} is {span!r}. Write range(start, stop).")


@dataclass(frozen=True)
class DPPolicy:
    """A policy among a SIP's cubes and one among a cube's PEs. A tiled one needs `tile_m` and `tile_k`."""

    cube: str = "replicate"
    pe: str = "replicate"
    tile_m: int | None = None
    tile_k: int | None = None

    def __post_init__(self) -> None:
        cube = checks.choice(self.cube, "DPPolicy.cube", POLICIES)
        pe = checks.choice(self.pe, "DPPolicy.pe", POLICIES)
        checks.settle(self, cube=cube, pe=pe, **tile_sizes([cube, pe], self.tile_m, self.tile_k))


def column_wise(shape: Sequence[int], itemsize: int, num_pe: int) -> list[LocalShard]:
    """Split the columns (the last axis) among the PEs, as evenly as they go."""
    return _in_one_cube("column_wise", shape, itemsize, num_pe)


def row_wise(shape: Sequence[int], itemsize: int, num_pe: int) -> list[LocalShard]:
    """Split the rows among the PEs, as evenly as they go."""
    return _in_one_cube("row_wise", shape, itemsize, num_pe)


def replicate(shape: Sequence[int], itemsize: int, num_pe: int) -> list[LocalShard]:
    """Give each PE the whole tensor, at offset 0."""
    return _in_one_cube("replicate", shape, itemsize, num_pe)


def tiled_column_major(
    shape: Sequence[int], itemsize: int, num_pe: int, tile_m: int, tile_k: int
) -> list[LocalShard]:
    """Deal tiles of `tile_m` rows by `tile_k` columns round-robin, stepping along the second axis first."""
    return _in_one_cube("tiled_column_major", shape, itemsize, num_pe, tile_m, tile_k)


def tiled_row_major(
    shape: Sequence[int], itemsize: int, num_pe: int, tile_m: int, tile_k: int
) -> list[LocalShard]:
    """Deal tiles of `tile_m` rows by `tile_k` columns round-robin, stepping along the first axis first."""
    return _in_one_cube("tiled_row_major", shape, itemsize, num_pe, tile_m, tile_k)


def resolve_dp_policy(
    policy: DPPolicy,
    shape: Sequence[int],
    itemsize: int,
    num_pe: int,
    num_cubes: int = 1,
    target_sip: int = 0,
) -> list[ShardSpec]:
    """Split a tensor among `num_cubes` cubes of one SIP, then each cube's part among its `num_pe` PEs."""
    if not isinstance(policy, DPPolicy):
        raise InputError(f'The policy is {policy!r}. Write, for example, DPPolicy(pe="column_wise").')
    sip = checks.whole(target_sip, "target_sip")
    levels = (
        (policy.cube, checks.whole(num_cubes, "num_cubes", 1)),
        (policy.pe, checks.whole(num_pe, "num_pe", 1)),
    )
    splits = [
        Split(name, count, policy.tile_m, policy.tile_k) if name in TILED else Split(name, count)
        for name, count in levels
    ]
    return [
        ShardSpec(sip, cube, pe, offset, nbytes, rows, cols)
        for (cube, pe), offset, nbytes, rows, cols in split_tensor(shape, itemsize, splits)
    ]


def _in_one_cube(
    policy: str, shape: Sequence[int], itemsize: int, num_pe: int, *tile: int
) -> list[LocalShard]:
    split = Split(policy, checks.whole(num_pe, "num_pe", 1), *tile)
    return [
        LocalShard(pe, offset, nbytes, rows, cols)
        for (pe,), offset, nbytes, rows, cols in split_tensor(shape, itemsize, [split])
    ]
