"""What there is to buy for a level: its links, switches and ports, and the radix that its shape needs.

The counts are expressions, since a study may sweep the oversubscriptions without changing the structure.
"""

from __future__ import annotations

from typing import NamedTuple

from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.machines.machine import PortLimit
from costmodel.machines.numbers import RATIOS
from schedules.network.fabric import Fabric
from schedules.network.switched import Dragonfly, FatTree, Switch

_ROUNDING = 1e-9  # So that 33 / 1.1 is 30 links.


class Switches(NamedTuple):
    """What a level's file says about its switches."""

    radix: int | None  # None for the least that the shape needs.
    shared_spine: bool  # As written. A topology leaves it out where no route would change rails there.


class Inventory(NamedTuple):
    n_links: Expr | int  # Two-way.
    n_switches: Expr | int
    n_ports: Expr | int
    radix: Expr | int  # The least that the shape needs.
    limits: tuple[tuple[Expr, str], ...] = ()  # For each tier: the ports that a switch needs, and what for.


def inventory(level: str, fabric: Fabric, switches: Switches) -> tuple[dict[str, Expr], list[PortLimit]]:
    """The level's radix and its counts for the whole machine, by name, and the limits of a stated radix."""
    topology, copies = fabric.topology, fabric.outer * fabric.rails
    ratios = [name(f"{level}.{key}") for key in RATIOS]
    if isinstance(topology, FatTree):
        joined = fabric.rails if switches.shared_spine else 1
        per_copy, copies = _fat_tree(topology, joined, ratios, switches.radix), copies // joined
    elif isinstance(topology, Dragonfly):
        per_copy = _dragonfly(topology, ratios[0])
    elif isinstance(topology, Switch):
        per_copy = Inventory(topology.size, 1, topology.size, topology.size)
    else:
        per_copy = Inventory(topology.n_links, 0, 0, 0)
    counts = {
        "n_links": copies * per_copy.n_links,
        "n_switches": copies * per_copy.n_switches,
        "n_ports": copies * per_copy.n_ports,
        "radix": switches.radix or per_copy.radix,
    }
    definitions = {f"{level}.{key}": n if isinstance(n, Expr) else number(n) for key, n in counts.items()}
    if switches.radix is None:
        return definitions, []
    too_few = f"{level}.radix is {switches.radix}, too few ports for {'x'.join(map(str, topology.shape))}"
    return definitions, [
        PortLimit(ports, switches.radix, f"{too_few}: {purpose}") for ports, purpose in per_copy.limits
    ]


def _fat_tree(tree: FatTree, rails: int, ratios: list[Expr], stated_radix: int | None) -> Inventory:
    """One tree over so many rails, from the fewest switches of one radix.

    A route climbs only once, so each spine needs a link to every leaf of its pod, and each core switch one
    to every pod. If the radix allows that, a tier needs only enough ports in all: dealing its links out in
    turn fills the switches evenly, and there are no more of them than a leaf, or a pod, has uplinks.
    """
    members, leaves, pods = (*tree.shape, 1)[:3]
    leaves *= rails  # Of one pod.
    endpoints = rails * tree.size
    if leaves * pods == 1:
        lone_leaf = number(members), f"the leaf has {members:,} members"
        return Inventory(endpoints, 1, endpoints, members, (lone_leaf,))

    uplinks = _rounded_up(members / ratios[0])
    limits = [(members + uplinks, f"a leaf has {members:,} members, and its uplinks")]
    all_leaves = f"{leaves:,} leaves" + (f" on {rails} rails" if rails > 1 else "")
    if pods == 1:
        limits.append((number(leaves), f"a spine must reach {all_leaves}"))
    else:
        spine_ports = leaves + _rounded_up(leaves / ratios[1])
        limits.append((spine_ports, f"a spine must reach its pod's {all_leaves}, and has uplinks too"))
        limits.append((number(pods), f"a core switch must reach {pods:,} pods"))
    least_radix = call("max", *(ports for ports, _ in limits))
    # Where the stated radix is too small, the counts are still those of a tree that can be wired.
    radix = call("max", least_radix, stated_radix) if stated_radix else least_radix

    below = leaves * uplinks  # The links from one pod's leaves up to its spines.
    if pods == 1:
        switch_links, upper_switches = below, _rounded_up(below / radix)
    else:
        above = _rounded_up(below / ratios[1])  # From one pod's spines up to the core.
        switch_links = pods * (below + above)
        upper_switches = pods * _rounded_up((below + above) / radix) + _rounded_up(pods * above / radix)
    return Inventory(
        n_links=endpoints + switch_links,
        n_switches=leaves * pods + upper_switches,
        n_ports=endpoints + 2 * switch_links,
        radix=least_radix,
        limits=tuple(limits),
    )


def _dragonfly(fly: Dragonfly, ratio: Expr) -> Inventory:
    members, routers, groups = fly.shape
    switch_links: Expr | int = groups * routers * (routers - 1) // 2
    radix: Expr | int = members + routers - 1
    if groups > 1:
        global_links = _rounded_up(fly.size / 2 / ratio)
        switch_links += global_links
        radix += _rounded_up(2 * global_links / fly.n_switches)
    return Inventory(fly.size + switch_links, fly.n_switches, fly.size + 2 * switch_links, radix)


def _rounded_up(count: Expr) -> Expr:
    return call("ceil", count - _ROUNDING)
