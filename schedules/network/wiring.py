"""A machine as one graph of one-way links."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from schedules.arrays import Ints
from schedules.errors import TooLarge
from schedules.limits import MAX_LISTED_LINKS
from schedules.network.fabric import Fabric

FREE = -1  # In place of a link's number: a joint that takes no time and has no limit.


class Wiring(NamedTuple):
    """Edge `i` leads from node `start[i]` to node `end[i]`, over `link[i]`. Failed links are left out.

    The first nodes are the ranks. The others are switches, and the ports of rails that several ranks share.
    Such a port is two nodes, a way out and a way in, with `FREE` edges from its ranks, to them, and through.
    """

    n_nodes: int
    start: Ints
    end: Ints
    link: Ints
    level: Ints


def wiring_of(fabrics: Sequence[Fabric], n_ranks: int) -> Wiring:
    if (count := sum(2 * fabric.n_links for fabric in fabrics)) > MAX_LISTED_LINKS:
        raise TooLarge(f"the machine has {count:,} links, and at most {MAX_LISTED_LINKS:,} can be listed.")
    n_nodes, edges = n_ranks, []
    for level, fabric in enumerate(fabrics):
        n_nodes, parts = _edges(fabric, n_nodes, n_ranks)
        edges += [np.broadcast_arrays(*part, level) for part in parts]
    return Wiring(n_nodes, *map(np.concatenate, zip(*edges, strict=True)))


def _edges(fabric: Fabric, first: int, n_ranks: int) -> tuple[int, list[tuple[Ints, Ints, Ints | int]]]:
    """One level's edges, with its nodes numbered from `first`, and the next free number."""
    topology, links = fabric.topology, fabric.links()
    links = links[fabric.classify(links)[2] > 0]
    outer, plane, local = fabric.split(links)
    size, copies, shared = topology.size, fabric.outer * fabric.planes, fabric.planes < fabric.inner
    ways_out = first + copies * topology.n_switches
    n_ports = copies * size * shared

    def node(ends: Ints, ports: int) -> Ints:
        copy = outer * fabric.planes + np.where(fabric.is_common(ends), 0, plane)
        member = ports + copy * size + ends if shared else fabric.first_rank(outer, plane, ends)
        return np.where(ends < size, member, first + copy * topology.n_switches + ends - size)

    start, end = topology.ends(local)
    edges: list[tuple[Ints, Ints, Ints | int]] = [
        (node(start, ways_out), node(end, ways_out + n_ports), links)
    ]
    if shared:
        ranks, ports = np.arange(n_ranks), ways_out + np.arange(n_ports)
        copy = ranks // (fabric.inner * size) * fabric.planes + fabric.plane(ranks)
        own = ways_out + copy * size + fabric.position(ranks)
        edges += [(ranks, own, FREE), (own + n_ports, ranks, FREE), (ports + n_ports, ports, FREE)]
    return ways_out + 2 * n_ports, edges
