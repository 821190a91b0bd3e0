"""What every topology provides: one copy of one level's network, with its one-way links numbered from 0."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from schedules.arrays import Floats, Ints
from schedules.network.grids import Layout

SWITCH = -1  # Stands for the switch at one end of a member's link.
EVERY = slice(None)  # As `Hops.route`: all the routes.


class NamedLink(NamedTuple):
    """A two-way link that the machine lists, on one rail or on all."""

    a: int
    b: int
    rail: int | None = None
    failed: bool = False


class Hops(NamedTuple):
    """Some of the links that routes cross: `link[i]` is hop number `hop[i]` of route `route[i]`."""

    route: Ints | slice
    hop: Ints | int
    link: Ints


class Anchors(NamedTuple):
    """Links named so that a symmetry can move them: by a member, and which of that member's links each is.

    A link is pooled over the innermost `pooled` axes, and belongs to the first member below it. A move along
    an axis takes it to the link of the same `port` at the moved member, unless it is pooled over that axis.
    """

    member: Ints
    port: Ints
    pooled: Ints


@dataclass(frozen=True)
class Topology(ABC):
    """`shape` holds the sizes of the axes. Where `named_links` name one link twice, the last counts.

    The members in `failed` are dead, and so are their links.
    """

    shape: tuple[int, ...]
    named_links: tuple[NamedLink, ...] = ()
    failed: tuple[int, ...] = field(default=(), kw_only=True)

    wraps = True  # Whether the last member along an axis is next to the first.
    forwards = False  # Whether routes pass through other members, even where nothing has failed.

    def __post_init__(self) -> None:
        object.__setattr__(self, "named_links", tuple(NamedLink(*link) for link in self.named_links))
        self.check()

    def check(self) -> None:  # noqa: B027
        """Raise `InputError` if this shape and these links make no such network."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> tuple[int, ...]:
        """The sizes of the axes that algorithms see."""
        return self.shape

    @property
    def layout(self) -> Layout | None:
        """The grid that its links make, if they make one."""
        return None

    @property
    def has_failures(self) -> bool:
        """Whether some route between live members may need a detour."""
        return any(link.failed for link in self.named_links) or (self.forwards and bool(self.failed))

    @property
    def n_tiers(self) -> int:
        """How many oversubscriptions it takes."""
        return 0

    @property
    def shifts(self) -> tuple[bool, ...]:
        """For each axis: whether moving all members round it maps routes onto routes, over equal links."""
        return tuple(n == 1 or (self._shifts(k) and not self.named_links) for k, n in enumerate(self.axes))

    @property
    def swaps(self) -> tuple[bool, ...]:
        """The same for an XOR of the coordinate, which needs a power of two."""
        return tuple(
            shifts and (n <= 2 or (n.bit_count() == 1 and self._swaps(k)))
            for k, (n, shifts) in enumerate(zip(self.axes, self.shifts, strict=True))
        )

    def _shifts(self, axis: int) -> bool:
        return True

    def _swaps(self, axis: int) -> bool:
        return True

    @abstractmethod
    def anchors(self, links: Ints, swapping: bool = False) -> Anchors:
        """Ports are numbered so that `shifts` keep them, or with `swapping` so that `swaps` do."""

    @property
    @abstractmethod
    def n_numbers(self) -> int:
        """How many link numbers it takes. Some may be unused, as at the edge of a mesh."""

    @property
    @abstractmethod
    def n_links(self) -> int:
        """How many two-way links there are. A pooled link is one."""

    @property
    def n_switches(self) -> int:
        """How many ends of links are not members. Switches that pool their links are one."""
        return 0

    def links(self) -> Ints:
        """The numbers that are links."""
        return np.arange(self.n_numbers)

    @abstractmethod
    def ends(self, links: Ints) -> tuple[Ints, Ints]:
        """Where each link starts and ends. Switches are numbered on from the members."""

    def reverse(self, links: Ints) -> Ints:
        """The other way of each link, on a topology that `forwards`."""
        raise NotImplementedError

    def name_of(self, end: int) -> str:
        return str(end)

    def describe(self, link: int) -> str:
        return " -> ".join(self.name_of(int(end[0])) for end in self.ends(np.array([link])))

    def pooling(self, links: Ints) -> tuple[Ints, Floats]:
        """Each link's tier, and how many links it pools before any oversubscription."""
        return np.zeros(len(links), np.int64), np.ones(len(links))

    @abstractmethod
    def lengths(self, src: Ints, dst: Ints) -> Ints:
        """How many links each route between two different members crosses."""

    @abstractmethod
    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        """The links of those routes, in any order of hops."""

    @abstractmethod
    def between(self, a: int, b: int) -> tuple[int, int]:
        """The two one-way links that join `a` and `b`. Raises `InputError` if none do."""
