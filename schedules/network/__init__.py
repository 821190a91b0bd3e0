"""The shape of a machine's network, its routes, and the groups of ranks on it."""

from schedules.network.groups import Axis, Group, group_of, groups_over
from schedules.network.network import Links, Network
from schedules.network.topologies import TOPOLOGIES, Topology, topology_name

__all__ = [
    "TOPOLOGIES",
    "Axis",
    "Group",
    "Links",
    "Network",
    "Topology",
    "group_of",
    "groups_over",
    "topology_name",
]
