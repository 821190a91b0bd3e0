"""The steps that one call writes for many ranks, and the test of whether a permutation leaves them the same.

A permutation of the ranks is an array `move`, which takes rank r to `move[r]`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from schedules.arrays import Flags, Ints
from schedules.steps.schedule import Kind

_KIND, _RANK, LANE, _PEER, CHANNEL = range(5)  # Indices among `STEP_COLUMNS`.
_NO_STEPS = np.zeros(0, np.int64)


class Rotations:
    """The arrays `(arange(n) + distance) % n`, as views of one array.

    A rotation takes no memory, and is recognised without reading it. So a round of a ring or of an all-to-all
    is written in the same time however many ranks there are.
    """

    def __init__(self, n: int) -> None:
        self._n, self._twice = n, np.arange(2 * n) % n
        self._twice.flags.writeable = False

    def by(self, distance: int) -> Ints:
        return self._twice[distance % self._n :][: self._n]

    def distance_of(self, ranks: Any) -> int | None:
        """The distance of an array that `by` gave, and None for anything else."""
        if not isinstance(ranks, np.ndarray) or ranks.base is not self._twice:
            return None
        is_whole = ranks.shape == (self._n,) and ranks.strides == self._twice.strides
        return int(ranks[0]) if is_whole else None

    def interned(self, ranks: Ints) -> Ints:
        """The rotation that equals an array, if there is one, and else the array."""
        n = self._n
        if len(ranks) == n and 0 <= ranks[0] < n and (ranks[0] - ranks[-1]) % n == 1 % n:
            rotation = self.by(int(ranks[0]))
            if (ranks == rotation).all():
                return rotation
        return ranks


class Batch(NamedTuple):
    """`columns` are those of `STEP_COLUMNS`, each an array with a value a step, or one value for all."""

    first_row: int  # In the flat schedule.
    columns: tuple[Any, ...]
    rank_rotation: int | None  # The distance, if its ranks are one of `Rotations`.
    peer_rotation: int | None  # The same for its peers, if its ranks are one.

    @property
    def rank(self) -> Ints:
        return self.columns[_RANK]

    @property
    def n_sends(self) -> int:
        return int(np.count_nonzero(np.broadcast_to(self.columns[_KIND] == Kind.SEND, len(self.rank))))

    @property
    def is_uniform(self) -> bool:
        """Whether every rank has the same step, with any peer at the same distance. Rotations keep it."""
        kind = self.columns[_KIND]
        if self.rank_rotation is None or isinstance(kind, np.ndarray):
            return False
        n_arrays = sum(isinstance(column, np.ndarray) for column in self.columns)
        if kind <= Kind.RECEIVE:
            return n_arrays == 2 and self.peer_rotation is not None  # Only the ranks and the peers.
        return n_arrays == 1

    def has_symmetries_of(self, other: Batch) -> bool:
        """True only if the same permutations leave both batches unchanged."""
        for index, (ours, theirs) in enumerate(zip(self.columns, other.columns, strict=True)):
            if ours is theirs:
                continue
            if isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray):
                if not np.array_equal(ours, theirs):
                    return False
            # A lane, channel, amount or phase that all the steps share bears on no permutation.
            elif index in (_KIND, _PEER) and ours != theirs:
                return False
        return True

    @property
    def identity(self) -> Hashable:
        """Equal for batches of the very same arrays, which have the same symmetries. It reads none."""
        kind, _, _, peer, *_ = self.columns
        arrays = [id(column) if isinstance(column, np.ndarray) else None for column in self.columns]
        if self.rank_rotation is not None:  # Each call makes a new view.
            arrays[_RANK] = ~self.rank_rotation
        return *arrays, None if arrays[_KIND] else kind, None if arrays[_PEER] else peer

    @property
    def fingerprint(self) -> Hashable:
        """A sample of the ranks and the peers, which is equal wherever `has_symmetries_of` holds."""
        peer, step = self.columns[_PEER], 1 + len(self.rank) // 16
        return len(self.rank), self.rank[::step].tobytes(), peer[::step].tobytes() if np.ndim(peer) else peer

    def crosses(self, position: Ints) -> bool:
        """Whether it sends from a rank to one that differs in `position`."""
        kind, rank, peer = np.broadcast_arrays(self.columns[_KIND], self.rank, self.columns[_PEER])
        sends = np.flatnonzero((kind == Kind.SEND) & (peer >= 0))
        return bool((position[rank[sends]] != position[peer[sends]]).any())

    def column_max(self, column: int) -> int:
        values = self.columns[column]
        return int(values.max(initial=0)) if isinstance(values, np.ndarray) else values

    def steps_of(self, ranks: Ints, is_wanted: Flags) -> Ints:
        """The indices, ascending, of the steps of some ranks, which are given both listed and as a mask."""
        if self.rank_rotation is None:
            return np.flatnonzero(is_wanted[self.rank])
        if self.rank_rotation == 0:
            return ranks
        return np.sort((ranks - self.rank_rotation) % len(self.rank))

    def count(self, steps: Ints | None) -> int:
        return len(self.rank if steps is None else steps)

    def write(self, columns: Iterable[Ints], first: int, steps: Ints | None) -> int:
        """Write some steps, or all for None, to `columns` from row `first` on. Returns the next free row."""
        end = first + self.count(steps)
        for column, value in zip(columns, self.columns, strict=True):
            column[first:end] = value[steps] if steps is not None and isinstance(value, np.ndarray) else value
        return end

    def images(self, move: Ints) -> Ints:
        """For the k-th step of each rank r, the index of the k-th step of rank `move[r]`.

        Empty if some r and `move[r]` have different numbers of steps.
        """
        if self.rank_rotation == 0:
            return move
        if self.rank_rotation is not None:
            return (move[self.rank] - self.rank_rotation) % len(move)
        step_of_rank, steps = np.full(len(move), -1), np.arange(len(self.rank))
        step_of_rank[self.rank] = steps
        if (step_of_rank[self.rank] == steps).all():  # No rank has two steps.
            images = step_of_rank[move[self.rank]]
            return images if images.min(initial=0) >= 0 else _NO_STEPS
        by_rank = np.argsort(self.rank, kind="stable")
        by_moved_rank = np.argsort(move[self.rank], kind="stable")
        if (self.rank[by_rank] != move[self.rank[by_moved_rank]]).any():
            return _NO_STEPS
        images = np.empty(len(steps), np.int64)
        images[by_moved_rank] = by_rank
        return images

    def is_invariant_under(self, move: Ints) -> bool:
        images = self.images(move)
        if len(images) < len(self.rank):
            return False
        for index, column in enumerate(self.columns):
            must_match = index not in (_RANK, _PEER) and isinstance(column, np.ndarray)
            if must_match and (column[images] != column).any():
                return False
        return self._peers_move_too(move, images)

    def _peers_move_too(self, move: Ints, images: Ints) -> bool:
        kind, peer = self.columns[_KIND], np.broadcast_to(self.columns[_PEER], len(images))
        image_peer, in_network = peer[images], peer < 0
        if not isinstance(kind, np.ndarray) and kind <= Kind.RECEIVE and not in_network.any():
            return bool((image_peer == move[peer]).all())
        # Only a message's peer is a rank. That of a load or a store is a memory, which must stay.
        is_message = (kind <= Kind.RECEIVE) & ~in_network
        expected = np.where(is_message, move[np.where(is_message, peer, 0)], peer)
        if (expected != image_peer)[~in_network].any():
            return False
        # The members of an in-network step must all move to the members of one.
        stream, image_stream = peer[in_network], image_peer[in_network]
        pairs = np.unique(stream.astype(np.int64) << 32 | -image_stream)
        return bool((image_stream < 0).all()) and len(pairs) == len(np.unique(stream))
