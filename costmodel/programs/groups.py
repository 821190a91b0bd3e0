"""Sorting an operation's groups into classes by the links that they use, so that one of each is compiled.

Groups that can meet on a link make a *component*, and are compiled together. Two components are of one class
if moving one of them along the machine gives the other. A healthy job has few classes, and a slow or failed
link makes one more.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from costmodel.machines import Machine
from schedules.arrays import Ints
from schedules.network import SWITCH
from schedules.network.direct import Torus
from schedules.network.switched import Switch


def one_of_each_class(machine: Machine, groups: Ints) -> Ints:
    """Groups that take as long as all of `groups`, which has a row of ranks for each.

    Where all are of one class they are moved to the start of the machine, so that other jobs with such
    groups find them compiled.
    """
    return _sample(machine, groups.astype(np.int64).tobytes(), groups.shape[1])


@lru_cache(maxsize=512)
def _sample(machine: Machine, ranks: bytes, group_size: int) -> Ints:
    blocks = _Blocks(machine, np.frombuffer(ranks, np.int64).reshape(-1, group_size))
    if blocks.is_hashed:  # Each group draws its own paths, and the unluckiest sets the time.
        return blocks.groups
    classes: dict[Hashable, Ints] = {}
    for component in blocks.components():
        classes.setdefault(blocks.class_of(component), component)
    sample = list(classes.values())
    if len(sample) == 1 and not blocks.has_named_links and not machine.network.has_dead_members:
        return blocks.moved_to_start(sample[0])
    return np.concatenate(sample)


def class_of(machine: Machine, ranks: Ints) -> Hashable:
    """Equal for two arrays of ranks if work on one takes as long as the same work on the other."""
    return _Blocks(machine, ranks[None]).class_of(ranks[None])


def distances_of(machine: Machine, ranks: Ints) -> Hashable:
    """Equal for two groups whose ranks are as far apart, unless one has a slow or a failed link."""
    lengths = machine.network.route_lengths(ranks, np.roll(ranks, 1)).tobytes()
    if any(topology.named_links or topology.has_failures for topology in machine.network.topologies):
        return lengths, _Blocks(machine, ranks[None]).irregular_blocks(ranks).tobytes()
    return lengths


class _Blocks:
    """The machine cut into blocks of consecutive ranks. Groups that touch no block in common share no link.

    On a switch or a fat tree a block is one member of the outermost tier that the groups cross, such as a
    node or a leaf. Elsewhere routes pass through other members, so a block is all that a route can reach.
    """

    def __init__(self, machine: Machine, groups: Ints) -> None:
        network, self.groups = machine.network, groups
        spans = np.cumprod([1, *network.axes]).tolist()
        level_of_axis = [k for k, topology in enumerate(network.topologies) for _ in topology.axes]
        lowest, highest = groups.min(axis=1), groups.max(axis=1)
        crossed = [k for k, span in enumerate(spans[:-1]) if (lowest // span != highest // span).any()]
        axis = max(crossed, default=0)
        level = level_of_axis[axis]
        topology = network.topologies[level]
        self._copy = network.strides[level + 1]  # The ranks in one copy of the level.
        self.has_named_links = bool(topology.named_links) or topology.has_failures
        # Routes that cross any axis of a fat tree but its first leave their leaf.
        self.is_hashed = any(
            machine.levels[level_of_axis[k]].hashing and k > level_of_axis.index(level_of_axis[k])
            for k in crossed
        ) or (bool(crossed) and bool(machine.levels[level].hashing) and network.fabrics[level].joins_rails)

        # A node's GPUs are not moved, as a library's parameters depend on which of them take part.
        is_inside_a_node = level == 0 and len(network.topologies) > 1
        if isinstance(topology, Switch) and not is_inside_a_node:
            self._size = spans[axis]
        elif isinstance(topology, Torus) and not self.has_named_links:
            self._size = spans[axis + 1]
        else:
            self._size = self._copy
        shared = [machine.ranks_sharing(memory) for memory in machine.memories.values() if memory.shared]
        self._size = max([self._size, *shared])
        self._copy = max(self._copy, self._size)
        # Inside a block of a regular fat tree, any leaf of a pod and any member of a leaf is like any other.
        inner_tiers = spans[level_of_axis.index(level) : axis] if isinstance(topology, Switch) else []
        is_regular = not (self.has_named_links or is_inside_a_node)
        self._tiers = [span for span in inner_tiers if is_regular and span >= max(shared, default=1)]

        # Which blocks of a copy have a link that their level lists, such as a slow or a failed one.
        self._is_irregular = np.zeros(self._copy // self._size, bool)
        for link in topology.named_links:
            members = [end for end in (link.a, link.b) if end != SWITCH]
            blocks = [member * network.strides[level] // self._size for member in members]
            self._is_irregular[blocks] = True
        if topology.forwards and topology.failed:
            self._is_irregular[:] = True

    def components(self) -> list[Ints]:
        """The groups of each, in the order of their first blocks. Copies of the first may be left out."""
        blocks = self.groups // self._size
        label = np.arange(blocks.max() + 1)  # The lowest block that each is known to be joined to.
        while True:
            labels = label[blocks]
            lowest = labels.min(axis=1)
            if (labels == lowest[:, None]).all():
                break
            np.minimum.at(label, labels, lowest[:, None])
            label = label[label]
        order = np.argsort(lowest, kind="stable")
        groups, ends = self.groups[order], np.flatnonzero(np.diff(lowest[order])) + 1
        if (
            len(ends)
            and np.array_equal(ends, np.arange(ends[0], len(groups), ends[0]))
            and len(groups) % ends[0] == 0
        ):
            stacked = groups.reshape(-1, ends[0], groups.shape[1])
            shifted = stacked - lowest[order][:: ends[0], None, None] * self._size
            is_irregular = self._is_irregular[stacked % self._copy // self._size].any(axis=(1, 2))
            is_kept = (shifted != shifted[0]).any(axis=(1, 2)) | is_irregular
            is_kept[np.argmin(is_kept)] = True  # The first of the plain copies.
            return list(stacked[is_kept])
        return np.split(groups, ends)

    def class_of(self, component: Ints) -> Hashable:
        if self.has_named_links and len(self.irregular_blocks(component)):
            return "in place", (component % self._copy).tobytes()
        spans = [*self._tiers, self._size]
        return (component % spans[0]).tobytes(), *(_renumbered(component // span).tobytes() for span in spans)

    def irregular_blocks(self, ranks: Ints) -> Ints:
        """For each of the ranks that is in one: its number within its copy of the level."""
        blocks = ranks % self._copy // self._size
        return blocks[self._is_irregular[blocks]]

    def moved_to_start(self, component: Ints) -> Ints:
        """With its blocks renumbered from 0, in their order."""
        block, offset = np.divmod(component, self._size)
        return _renumbered(block) * self._size + offset


def _renumbered(values: Ints) -> Ints:
    """0 for the lowest value, 1 for the next that occurs, and so on."""
    values = values - values.min()
    return (np.cumsum(np.bincount(values.ravel()) > 0) - 1)[values]
