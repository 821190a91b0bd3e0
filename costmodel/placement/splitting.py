"""The arithmetic of dividing a tensor over any number of nested levels.

A tensor is seen as a matrix: its last axis gives the columns, and the axes before it together the rows.
A vector is one row, which `row_wise` splits as `column_wise` does, since it has no other axis.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from costmodel.placement import checks
from schedules.errors import InputError

TILED = ("tiled_column_major", "tiled_row_major")
POLICIES = ("replicate", "column_wise", "row_wise", *TILED)
MAX_SHARDS = 1 << 20


@dataclass(frozen=True)
class Split:
    """How one level divides what it is given among its `count` members. Tiles are `tile_m` x `tile_k`."""

    policy: str
    count: int
    tile_m: int | None = None
    tile_k: int | None = None

    def __post_init__(self) -> None:
        checks.settle(self, policy=checks.choice(self.policy, "The placement policy", POLICIES))
        checks.settle_whole(self, "count", least=1)
        checks.settle(self, **tile_sizes([self.policy], self.tile_m, self.tile_k))


class TensorPart(NamedTuple):
    """A block of a tensor. `position` is its holder's index in each level, outermost first."""

    position: tuple[int, ...]
    offset_bytes: int
    nbytes: int
    rows: range
    cols: range


def tile_sizes(policies: Sequence[str], tile_m: object, tile_k: object) -> dict[str, int]:
    """The checked tile sizes by name: both if a policy is tiled, and otherwise none."""
    if any(policy in TILED for policy in policies):
        if tile_m is None or tile_k is None:
            raise InputError("A tiled policy needs tile_m and tile_k, the rows and columns of a tile.")
        return {"tile_m": checks.whole(tile_m, "tile_m", 1), "tile_k": checks.whole(tile_k, "tile_k", 1)}
    if tile_m is not None or tile_k is not None:
        raise InputError(f"tile_m and tile_k apply only to {' and '.join(TILED)}.")
    return {}


def share(length: Any, count: Any, index: Any) -> tuple[Any, Any]:
    """Start and stop of share `index` of `length` items among `count`. Takes ints or NumPy arrays.

    Shares differ by at most one item, and the longer ones come first, so share 0 is always the largest.
    """
    base, remainder = length // count, length % count

    def start_of(k: Any) -> Any:
        # min(k, remainder), in a form that keeps Python's integers of any size.
        return k * base + (k + remainder - abs(k - remainder)) // 2

    return start_of(index), start_of(index + 1)


def split_tensor(shape: Sequence[int], itemsize: int, splits: Sequence[Split]) -> list[TensorPart]:
    """Divide a tensor by each split in turn, outermost level first.

    A member that would hold nothing (3 columns among 8) gets no part. Offsets are packed: the parts of a
    block follow one another from the block's own offset, and replicas have the same offset.
    Raises `InputError` if there would be more than `MAX_SHARDS` parts.
    """
    shape = checks.dimensions(shape)
    itemsize = checks.whole(itemsize, "itemsize", 1)
    height, width = math.prod(shape[:-1]), math.prod(shape[-1:])
    parts = [TensorPart((), 0, height * width * itemsize, range(height), range(width))]
    for split in checks.items(splits, "splits", Split):
        if len(shape) == 1 and split.policy == "row_wise":
            split = replace(split, policy="column_wise")
        count = sum(_block_count(part, split) for part in parts)
        if count > MAX_SHARDS:
            raise InputError(
                f"Placing shape {shape} as {split.policy} makes {count:,} shards, above the limit of "
                f"{MAX_SHARDS:,}. Use larger tiles or fewer holders."
            )
        parts = list(_divide(parts, split, itemsize))
    return parts


def _divide(parts: list[TensorPart], split: Split, itemsize: int) -> Iterator[TensorPart]:
    # A holder of several parts deals on from where it stopped, or its first members would get every tile.
    dealt: Counter[tuple[int, ...]] = Counter()
    for part in parts:
        offset = part.offset_bytes
        first = dealt[part.position] if split.policy in TILED else 0
        for turn, (rows, cols) in enumerate(_blocks(part, split), first):
            nbytes = _length(rows) * _length(cols) * itemsize
            yield TensorPart((*part.position, turn % split.count), offset, nbytes, rows, cols)
            if split.policy != "replicate":
                offset += nbytes
        if split.policy in TILED:
            dealt[part.position] += _block_count(part, split)


def _blocks(part: TensorPart, split: Split) -> Iterator[tuple[range, range]]:
    """The rows and columns of a part's blocks, in the order in which they are dealt."""
    if split.policy == "replicate":
        return ((part.rows, part.cols) for _ in range(split.count))
    if split.policy == "column_wise":
        return ((part.rows, cols) for cols in _shares(part.cols, split.count))
    if split.policy == "row_wise":
        return ((rows, part.cols) for rows in _shares(part.rows, split.count))
    down, across = _tile_starts(part, split)
    if split.policy == "tiled_column_major":
        return ((rows, cols) for rows in _tiles(down) for cols in _tiles(across))
    return ((rows, cols) for cols in _tiles(across) for rows in _tiles(down))


def _block_count(part: TensorPart, split: Split) -> int:
    if split.policy == "replicate":
        return split.count
    if split.policy in TILED:
        return math.prod(map(_length, _tile_starts(part, split)))
    return min(split.count, _length(part.cols if split.policy == "column_wise" else part.rows))


def _shares(span: range, count: int) -> Iterator[range]:
    length = _length(span)
    for index in range(min(count, length)):
        start, stop = share(length, count, index)
        yield span[start:stop]


def _tile_starts(part: TensorPart, split: Split) -> tuple[range, range]:
    rows, cols = part.rows, part.cols
    assert split.tile_m and split.tile_k
    return range(rows.start, rows.stop, split.tile_m), range(cols.start, cols.stop, split.tile_k)


def _tiles(starts: range) -> Iterator[range]:
    return (range(start, min(start + starts.step, starts.stop)) for start in starts)


def _length(span: range) -> int:
    # len() overflows on a range longer than a machine word.
    return -((span.start - span.stop) // span.step)
