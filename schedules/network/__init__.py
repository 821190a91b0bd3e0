"""The shape of a machine's network, its routes, and the groups of ranks on it."""

from schedules.network.groups import Axis, Group, group_of, groups_over
from schedules.network.network import Links, Network
from schedules.network.topologies import TOPOLOGIES, topology_name
from schedules.network.topology import SWITCH, NamedLink, Topology
from schedules.network.wiring import FREE, Wiring

__all__ = [
    "FREE",
    "SWITCH",
    "TOPOLOGIES",
    "Axis",
    "Group",
    "Links",
    "NamedLink",
    "Network",
    "Topology",
    "Wiring",
    "group_of",
    "groups_over",
    "topology_name",
]
