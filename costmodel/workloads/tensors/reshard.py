"""Planning a reshard: which rank sends how many bytes to which."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from costmodel.programs.operations import Reshard, Work, launching
from costmodel.workloads.tensors.algebra import Count, total
from costmodel.workloads.tensors.quantities import Quantities
from costmodel.workloads.tensors.regions import axis_of
from costmodel.workloads.tensors.tensors import Holdings, Tensor
from schedules.arrays import Ints
from schedules.errors import InputError
from schedules.steps.schedule import Kind

ALGORITHMS = ("pairwise", "direct")
MAX_PAIRS = 2**22  # Of a rank and a shard that it might need part of.
MAX_COMPARISONS = 2**17  # Of one set of rows or columns with another.
MAX_MESSAGE_SIZES = 300
_ADVICE = (
    "Write the shape in plain numbers, or each split dimension as a multiple, such as 64 * ceil(m / 64)."
)
T = TypeVar("T", bound=Hashable)


def plan_reshard(
    title: str,
    old: Tensor,
    new: Tensor,
    algorithm: str,
    chunks: int,
    holdings: Holdings,
    quantities: Quantities,
) -> Reshard:
    """Each rank gets what it lacks, once, from the copy of `old` that it belongs to, which is the nearest."""
    grid = holdings.grid
    if len(grid.ranks) * old.n_holders > MAX_PAIRS:
        raise InputError(
            f"{title} has more than {MAX_PAIRS:,} pairs of ranks, the limit. Use an all_to_all or all_gather."
        )
    sizes, shared = _shared(old, new, holdings)
    sizes = [size * old.itemsize for size in sizes]
    needs = shared[:, grid.index(new.directions)].T  # For each rank, of each shard of `old`.
    receivers, shards = np.nonzero(np.array([bool(size) for size in sizes])[needs])
    senders = grid.table(old.directions)[grid.index(grid.others(old.directions))[receivers], shards]
    which, moves = needs[receivers, shards], senders != receivers

    used, indices = np.unique(which[moves], return_inverse=True)
    if len({sizes[k].factored()[1] for k in used}) > MAX_MESSAGE_SIZES:
        raise InputError(
            f"at dimensions that vary, {title} has more than {MAX_MESSAGE_SIZES} sizes of message, which is "
            f"the limit. {_ADVICE}"
        )
    amounts = quantities.flows([sizes[k] for k in used], f"{title} bytes", _nest(old, new))
    sends = Work(Kind.SEND, grid.ranks[senders[moves]], tuple(amounts), indices)
    rounds = np.zeros_like(shards)
    if algorithm == "pairwise":
        rounds = (shards - grid.index(old.directions)[receivers]) % old.n_holders

    # What stays on its rank is not touched, unless it goes to another memory.
    touched = moves | (old.memory != new.memory)
    accesses = [
        [_access(kind, memory, grid.ranks[ends[touched]], which[touched], sizes, quantities, title)]
        if memory and touched.any()
        else []
        for kind, memory, ends in ((Kind.LOAD, old.memory, senders), (Kind.STORE, new.memory, receivers))
    ]
    busy = grid.ranks[np.union1d(senders[touched], receivers[touched])]
    before = [launching(busy), *accesses[0]]
    return Reshard(title, before, sends, grid.ranks[receivers[moves]], rounds[moves], chunks, accesses[1])


def _shared(old: Tensor, new: Tensor, holdings: Holdings) -> tuple[list[Count], Ints]:
    """The distinct numbers of elements that holders of `old` and `new` share, and a table of which."""
    geometry = holdings.geometry
    ours, theirs = ([holdings.region(t, holder) for holder in range(t.n_holders)] for t in (old, new))
    if old.splits == new.splits:
        sizes, of_holder = _numbered([Count(), *map(geometry.size, ours)])
        return sizes, np.diag(of_holder[1:])
    if old.is_tiled or new.is_tiled:
        _check_comparisons(sum(map(len, ours)) * sum(map(len, theirs)))
        sizes, table = _numbered(geometry.algebra.named(geometry.common(a, b)) for a in ours for b in theirs)
        return sizes, table.reshape(len(ours), len(theirs))

    # Each holder has one block, so rows and columns can be compared apart, and far fewer times.
    lengths, tables = [], []
    for axis in (0, 1):
        (left, of_old), (right, of_new) = (_numbered(r[0][axis] for r in side) for side in (ours, theirs))
        _check_comparisons(len(left) * len(right))
        distinct, table = _numbered(geometry.in_both(a, b) for a in left for b in right)
        lengths.append(distinct)
        tables.append(table.reshape(len(left), len(right))[np.ix_(of_old, of_new)])
    width = len(lengths[1])
    pairs, table = np.unique(tables[0] * width + tables[1], return_inverse=True)
    _check_comparisons(len(pairs))
    sizes, indices = _numbered(
        lengths[0][pair // width] * lengths[1][pair % width] for pair in pairs.tolist()
    )
    return sizes, indices[table].reshape(len(ours), len(theirs))


def _nest(old: Tensor, new: Tensor) -> bool:
    """Whether along each axis one placement subdivides the other, so that messages are nearly equal."""
    if old.is_tiled or new.is_tiled:
        return False
    counts = [[[s.count for s in t.splits if axis_of(s) == axis] for t in (old, new)] for axis in (0, 1)]
    return all(a[: len(b)] == b[: len(a)] for a, b in counts)


def _access(
    kind: Kind,
    memory: str,
    ranks: Ints,
    which: Ints,
    sizes: Sequence[Count],
    quantities: Quantities,
    title: str,
) -> Work:
    """One access on each rank, for all of its messages."""
    messages: defaultdict[int, Counter[int]] = defaultdict(Counter)
    cells, times = np.unique(ranks * len(sizes) + which, return_counts=True)
    for cell, n in zip(cells.tolist(), times.tolist(), strict=True):
        messages[cell // len(sizes)][cell % len(sizes)] = n
    mixes, indices = _numbered(tuple(mix.items()) for mix in messages.values())
    sums = [total(sizes[k] * n for k, n in mix) for mix in mixes]
    amounts = quantities.flows(sums, f"{title} {kind.name.lower()} bytes")
    return Work(kind, np.array(list(messages)), tuple(amounts), indices, memory)


def _numbered(items: Iterable[T]) -> tuple[list[T], Ints]:
    indices: dict[T, int] = {}
    numbers = np.array([indices.setdefault(item, len(indices)) for item in items], np.int64)
    return list(indices), numbers


def _check_comparisons(comparisons: int) -> None:
    if comparisons > MAX_COMPARISONS:
        raise InputError(
            f"the reshard compares {comparisons:,} pairs of blocks, and the limit is {MAX_COMPARISONS:,}. "
            "Split over fewer ranks, or use an all_to_all."
        )
