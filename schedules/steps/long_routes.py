"""Refusing routes that cross too many links as the steps are written, before all of them take memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from schedules.arrays import Ints
from schedules.limits import MAX_HOPS
from schedules.network.network import Network, check_hops
from schedules.network.symmetry import find_symmetry

_SAMPLE = 1024  # Messages of one call whose routes are measured first. A smaller call is not looked at.
_placed: ContextVar[_Routes | None] = ContextVar("routes", default=None)


@contextmanager
def routes_on(network: Network, members: Ints) -> Iterator[None]:
    """The steps written meanwhile are for these groups: a row of machine ranks for each."""
    token = _placed.set(_Routes(network, members))
    try:
        yield
    finally:
        _placed.reset(token)


def check_routes(src: Ints, dst: Ints) -> None:
    """Raise `TooLarge` if the messages of one call alone are past `MAX_HOPS`, however they are folded."""
    if (routes := _placed.get()) and len(src) >= _SAMPLE:
        routes.check(src, dst)


class _Routes:
    def __init__(self, network: Network, members: Ints) -> None:
        self._network, self._members = network, members
        self._most, self._longest = MAX_HOPS, sum(network.axes)

    def check(self, src: Ints, dst: Ints) -> None:
        network, members = self._network, self._members
        if (count := len(src) * len(members)) * self._longest <= self._most:
            return
        some = np.s_[:: len(src) // _SAMPLE | 1]
        if count * network.route_lengths(members[0, src[some]], members[0, dst[some]]).mean() <= self._most:
            return
        src, dst, peer = members[:, src].ravel(), members[:, dst].ravel(), np.full(network.n_ranks, -1)
        peer[src] = dst
        if (peer[src] == dst).all() and np.count_nonzero(peer >= 0) == count:  # No rank sends twice.
            order = find_symmetry(network, lambda move: bool((peer[move[src]] == move[dst]).all())).order
            check_hops(int(network.route_lengths(src, dst).sum()) // order, at_least=True)
            self._most = MAX_HOPS * order
