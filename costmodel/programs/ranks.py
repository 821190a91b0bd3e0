"""Who takes part: from settings such as `over`, `ranks` and `members` to groups of machine ranks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from costmodel.inputs.fields import Fields, one_or_more, read_choice, read_list, read_whole
from costmodel.inputs.units import read_flag
from costmodel.machines import Machine
from costmodel.studies.settings import read_group_axes
from schedules.arrays import Ints
from schedules.communicator import Communicator, parse_mapping
from schedules.errors import InputError, located
from schedules.network import groups_over

RANK_SETTINGS = ("over", "ranks", "nodes", "members", "split", "mapping", "group_axes")


class DoesNotFit(InputError):
    """Counts that are each fine do not go together. Beside other designs, the row is infeasible."""


def read_groups(machine: Machine, settings: Mapping[str, Any]) -> list[Ints]:
    """The groups that run at once, each as live ranks of the machine in order."""
    groups = groups_with_the_dead(machine, settings)
    if not machine.network.has_dead_members:
        return groups
    return [group[machine.network.is_live(group)] for group in groups]


def groups_with_the_dead(machine: Machine, settings: Mapping[str, Any]) -> list[Ints]:
    """The same groups, with the dead ranks that taking the whole machine, levels or axes would include.

    The world is the first `ranks` live ranks, or those that `nodes` or `mapping` choose, or all in the order
    of `group_axes`. `over`, `members` or `split` then make groups of the world's ranks.
    """
    chosen = [key for key in ("over", "members") if settings.get(key) is not None]
    if len(chosen) > 1:
        raise InputError("over and members both say who takes part. Keep one.")
    world = _world(machine, settings)
    if "members" in chosen:
        if settings.get("ranks") is not None:
            raise InputError("ranks and members both say who takes part. Keep one.")
        groups = _members(settings["members"], len(world))
        _refuse_the_dead(machine, world[np.concatenate(groups)], "members has rank")
    elif chosen:
        world, rows = _over(machine, settings, world)
        groups = list(rows)
    else:
        groups = [np.arange(len(world))]
    if settings.get("split") is not None:
        with located("split"):
            groups = _split(groups, settings["split"])
    groups = [world[group] for group in groups]
    if machine.network.has_dead_members:
        groups = [group for group in groups if machine.network.is_live(group).any()]
        if not groups:
            raise InputError("split leaves only dead ranks. Give some live rank a colour.")
    return groups


def read_named_groups(value: object) -> dict[str, int]:
    return Fields(value, "groups").each(lambda key, size: read_whole(size, f"groups.{key}"))


def with_groups_of_axes(machine: Machine, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The settings, with the `groups` that any `group_axes` make."""
    if settings.get("group_axes") is None:
        return settings
    for key in ("ranks", "nodes", "members", "mapping"):
        if settings.get(key) is not None:
            raise InputError(f"group_axes and {key} both say where the ranks are. Keep one.")
    axes, named = machine.network.axes, read_group_axes(settings["group_axes"])
    taken = [axis for some in named.values() for axis in some]
    for axis in taken:
        if axis >= len(axes):
            shape = "x".join(map(str, axes))
            raise InputError(f"group_axes has axis {axis}, but those of {shape} are 0 to {len(axes) - 1}.")
        if taken.count(axis) > 1:
            raise InputError(f"group_axes has axis {axis} twice. Give each axis to one group.")
    sizes = {group: math.prod(axes[axis] for axis in some) for group, some in named.items()}
    if settings.get("groups") is not None and read_named_groups(settings["groups"]) != sizes:
        made = ", ".join(f"{group}: {size}" for group, size in sizes.items())
        raise InputError(
            f"group_axes makes the groups {{{made}}}, but groups says otherwise. Leave groups out."
        )
    return {**settings, "groups": sizes}


def node_size(machine: Machine) -> int:
    """The ranks in a node: one copy of the innermost level."""
    return machine.levels[0].size


def count_nodes(machine: Machine, ranks: Ints) -> int:
    return int(np.count_nonzero(np.bincount(ranks // node_size(machine))))


def _world(machine: Machine, settings: Mapping[str, Any]) -> Ints:
    if settings.get("group_axes") is not None:
        return _by_group_axes(machine, settings)
    ranks = None if settings.get("ranks") is None else read_whole(settings["ranks"], "ranks")
    if ranks is not None and ranks > machine.n_ranks:
        raise InputError(f"ranks is {ranks}, but the machine has {machine.n_ranks}.")
    if settings.get("mapping") is not None:
        if settings.get("nodes") is not None:
            raise InputError("mapping and nodes both say where the ranks are. Keep one.")
        with located("mapping"):
            devices = parse_mapping(settings["mapping"])
            Communicator.world(len(devices), devices)
        if max(devices) >= machine.n_ranks:
            raise InputError(
                f"mapping has device {max(devices)}, but the machine's are 0 to {machine.n_ranks - 1}."
            )
        if (ranks or 0) > len(devices):
            raise InputError(f"ranks is {ranks}, but mapping has only {len(devices)} devices.")
        _refuse_the_dead(machine, np.array(devices[:ranks]), "mapping has device")
        return np.array(devices[:ranks])
    if ranks is not None and ranks > machine.n_live_ranks:
        raise DoesNotFit(f"ranks is {ranks}, but only {machine.n_live_ranks} of the machine's are alive.")
    if settings.get("nodes") is not None:
        return _spread(machine, ranks, read_whole(settings["nodes"], "nodes"))
    return machine.network.live_ranks[:ranks] if ranks else np.arange(machine.n_ranks)


def _refuse_the_dead(machine: Machine, ranks: Ints, naming: str) -> None:
    for rank in ranks[~machine.network.is_live(ranks)][:1].tolist():
        raise InputError(f"{naming} {rank}, which is dead: {machine.network.why_dead(rank)}. Leave it out.")


def _by_group_axes(machine: Machine, settings: Mapping[str, Any]) -> Ints:
    """All ranks, with the first group's axes varying fastest, unless `over` names levels."""
    axes, named = machine.network.axes, read_group_axes(settings["group_axes"])
    ranks = np.arange(machine.n_ranks)
    if settings.get("over") is not None and not any(
        group in one_or_more(settings["over"], "over") for group in named
    ):
        return ranks
    taken = [axis for some in named.values() for axis in some]
    order = [*taken, *(axis for axis in range(len(axes)) if axis not in taken)]
    return ranks.reshape(axes, order="F").transpose(order).ravel(order="F")


def _spread(machine: Machine, ranks: int | None, nodes: int) -> Ints:
    if len(machine.levels) == 1:  # One network joins all ranks, so their nodes make no difference.
        if ranks is None:
            raise InputError("nodes needs ranks, since this machine has one level and so no size of node.")
        return machine.network.live_ranks[:ranks]
    if nodes > (n_nodes := machine.n_ranks // node_size(machine)):
        raise InputError(f"nodes is {nodes}, but the machine has {n_nodes}.")
    size = machine.levels[0].n_live
    ranks = ranks or nodes * size
    if nodes * size > machine.n_live_ranks:
        raise DoesNotFit(
            f"nodes is {nodes}, but only {machine.n_live_ranks // size} of the machine's are alive."
        )
    if not nodes <= ranks <= nodes * size:
        raise DoesNotFit(f"{ranks} ranks cannot be spread with nodes: {nodes}, as a node takes 1 to {size}.")
    on_node = ranks // nodes + (np.arange(nodes) < ranks % nodes)
    return machine.network.live_ranks[np.flatnonzero(np.arange(size) < on_node[:, None])]


def _members(value: object, n_ranks: int) -> list[Ints]:
    if isinstance(value, Communicator | Mapping):  # One communicator, or all that a split returned.
        value = list(value.values()) if isinstance(value, Mapping) else [value]
    entries = read_list(value, "members")
    if entries and all(np.isscalar(entry) for entry in entries):
        entries = [entries]
    groups = []
    for entry in entries:
        listed = entry.devices if isinstance(entry, Communicator) else read_list(entry, "a group of members")
        group = np.array(
            [r if type(r) is int and 0 <= r < n_ranks else _rank(r, n_ranks) for r in listed], int
        )
        if len(np.unique(group)) < len(group):
            with located("members"):
                Communicator.world(len(group), group.tolist())  # Refuses, naming both ranks and the device.
        groups.append(group)
    if not groups or not all(map(len, groups)):
        raise InputError("members has an empty group. Write lists of ranks, such as [[0, 1], [2, 3]].")
    return groups


def _rank(value: object, n_ranks: int) -> int:
    rank = read_whole(value, "a rank in members", -(2**62))
    if not 0 <= rank < n_ranks:
        raise InputError(
            f"members has rank {rank}, which is outside the machine: ranks are 0 to {n_ranks - 1}."
        )
    return rank


def _over(machine: Machine, settings: Mapping[str, Any], world: Ints) -> tuple[Ints, Ints]:
    """The world, and a row of indices into it for each group. Groups given by size skip the dead ranks."""
    named = read_named_groups(settings["groups"]) if settings.get("groups") is not None else {}
    levels = {level.name: level.size for level in machine.levels}
    over = [read_choice(name, "over", [*named, *levels]) for name in one_or_more(settings["over"], "over")]
    if not over or len(set(over)) < len(over):
        raise InputError("over is empty or has a name twice. Name each level or group that takes part once.")
    sizes = named if over[0] in named else levels
    if not set(over) <= set(sizes):
        raise InputError("over names both levels and groups. Use one kind.")
    if sizes is named and settings.get("group_axes") is None:
        world = world[machine.network.is_live(world)]
    total, n_ranks = math.prod(sizes.values()), len(world)
    if total > n_ranks and sizes is named:
        raise DoesNotFit(f"groups make {total:,} ranks, but there are only {n_ranks:,}.")
    if total > n_ranks:
        raise InputError("over takes whole levels, so it cannot go with fewer ranks. Use groups or members.")
    groups = groups_over(list(sizes.values()), [list(sizes).index(name) for name in over])
    groups = groups[machine.network.is_live(world[groups]).any(axis=1)]
    concurrent = settings.get("concurrent")
    all_run = sizes is named if concurrent is None else read_flag(concurrent, "concurrent")
    return world, groups if all_run else groups[:1]


def _split(groups: list[Ints], value: object) -> list[Ints]:
    """Split every group alike. A list of splits nests them."""
    for entry in [value] if isinstance(value, Mapping) else read_list(value, "split"):
        fields = Fields(entry, "split", ("colors", "keys"))
        colors = fields.required("colors", lambda colors: read_list(colors, "split.colors"))
        groups = [
            group[list(part.members)]
            for group in groups
            for part in Communicator.world(len(group)).split(colors, fields.get("keys")).values()
        ]
        if not groups:
            raise InputError("split leaves every rank out. Give some rank a colour.")
    return groups
