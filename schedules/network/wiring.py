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
    Such a port is two nodes, an egress and an ingress. `FREE` edges lead from its ranks to the egress, from
    the ingress to its ranks, and from the ingress to the egress.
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
    """The next free node number, and one level's edges as (start, end, link).

    The level's nodes are numbered from `first`: its switches, then any shared egresses, then the ingresses.
    """
    topology, links = fabric.topology, fabric.links()
    _, _, width = fabric.classify(links)
    links = links[width > 0]
    outer, plane, local = fabric.split(links)
    size, n_copies = topology.size, fabric.outer * fabric.planes
    shares_ports = fabric.planes < fabric.inner
    n_ports = n_copies * size if shares_ports else 0
    first_egress = first + n_copies * topology.n_switches
    first_ingress = first_egress + n_ports

    def node(ends: Ints, first_port: int) -> Ints:
        copy = outer * fabric.planes + np.where(fabric.is_common(ends), 0, plane)
        member = first_port + copy * size + ends if shares_ports else fabric.first_rank(outer, plane, ends)
        return np.where(ends < size, member, first + copy * topology.n_switches + ends - size)

    start, end = topology.ends(local)
    edges: list[tuple[Ints, Ints, Ints | int]] = [
        (node(start, first_egress), node(end, first_ingress), links)
    ]
    if shares_ports:
        ranks, ports = np.arange(n_ranks), np.arange(n_ports)
        copy = ranks // (fabric.inner * size) * fabric.planes + fabric.plane(ranks)
        port_of_rank = copy * size + fabric.position(ranks)
        edges.append((ranks, first_egress + port_of_rank, FREE))
        edges.append((first_ingress + port_of_rank, ranks, FREE))
        edges.append((first_ingress + ports, first_egress + ports, FREE))
    return first_ingress + n_ports, edges
