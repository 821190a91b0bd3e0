"""The topologies by name."""

from __future__ import annotations

from schedules.errors import InputError, suggest
from schedules.network.direct import Full, Line, Mesh, Ring, Torus
from schedules.network.graph import Graph
from schedules.network.switched import Dragonfly, FatTree, Switch
from schedules.network.topology import Topology

TOPOLOGIES: dict[str, type[Topology]] = {
    "ring": Ring,
    "line": Line,
    "mesh": Mesh,
    "torus": Torus,
    "full": Full,
    "switch": Switch,
    "fat_tree": FatTree,
    "dragonfly": Dragonfly,
    "graph": Graph,
}
ALIASES = {"ring_1d": "ring", "torus_2d": "torus", "mesh_2d_no_wrap": "mesh"}


def topology_name(spelling: object) -> str:
    """The key in `TOPOLOGIES` for a name or one of KernBench's."""
    name = str(spelling).strip().lower().replace("-", "_")
    name = ALIASES.get(name, name)
    if name not in TOPOLOGIES:
        raise InputError(f'"{spelling}" is not a topology. {suggest(spelling, TOPOLOGIES)}')
    return name
