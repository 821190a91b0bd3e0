"""Classes of ranks: the moves of a machine that leave some work the same, and what they fold together."""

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
    """Ranks `period` places apart along a direction, going round, are alike.

    The direction is the network's axis `axis`, or if `is_bit` one bit of the position along it. Under
    the outermost switch it may be only the first `size` places, where the others are idle.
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
        """How far each rank is from the first of its class."""
        position = ranks // self.stride % self.size
        return position - position % self.period if self.period > 1 else position


@dataclass(frozen=True)
class Symmetry:
    """Each class has `order` ranks, and its first stands for it. With no generators, each rank is a class."""

    network: Network
    generators: tuple[Shift, ...] = ()

    @property
    def order(self) -> int:
        return math.prod(shift.order for shift in self.generators)

    @cached_property
    def ranks(self) -> Ints | None:
        """The first rank of each class, ascending; None if those are all."""
        if not self.generators:
            return None
        ranks, covered = np.zeros(1, np.int64), 1
        for shift in self.generators:
            between = np.arange(shift.period * shift.stride // covered) * covered
            ranks, covered = (between[:, None] + ranks).ravel(), shift.stride * shift.size
        if shift.axis == len(self.network.axes) - 1 and not shift.is_bit:
            return ranks
        return (np.arange(0, self.network.n_ranks, covered)[:, None] + ranks).ravel()

    def first(self, ranks: Ints) -> Ints:
        """The first rank of each rank's class."""
        for shift in self.generators:
            ranks = ranks - shift.offset(ranks) * shift.stride
        return ranks

    def seen_from(self, origins: Ints, ranks: Ints) -> Ints:
        """Where each of `ranks` goes in the move that takes its origin to the first of its class."""
        for shift in self.generators:
            ranks = shift.moved(ranks, -shift.offset(origins))
        return ranks

    def within(self, span: int) -> int:
        """How many ranks of a class are in one run of `span` ranks, such as those that share a memory."""
        return math.prod(shift.order for shift in self.generators if shift.stride < span)

    def links(self, links: Ints) -> tuple[Ints, Floats]:
        """A key for each link's class, and how many messages of one class a crossing of it stands for."""
        weights = np.ones(len(links))
        if not self.generators:
            return links, weights
        network = self.network
        rank, port, pooled = network.anchors(links)
        if swapped := {_level_of(network, shift.axis) for shift in self.generators if shift.is_bit}:
            chosen = np.isin(network.classify(links).level, list(swapped))
            port[chosen] = network.anchors(links[chosen], swapping=True).port
        for shift in self.generators:
            weights[pooled >> shift.axis & 1 == 1] *= shift.order
        return port * network.n_ranks + self.first(rank), weights


def find_symmetry(
    network: Network, is_invariant_under: Callable[[Ints], bool], reach: int | None = None
) -> Symmetry:
    """Along each level, shifts by as few places as keep the work, or else flips of bits if they fold more.

    The ranks from `reach` on have no work.
    """
    ranks, stride = np.arange(network.n_ranks), 1
    by_level: dict[int, tuple[list[Shift], list[Shift]]] = {}

    def holds(shift: Shift) -> bool:
        is_outermost = shift.axis == len(network.axes) - 1 and not shift.is_bit
        moved, idle = np.split(ranks, [shift.size * shift.stride if is_outermost else len(ranks)])
        grid = moved.reshape(-1, shift.size, shift.stride)
        return is_invariant_under(np.concatenate((np.roll(grid, -shift.period, axis=1).ravel(), idle)))

    for axis, size in enumerate(network.axes):
        shifts, flips = by_level.setdefault(_level_of(network, axis), ([], []))
        used = size
        if reach and axis == len(network.axes) - 1 and isinstance(network.topologies[-1], Switch):
            used = -(-reach // stride)  # A switch treats all its ports alike, so any few may go round.
        shift = Shift(used, stride, used, axis)
        if network.shifts[axis] and used > 1:
            shift = _finest(shift, holds)
            shifts += [shift] * (shift.order > 1)
        if network.swaps[axis] and size > 1:
            flips += [Shift(2, stride << k, 1, axis, True) for k in range(size.bit_length() - 1)]
        stride *= size

    generators: list[Shift] = []
    for shifts, flips in by_level.values():
        if (order := math.prod(shift.order for shift in shifts)) < 2 ** len(flips):
            flips = list(filter(holds, flips))
        generators += flips if order < 2 ** len(flips) else shifts
    return Symmetry(network, tuple(generators))


def _finest(shift: Shift, holds: Callable[[Shift], bool]) -> Shift:
    """The shifts that hold are the multiples of one, which is found a prime factor at a time."""
    if holds(shift._replace(period=1)):
        return shift._replace(period=1)
    rest, prime = shift.size, 2
    while rest > 1:
        finer = True
        while rest % prime == 0:
            rest, trial = rest // prime, shift._replace(period=shift.period // prime)
            finer = finer and trial.period > 1 and holds(trial)
            shift = trial if finer else shift
        prime = prime + 1 if prime * prime <= rest else rest
    return shift


def _level_of(network: Network, axis: int) -> int:
    return int(np.searchsorted(np.cumsum([len(t.axes) for t in network.topologies]), axis, side="right"))
