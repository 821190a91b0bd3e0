"""What there is to buy for a level: its cables, its switches, and the ports in use on them.

These are expressions, because an oversubscription is a number that a study may sweep.
"""

from __future__ import annotations

from typing import NamedTuple

from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.machines.numbers import RATIOS
from schedules.network.fabric import Fabric
from schedules.network.switched import Dragonfly, FatTree, Switch

_ROUNDING = 1e-9  # So that 33 / 1.1 is 30 links.


class Inventory(NamedTuple):
    n_links: Expr | int  # Two-way.
    n_switches: Expr | int
    n_ports: Expr | int


def inventory(level: str, fabric: Fabric) -> dict[str, Expr]:
    """The counts for the whole machine, by name."""
    topology, copies = fabric.topology, fabric.outer * fabric.rails
    ratios = [name(f"{level}.{key}") for key in RATIOS]
    if isinstance(topology, FatTree) and topology.height > 1:
        joined = fabric.rails if topology.shared_spine else 1
        each, copies = _fat_tree(topology, joined, ratios), copies // joined
    elif isinstance(topology, Dragonfly):
        each = _dragonfly(topology, ratios[0])
    elif isinstance(topology, Switch):
        each = Inventory(topology.size, 1, topology.size)
    else:
        each = Inventory(topology.n_links, 0, 0)
    return {
        f"{level}.{key}": copies * count if isinstance(count, Expr) else number(copies * count)
        for key, count in each._asdict().items()
    }


def _fat_tree(tree: FatTree, rails: int, ratios: list[Expr]) -> Inventory:
    """One tree over so many rails. Every switch has as many ports as a leaf uses."""
    members, leaves, pods = (*tree.shape, 1)[:3]
    uplinks = _whole(members / ratios[0])
    radix, below = members + uplinks, rails * leaves * uplinks  # The links from one pod's leaves.
    if tree.height == 2:
        between, upper = below, _whole(below / radix)
    else:
        above = _whole(below / ratios[1])
        between = pods * (below + above)
        upper = pods * _whole((below + above) / radix) + _whole(pods * above / radix)
    own = rails * tree.size
    return Inventory(own + between, rails * leaves * pods + upper, own + 2 * between)


def _dragonfly(fly: Dragonfly, ratio: Expr) -> Inventory:
    _, routers, groups = fly.shape
    local = groups * routers * (routers - 1) // 2
    between = local + _whole(fly.size / 2 / ratio) if groups > 1 else local
    return Inventory(fly.size + between, fly.n_switches, fly.size + 2 * between)


def _whole(count: Expr) -> Expr:
    return call("ceil", count - _ROUNDING)
