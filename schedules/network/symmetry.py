"""Symmetries: permutations of a machine's ranks that leave both its network and some work unchanged.

The ranks that a symmetry maps to one another form an orbit. They all take the same time, so only the first
of each orbit is compiled. The permutations tried are cyclic shifts along an axis of the network, and flips
of one bit of the position along an axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints
from schedules.network.network import Network
from schedules.network.switched import Switch


class Shift(NamedTuple):
    """A cyclic shift by `period` of the coordinate `rank // stride % size`.

    The coordinate is the position along the network's axis `axis`, or if `is_bit` one bit of that position.
    Under the outermost switch it may cover only the first `size` members, where the others are idle.
    """

    size: int
    stride: int
    period: int
    axis: int
    is_bit: bool = False

    @property
    def order(self) -> int:
        return self.size // self.period

    def moved(self, ranks: Ints, by: Ints | int) -> Ints:
        position = ranks // self.stride % self.size
        return ranks + ((position + by) % self.size - position) * self.stride

    def offset(self, ranks: Ints) -> Ints:
        """How far along the coordinate each rank is from the first of its orbit."""
        position = ranks // self.stride % self.size
        return position - position % self.period if self.period > 1 else position

    def is_outermost(self, network: Network) -> bool:
        return self.axis == len(network.axes) - 1 and not self.is_bit


@dataclass(frozen=True)
class Symmetry:
    """The group that some shifts generate, innermost first. With none, each rank is an orbit of its own."""

    network: Network
    generators: tuple[Shift, ...] = ()

    @property
    def order(self) -> int:
        """The ranks in each orbit."""
        return math.prod(shift.order for shift in self.generators)

    @cached_property
    def ranks(self) -> Ints | None:
        """The first rank of each orbit, ascending; None if those are all the ranks."""
        if not self.generators:
            return None
        ranks, span = np.zeros(1, np.int64), 1  # The first ranks of the orbits among ranks 0 to `span` - 1.
        for shift in self.generators:
            ranks = (np.arange(0, shift.period * shift.stride, span)[:, None] + ranks).ravel()
            span = shift.stride * shift.size
        if self.generators[-1].is_outermost(self.network):
            return ranks  # Any ranks past `span` are idle.
        return (np.arange(0, self.network.n_ranks, span)[:, None] + ranks).ravel()

    def first(self, ranks: Ints) -> Ints:
        """The first rank of each rank's orbit."""
        for shift in self.generators:
            ranks = ranks - shift.offset(ranks) * shift.stride
        return ranks

    def seen_from(self, origins: Ints, ranks: Ints) -> Ints:
        """Where `ranks[i]` goes under the permutation that takes `origins[i]` to the first of its orbit."""
        for shift in self.generators:
            ranks = shift.moved(ranks, -shift.offset(origins))
        return ranks

    def within(self, span: int) -> int:
        """How many ranks of an orbit are in one run of `span` ranks, such as those that share a memory."""
        return math.prod(shift.order for shift in self.generators if shift.stride < span)

    def links(self, links: Ints) -> tuple[Ints, Floats]:
        """A key for each link's orbit, and how many messages of one orbit a crossing of the link stands for.

        That is more than one where a shift keeps the link in place, as it does a leaf's pooled uplink.
        """
        weights = np.ones(len(links))
        if not self.generators:
            return links, weights
        network = self.network
        rank, port, pooled = network.anchors(links)
        flipped_levels = [network.level_of_axis(shift.axis) for shift in self.generators if shift.is_bit]
        if flipped_levels:
            is_flipped = np.isin(network.classify(links).level, flipped_levels)
            port[is_flipped] = network.anchors(links[is_flipped], swapping=True).port
        for shift in self.generators:
            is_pooled_over_axis = (pooled >> shift.axis) & 1 == 1
            weights[is_pooled_over_axis] *= shift.order
        return port * network.n_ranks + self.first(rank), weights


def find_symmetry(
    network: Network,
    is_invariant_under: Callable[[Ints], bool],
    reach: int | None = None,
    crosses: Callable[[Ints], bool] = lambda _: True,
) -> Symmetry:
    """For each level, the smallest shifts that keep the work, or else bit flips if their orbits are larger.

    `is_invariant_under(move)` says whether taking each rank r to `move[r]` leaves the work unchanged. The
    ranks from `reach` on have no work. `crosses` is as `CompactSchedule.crosses`.
    """
    ranks = np.arange(network.n_ranks)

    def holds(shift: Shift) -> bool:
        n_moved = shift.size * shift.stride if shift.is_outermost(network) else len(ranks)
        grid = ranks[:n_moved].reshape(-1, shift.size, shift.stride)
        moved = np.roll(grid, -shift.period, axis=1).ravel()
        return is_invariant_under(np.concatenate((moved, ranks[n_moved:])))

    shifts_by_level: list[list[Shift]] = [[] for _ in network.topologies]
    flips_by_level: list[list[Shift]] = [[] for _ in network.topologies]  # Not yet tested.
    stride = 1
    for axis, size in enumerate(network.axes):
        level, n_busy = network.level_of_axis(axis), size
        if reach and axis == len(network.axes) - 1 and isinstance(network.topologies[-1], Switch):
            n_busy = -(-reach // stride)  # A switch treats all its ports alike, so any few may rotate.
        can_shift = network.shifts[axis] or (
            network.shifts_if_not_crossed[axis] and not crosses(ranks // stride % size)
        )
        if can_shift and n_busy > 1:
            shift = _smallest_shift(Shift(n_busy, stride, period=n_busy, axis=axis), holds)
            if shift.order > 1:
                shifts_by_level[level].append(shift)
        if network.swaps[axis]:
            bits = range(size.bit_length() - 1)
            flips_by_level[level] += [Shift(2, stride << bit, 1, axis, is_bit=True) for bit in bits]
        stride *= size

    generators: list[Shift] = []
    for shifts, flips in zip(shifts_by_level, flips_by_level, strict=True):
        order = math.prod(shift.order for shift in shifts)
        if 2 ** len(flips) > order:  # Test the flips only if they could do better.
            flips = list(filter(holds, flips))
        generators += flips if 2 ** len(flips) > order else shifts
    return Symmetry(network, tuple(generators))


def _smallest_shift(identity: Shift, holds: Callable[[Shift], bool]) -> Shift:
    """The periods that hold are the multiples of one. Divide by each prime factor for as long as it holds."""
    if holds(identity._replace(period=1)):
        return identity._replace(period=1)
    shift = identity
    for prime in _prime_factors(identity.size):
        while shift.period % prime == 0 and shift.period > prime:
            smaller = shift._replace(period=shift.period // prime)
            if not holds(smaller):
                break
            shift = smaller
    return shift


def _prime_factors(n: int) -> list[int]:
    """Each once, ascending."""
    primes, divisor = [], 2
    while divisor * divisor <= n:
        if n % divisor == 0:
            primes.append(divisor)
            while n % divisor == 0:
                n //= divisor
        divisor += 1
    return [*primes, n] if n > 1 else primes
