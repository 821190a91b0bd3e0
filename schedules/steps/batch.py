"""The steps that one call writes for many ranks, and the moves of the ranks that leave them the same."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from schedules.arrays import Ints
from schedules.steps.schedule import Kind

_KIND, _RANK, LANE, _PEER, CHANNEL = range(5)  # Places among `STEP_COLUMNS`.


class Turns:
    """The ranks in order, from any of them and going round. These are views of one array."""

    def __init__(self, n: int) -> None:
        self._n, self._twice = n, np.arange(2 * n) % n
        self._twice.flags.writeable = False

    def by(self, distance: int) -> Ints:
        return self._twice[distance % self._n :][: self._n]

    def of(self, ranks: Any) -> int | None:
        """The distance of an array that `by` gave, and None for anything else."""
        is_ours = getattr(ranks, "base", None) is self._twice and ranks.shape == (self._n,)
        return int(ranks[0]) if is_ours and ranks.strides == self._twice.strides else None

    def interned(self, ranks: Ints) -> Ints:
        """The turn that equals an array, if there is one, and else the array."""
        n = self._n
        if len(ranks) == n and 0 <= ranks[0] < n and (ranks[0] - ranks[-1]) % n == 1 % n:
            turn = self.by(int(ranks[0]))
            return turn if (ranks == turn).all() else ranks
        return ranks


class Batch(NamedTuple):
    """Each of `columns` is an array or one value for all. The turns are those of its ranks and its peers."""

    first_row: int
    columns: tuple[Any, ...]
    turn: int | None
    peers_turn: int | None

    @property
    def rank(self) -> Ints:
        return self.columns[_RANK]

    @property
    def n_sends(self) -> int:
        return int(np.count_nonzero(np.broadcast_to(self.columns[_KIND] == Kind.SEND, len(self.rank))))

    @property
    def is_uniform(self) -> bool:
        """Whether every rank has the same step, with any peer at the same distance."""
        n_arrays = sum(isinstance(column, np.ndarray) for column in self.columns)
        if self.turn is None or isinstance(kind := self.columns[_KIND], np.ndarray):
            return False
        return n_arrays == 1 if kind > Kind.RECEIVE else n_arrays == 2 and self.peers_turn is not None

    def is_like(self, other: Batch) -> bool:
        """Whether the same moves keep both. One value for all ranks matters only as a kind or a peer."""
        return all(
            a is b or np.array_equal(a, b) or not (k in (_KIND, _PEER) or np.ndim(a) or np.ndim(b))
            for k, (a, b) in enumerate(zip(self.columns, other.columns, strict=True))
        )

    @property
    def likeness(self) -> Hashable:
        """Equal for batches that are alike, and quick to find."""
        peer, step = self.columns[_PEER], 1 + len(self.rank) // 16
        return len(self.rank), self.rank[::step].tobytes(), peer[::step].tobytes() if np.ndim(peer) else peer

    def most(self, column: int) -> int:
        values = self.columns[column]
        return int(values.max(initial=0)) if isinstance(values, np.ndarray) else values

    def places_of(self, ranks: Ints | None, is_among: np.ndarray | None) -> Ints | None:
        """The places, ascending, of the steps of some ranks, which come listed and as a mask. None is all."""
        if ranks is None or is_among is None:
            return None
        if self.turn is None:
            return np.flatnonzero(is_among[self.rank])
        return np.sort((ranks - self.turn) % len(self.rank)) if self.turn else ranks

    def write(self, columns: Iterable[Ints], first: int, places: Ints | None) -> int:
        end = first + len(self.rank if places is None else places)
        for column, value in zip(columns, self.columns, strict=True):
            column[first:end] = (
                value[places] if places is not None and isinstance(value, np.ndarray) else value
            )
        return end

    def images(self, move: Ints) -> Ints:
        """For each step, the place of the same step of its moved rank. Empty if the counts differ."""
        if self.turn is not None:
            return (move[self.rank] - self.turn) % len(move) if self.turn else move
        places, steps = np.full(len(move), -1), np.arange(len(self.rank))
        places[self.rank] = steps
        if (places[self.rank] == steps).all():  # No rank has two steps.
            images = places[move[self.rank]]
            return images if images.min(initial=0) >= 0 else images[:0]
        own, moved = (np.argsort(ranks, kind="stable") for ranks in (self.rank, move[self.rank]))
        if (self.rank[own] != move[self.rank[moved]]).any():
            return own[:0]
        images = np.empty(len(own), np.int64)
        images[moved] = own
        return images

    def is_invariant_under(self, move: Ints) -> bool:
        images = self.images(move)
        if len(images) < len(self.rank):
            return False
        for k, column in enumerate(self.columns):
            if (
                k not in (_RANK, _PEER)
                and isinstance(column, np.ndarray)
                and (column[images] != column).any()
            ):
                return False
        kind, peer = self.columns[_KIND], np.broadcast_to(self.columns[_PEER], len(images))
        found, streams = peer[images], peer < 0
        if not isinstance(kind, np.ndarray) and kind <= Kind.RECEIVE and not streams.any():
            return bool((found == move[peer]).all())
        is_message = (kind <= Kind.RECEIVE) & ~streams
        if (np.where(is_message, move[peer * is_message], peer) != found)[~streams].any():
            return False
        # The members of an in-network step must all move to the members of one.
        pairs = np.unique(peer[streams].astype(np.int64) << 32 | -found[streams])
        return bool((found[streams] < 0).all()) and len(pairs) == len(np.unique(peer[streams]))
