"""Regular networks whose links join members to one another."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from schedules.arrays import Ints, count_up
from schedules.errors import InputError
from schedules.network.grids import Layout
from schedules.network.topology import EVERY, Anchors, Hops, Topology


class Torus(Topology):
    """A member has a link up and a link down along each axis. Routes are dimension-ordered.

    A link's number is `(member * n_axes + axis) * 2`, plus 1 if it leads down.
    """

    forwards = True

    @property
    def layout(self) -> Layout:
        return Layout(self.axes, (self.wraps,) * len(self.axes))

    def _shifts(self, axis: int) -> bool:
        return self.wraps

    def _swaps(self, axis: int) -> bool:
        return False

    def anchors(self, links: Ints, swapping: bool = False) -> Anchors:
        return Anchors(*np.divmod(links, 2 * len(self.axes)), np.zeros_like(links))

    @property
    def n_numbers(self) -> int:
        return 2 * len(self.axes) * self.size

    @property
    def n_links(self) -> int:
        return sum(self.size // n * (n if self.wraps and n > 2 else n - 1) for n in self.axes)

    def links(self) -> Ints:
        links = np.arange(self.n_numbers)
        _, n, position, step = self._geometry(links)
        if self.wraps:
            return links[n > np.where(step < 0, 2, 1)]  # An axis of 2 has only links up, and one of 1 none.
        return links[(position + step >= 0) & (position + step < n)]

    def ends(self, links: Ints) -> tuple[Ints, Ints]:
        member = links // (2 * len(self.axes))
        stride, n, position, step = self._geometry(links)
        return member, member + ((position + step) % n - position) * stride

    def reverse(self, links: Ints) -> Ints:
        n, port = self._geometry(links)[1], links % (2 * len(self.axes))
        has_links_down = (n > 2) | (not self.wraps)
        return self.ends(links)[1] * 2 * len(self.axes) + (port ^ has_links_down)

    def lengths(self, src: Ints, dst: Ints) -> Ints:
        return sum(np.abs(distance) for *_, distance in self._moves(src, dst))  # type: ignore[return-value]

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        done = np.zeros(len(src), np.int64)  # Hops along the axes before.
        for axis, (stride, start, distance) in enumerate(self._moves(src, dst)):
            origin = src - src % (stride * self.axes[axis]) + dst % stride  # The axes before are done.
            route, k = count_up(np.abs(distance))
            down = distance[route] < 0
            member = origin[route] + (start[route] + np.where(down, -k, k)) % self.axes[axis] * stride
            yield Hops(route, done[route] + k, (member * len(self.axes) + axis) * 2 + down)
            done += np.abs(distance)

    def between(self, a: int, b: int) -> tuple[int, int]:
        src, dst = np.array([a, b]), np.array([b, a])
        if self.lengths(src, dst)[0] != 1:
            raise InputError(f"no link joins {a} and {b}: they are not neighbours.")
        there, back = np.concatenate([hops.link for hops in self.hops(src, dst)]).tolist()
        return there, back

    def _moves(self, src: Ints, dst: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """For each axis: its stride, where routes start on it, and how far up it they go."""
        stride = 1
        for n in self.axes:
            start = src // stride % n
            distance = dst // stride % n - start
            if self.wraps:  # The shorter way round, and up at a tie.
                distance = (distance + (n - 1) // 2) % n - (n - 1) // 2
            yield stride, start, distance
            stride *= n

    def _geometry(self, links: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """The stride and the size of each link's axis, its start's position on it, and its step."""
        member, axis = np.divmod(links // 2, len(self.axes))
        stride, n = np.cumprod((1, *self.axes))[axis], np.array(self.axes)[axis]
        return stride, n, member // stride % n, 1 - 2 * (links % 2)


class Mesh(Torus):
    wraps = False


class Ring(Torus):
    @property
    def axes(self) -> tuple[int, ...]:
        return (self.size,)


class Line(Ring):
    wraps = False


class Full(Topology):
    """The link from `a` to `b` has the number `a * size + b`."""

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.size,)

    def anchors(self, links: Ints, swapping: bool = False) -> Anchors:
        a, b = self.ends(links)
        return Anchors(a, a ^ b if swapping else (b - a) % self.size, np.zeros_like(links))

    @property
    def n_numbers(self) -> int:
        return self.size**2

    @property
    def n_links(self) -> int:
        return self.size * (self.size - 1) // 2

    def links(self) -> Ints:
        return np.flatnonzero(~np.eye(self.size, dtype=bool))

    def ends(self, links: Ints) -> tuple[Ints, Ints]:
        return np.divmod(links, self.size)

    def lengths(self, src: Ints, dst: Ints) -> Ints:
        return np.ones(len(src), np.int64)

    def hops(self, src: Ints, dst: Ints) -> Iterator[Hops]:
        yield Hops(EVERY, 0, src * self.size + dst)

    def between(self, a: int, b: int) -> tuple[int, int]:
        return a * self.size + b, b * self.size + a
