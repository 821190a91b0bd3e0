"""Cuts that follow the topology: members, subtrees, groups of routers, and straight cuts.

Finding them is linear in the ranks, so they serve machines of any size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from costmodel.programs.collective import Call
from costmodel.timing.bounds.cuts import Cut, narrowest
from costmodel.timing.bounds.links import UsableLinks
from costmodel.timing.bounds.needs import needs_of
from schedules.arrays import Floats, Ints
from schedules.network import Topology
from schedules.network.direct import Full, Torus
from schedules.network.switched import Dragonfly, Switched

_SLICING_WORK = 2**16  # Ranks times positions along an axis. Above this, only the bisection is tried.
_Wires = tuple[Ints, Ints, Ints]  # The links of one copy of a level, their starts and their ends.


class Division(NamedTuple):
    """A partition of the ranks. `widths[part, kind]` is the width of the links into a part, or out of it."""

    part_of: Ints
    widths: Floats
    noun: str
    names: tuple[str, ...] = ()  # Of the parts, if they are not the noun and a number.

    def name(self, part: int) -> str:
        return self.names[part] if self.names else f"{self.noun} {part}"


def divisions(links: UsableLinks) -> Iterator[Division]:
    wires = {level: _wires(links.network.topologies[level]) for level in links.levels}
    yield from _members(links, wires)
    for level in filter(links.must_cross, links.levels):
        topology = links.network.topologies[level]
        if isinstance(topology, Switched):
            yield from _subtrees(links, level, wires[level])
        elif isinstance(topology, Torus):
            yield from _slices(links, level, wires[level])


def cuts_of(call: Call, links: UsableLinks, division: Division) -> Iterator[Cut]:
    needs, widths = needs_of(call, division.part_of, len(division.widths)), division.widths
    need = np.maximum(needs.entering, needs.leaving)
    parts = np.flatnonzero(need)
    for part in parts[narrowest(widths[parts] / need[parts, None])].tolist():
        verb = "enter" if needs.entering[part] == need[part] else "leave"
        yield Cut(float(need[part]), widths[part], f"{verb} {division.name(part)}")
    if needs.on_average.any() and not links.reduces:
        mean = float(needs.on_average[parts].mean())
        yield Cut(mean, widths[parts].mean(axis=0), f"enter the average {division.noun}")


def _wires(topology: Topology) -> _Wires:
    """A full network may have too many links to list, so it has only those that the machine names."""
    if isinstance(topology, Full):
        local = np.unique([topology.between(link.a, link.b) for link in topology.named_links]).astype(int)
    else:
        local = topology.links()
    return local, *topology.ends(local)


def _members(links: UsableLinks, wires: Mapping[int, _Wires]) -> Iterator[Division]:
    """A member of a level is reached by that level's links, and those of outer levels on its rails."""
    network, ranks = links.network, np.arange(links.network.n_ranks)
    before = {k: _entering_members(links, k, wires[k]) for k in links.levels}
    for level in links.levels:
        stride = network.strides[level]
        first, widths = ranks[::stride], np.zeros((len(ranks) // stride, len(links.kinds)))
        for outer in (k for k in links.levels if k >= level):
            fabric = network.fabrics[outer]
            position = fabric.position(first)
            widths += before[outer][fabric.plane(first + stride - 1) + 1, position]
            widths -= before[outer][fabric.plane(first), position]
        yield Division(ranks // stride, widths.clip(min=0), "rank" if stride == 1 else network.names[level])


def _entering_members(links: UsableLinks, level: int, wires: _Wires) -> Floats:
    """By plane, member and kind: the width that enters the member on the usable planes before that one."""
    fabric, topology = links.network.fabrics[level], links.network.topologies[level]
    widths = np.zeros((fabric.planes + 1, topology.size, len(links.kinds)))
    local, _, end = wires
    local, member = local[end < topology.size], end[end < topology.size]
    if isinstance(topology, Full):
        unnamed = topology.size - 1 - np.bincount(member, minlength=topology.size)
        widths[1:, :, links.plain(level)] = unnamed * (fabric.rails / fabric.planes)
    plane = np.arange(fabric.planes).repeat(len(local))
    kind, width = links.classify(fabric.number(0 * plane, plane, np.tile(local, fabric.planes)))
    cell = ((plane + 1) * topology.size + np.tile(member, fabric.planes)) * len(links.kinds) + kind
    widths += np.bincount(cell, width, widths.size).reshape(widths.shape)
    widths[1:][~links.planes[level]] = 0
    return widths.cumsum(axis=0)


def _subtrees(links: UsableLinks, level: int, wires: _Wires) -> Iterator[Division]:
    """A switch is inside a part if all its links belong to that part's members."""
    topology, name = links.network.topologies[level], links.network.names[level]
    nouns = ("router", "group") if isinstance(topology, Dragonfly) else ("leaf", "pod")
    start, owner = wires[1], topology.anchors(wires[0]).member
    for tier, noun in zip(range(1, len(topology.axes)), nouns, strict=False):
        block = math.prod(topology.axes[:tier])
        if block < topology.size:
            part = np.zeros(topology.size + topology.n_switches, np.int64)
            part[start] = owner // block
            part[start[part[start] != owner // block]] = -1
            yield _across(links, level, part, wires, f"{name} {noun}")


def _slices(links: UsableLinks, level: int, wires: _Wires) -> Iterator[Division]:
    network, topology = links.network, links.network.topologies[level]
    members, name = np.arange(topology.size), network.names[level]
    for axis, n in enumerate(topology.axes):
        position = members // math.prod(topology.axes[:axis]) % n
        taken = position[network.position(links.ranks, level)]
        low, high = int(taken.min()), int(taken.max())
        is_quick = (high - low) * network.n_ranks <= _SLICING_WORK
        along = f"{name} axis {axis}" if len(topology.axes) > 1 else name
        for at in range(low + 1, high + 1) if is_quick else [(low + high + 1) // 2]:
            sides = (f"the ranks {side} position {at} of {along}" for side in ("before", "from"))
            division = _across(
                links, level, (position >= at).astype(np.int64), wires, f"side of a cut of {along}"
            )
            yield division._replace(names=tuple(sides))


def _across(links: UsableLinks, level: int, part: Ints, wires: _Wires, noun: str) -> Division:
    """All the copies of a level are divided alike. `part` has each member's and switch's part, or -1."""
    fabric, (local, start, end) = links.network.fabrics[level], wires
    local, planes = local[(part[end] != part[start]) & (part[end] >= 0)], np.flatnonzero(links.planes[level])
    plane = planes.repeat(len(local))
    crossing = np.unique(fabric.number(0 * plane, plane, np.tile(local, len(planes))))
    kind, width = links.classify(crossing)
    widths = np.zeros((part.max() + 1, len(links.kinds)))
    np.add.at(widths, (part[fabric.topology.ends(fabric.split(crossing)[2])[1]], kind), width)
    part_of = part[fabric.position(np.arange(links.network.n_ranks))]
    return Division(part_of, widths * links.copies[level].sum(), noun)
