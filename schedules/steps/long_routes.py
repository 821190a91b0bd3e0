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

_SAMPLE_SIZE = 1024  # Messages of one call whose routes are measured first. A smaller call is not looked at.
_current: ContextVar[_Routes | None] = ContextVar("routes", default=None)


@contextmanager
def routes_on(network: Network, members: Ints) -> Iterator[None]:
    """The steps written meanwhile are for these groups: a row of machine ranks for each."""
    token = _current.set(_Routes(network, members))
    try:
        yield
    finally:
        _current.reset(token)


def check_routes(src: Ints, dst: Ints) -> None:
    """Raise `TooLarge` if the messages of one call alone are past `MAX_HOPS`, even by symmetry."""
    if (routes := _current.get()) and len(src) >= _SAMPLE_SIZE:
        routes.check(src, dst)


class _Routes:
    def __init__(self, network: Network, members: Ints) -> None:
        self._network, self._members = network, members
        self._longest_route = sum(network.axes)
        self._allowed_hops = MAX_HOPS  # Times the order of the last symmetry seen.

    def check(self, src: Ints, dst: Ints) -> None:
        """Estimate the hops from the longest route, then from a sample. Count them only if both are over."""
        network, members = self._network, self._members
        n_messages = len(src) * len(members)
        if n_messages * self._longest_route <= self._allowed_hops:
            return
        sample = np.s_[:: len(src) // _SAMPLE_SIZE | 1]  # An odd step, since patterns repeat in powers of 2.
        mean_hops = network.route_lengths(members[0, src[sample]], members[0, dst[sample]]).mean()
        if n_messages * mean_hops <= self._allowed_hops:
            return
        src, dst = members[:, src].ravel(), members[:, dst].ravel()
        peer = np.full(network.n_ranks, -1)
        peer[src] = dst
        if np.count_nonzero(peer >= 0) == n_messages:  # No rank sends twice.
            order = find_symmetry(network, lambda move: bool((peer[move[src]] == move[dst]).all())).order
            check_hops(int(network.route_lengths(src, dst).sum()) // order, at_least=True)
            self._allowed_hops = MAX_HOPS * order
