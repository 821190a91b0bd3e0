"""One level of a machine: reading its topology, rails, tiers, switches and named links."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from typing import Any

from costmodel.inputs.dtypes import DTYPES, dtype_name
from costmodel.inputs.fields import Fields, is_list, one_or_more, read_choice, read_list, read_whole
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import read_flag, read_shape
from costmodel.machines.inventory import Switches
from costmodel.machines.machine import ECMP, FAT_TREE_KEYS, RADIX, ROUTING, SPRAY, Hashing, Level, Link
from costmodel.machines.numbers import LEVEL_NUMBERS, RATIOS, read_number
from schedules.errors import InputError, located
from schedules.limits import MAX_QUEUE_PAIRS, MAX_RAILS, MAX_RANKS
from schedules.network import SWITCH, TOPOLOGIES, NamedLink, Topology, topology_name
from schedules.network.switched import FatTree, Switch, Switched

LINK_KEYS = ("from", "to", "bandwidth", "latency", "rail", "failed")
SPINES = ("rail_only", "shared")


def read_level(fields: Fields, level: str, inner: int) -> Level:
    """`inner` is the number of ranks in one member."""
    kind = fields.required("topology", topology_name)
    shape = fields.required("shape", lambda value: read_shape(value, f"{level}.shape"))
    size = math.prod(shape)
    if inner * size > MAX_RANKS:
        raise InputError(f"{level}.shape makes {inner * size:,} ranks, and the limit is {MAX_RANKS:,}.")
    rails = fields.optional("rails", lambda value: read_whole(value, f"{level}.rails", 1, MAX_RAILS), inner)
    is_shared = fields.optional("spine", lambda value: _is_shared(value, level, kind), False)
    locations = fields.optional("links", lambda value: _links(value, level, size, rails), {})
    links = _with_inherited_parameters(list(locations))
    named = tuple(NamedLink(*link.ends, link.rail, link.failed) for link in links)
    with located(fields.place("links" if kind == "graph" else "shape")), located(fields.what):
        topology = (
            FatTree(shape, named, True)
            if is_shared and min(rails, inner) > 1
            else TOPOLOGIES[kind](shape, named)
        )
    for link, location in locations.items():
        with located(location), located(fields.what):
            if SWITCH in link.ends and not isinstance(topology, Switched):
                raise InputError(f"a {kind} has no switch.")
            topology.between(*link.ends)
    if failed := fields.optional("failed", lambda value: _failed(value, level, size), ()):
        topology = replace(topology, failed=failed)
    in_network = fields.optional("in_network", lambda value: _in_network(value, level), ())
    in_network = in_network if isinstance(topology, Switch) or topology.forwards else ()
    return Level(level, topology, rails, links, in_network, _hashing(fields, level, kind))


def read_switches(fields: Fields, level: str) -> Switches:
    kind = fields.required("topology", topology_name)
    return Switches(
        fields.optional(RADIX, lambda value: _radix(value, level, kind)),
        fields.optional("spine", lambda value: _is_shared(value, level, kind), False),
    )


def read_ratios(fields: Fields, topology: Topology) -> dict[str, Any]:
    """The level's oversubscriptions as they are written, each under the name of its setting."""
    first, written = RATIOS[0], {key: fields.get(key) for key in RATIOS if key in fields}
    has = f"{fields.what} has {_describe_tiers(topology)}"
    with located(fields.place(first)):
        if is_list(written.get(first)):
            ratios = read_list(written[first], first)
            if len(ratios) != topology.n_tiers or None in ratios:
                raise InputError(f"{has}, but its {first} lists {sum(r is not None for r in ratios)}.")
            if len(written) > 1:
                raise InputError(f"{RATIOS[1]} is also in the list of {first}. Keep one.")
            return dict(zip(RATIOS, ratios, strict=False))
        is_ambiguous = topology.n_tiers > 1 and list(written) == [first]
        if is_ambiguous and str(written[first]) not in ("1", "1.0", "1:1"):
            raise InputError(
                f"{has}, but its {first} is one. Write [{written[first]}, 1] or [1, {written[first]}]."
            )
    if topology.n_tiers < 2 and RATIOS[1] in written:
        with located(fields.place(RATIOS[1])):
            raise InputError(f"{has}, so there is no {RATIOS[1]}.")
    return dict.fromkeys(RATIOS[: topology.n_tiers], 1) | written


def inherited_keys(level: Fields, changes: Fields) -> dict[str, Any]:
    """A level's keys, less the ratios and the keys of a fat tree that no longer apply after `changes`."""
    kept = {key: level.get(key) for key in level.written}
    if is_list(changes.get(RATIOS[0])):
        kept.pop(RATIOS[1], None)
    if "topology" in changes or "shape" in changes:
        kind = changes.optional("topology", topology_name) or level.required("topology", topology_name)
        with located(changes.place("shape")):
            shape = read_shape(changes.get("shape") or level.get("shape"), f"{level.get('name')}.shape")
        if TOPOLOGIES[kind].forwards and not TOPOLOGIES[level.required("topology", topology_name)].forwards:
            kept.pop("in_network", None)  # It was a property of the switch that is taken away.
        if kind != "fat_tree":
            for key in ("spine", *FAT_TREE_KEYS):
                kept.pop(key, None)
        if kind != "fat_tree" or len(shape) < 3:
            kept.pop(RATIOS[1], None)
        elif RATIOS[0] not in changes:
            kept.setdefault(RATIOS[1], 1)
    return kept


def _describe_tiers(topology: Topology) -> str:
    if isinstance(topology, FatTree):
        if topology.n_tiers == 1:
            return "two tiers, which take one ratio"
        return "three tiers, which take two ratios"
    return "global links, which take one ratio" if topology.n_tiers else "no uplinks, and so takes no ratio"


def _is_shared(value: object, level: str, kind: str) -> bool:
    spelling = value.replace("-", "_").replace(" ", "_") if isinstance(value, str) else value
    is_shared = read_choice(spelling, f"{level}.spine", SPINES) == "shared"
    if is_shared and kind != "fat_tree":
        raise InputError(f"{level}.spine is shared, but a {kind} has no spine. Write topology: fat_tree.")
    return is_shared


def _radix(value: object, level: str, kind: str) -> int:
    _check_fat_tree(f"{level}.{RADIX}", level, kind)
    return read_whole(value, f"{level}.{RADIX}", 2, 2**31 - 1)


def _hashing(fields: Fields, level: str, kind: str) -> Hashing | None:
    """Spraying takes `queue_pairs` and `seed` and ignores them, so that one study can compare the two."""

    def is_ecmp(value: object) -> bool:
        if read_choice(value, f"{level}.{ROUTING}", (SPRAY, ECMP)) == SPRAY:
            return False
        _check_fat_tree(f"{level}.{ROUTING}: {ECMP}", level, kind)
        return True

    def whole(key: str, least: int, most: int) -> int:
        def read(value: object) -> int:
            _check_fat_tree(f"{level}.{key}", level, kind)
            return read_whole(value, f"{level}.{key}", least, most)

        return fields.optional(key, read, least)

    is_hashed = fields.optional(ROUTING, is_ecmp, False)
    hashing = Hashing(whole("queue_pairs", 1, MAX_QUEUE_PAIRS), whole("seed", 0, 2**32 - 1))
    return hashing if is_hashed else None


def _check_fat_tree(setting: str, level: str, kind: str) -> None:
    if kind != "fat_tree":
        raise InputError(
            f"{setting} is for a fat tree, and {level} is a {kind}. "
            "Write topology: fat_tree, or leave it out."
        )


def _failed(value: object, level: str, size: int) -> tuple[int, ...]:
    """The dead members, ascending."""
    key = f"{level}.failed"
    listed = one_or_more(value, key)
    try:
        members = [read_whole(member, key, -(2**62)) for member in listed]
    except InputError:
        raise InputError(
            f"{key} is {excerpt(value)}. List the dead members by their numbers, such as [3, 7], "
            "or write [] for none."
        ) from None
    for member, count in Counter(members).items():
        if not 0 <= member < size:
            raise InputError(
                f"{key} has {member}, which is not there: the members are 0 to {size - 1}, by {level}.shape."
            )
        if count > 1:
            raise InputError(f"{key} has {member} twice. List each member once.")
    if len(members) == size:
        raise InputError(f"{key} has every member, so no rank is left. Leave one alive.")
    return tuple(sorted(members))


def _links(value: object, level: str, size: int, rails: int) -> dict[Link, str]:
    """Each named link, with its location in the file."""
    links: dict[Link, str] = {}
    seen: set[tuple[frozenset[int], int | None]] = set()
    for entry in read_list(value, f"{level}.links"):
        fields = Fields(entry, f"a link of {level}", LINK_KEYS)
        with located(fields.place()):
            link = _link(fields, size, rails)
            a, b = ("the switch" if end == SWITCH else end for end in link.ends)
            if a == b:
                raise InputError(f"{fields.what} joins {a} to itself.")
            if (key := (frozenset(link.ends), link.rail)) in seen:
                raise InputError(
                    f"the link of {level} between {a} and {b} is given twice. One entry is both ways."
                )
        seen.add(key)
        links[link] = fields.place()
    return links


def _with_inherited_parameters(links: list[Link]) -> tuple[Link, ...]:
    """An entry for one rail takes what it leaves out from the entry for all rails.

    The slowest come last: where a rank stripes over several rails, the last entry sets the speed.
    """
    on_all = {frozenset(link.ends): link for link in links if link.rail is None}
    on_one = []
    for link in (link for link in links if link.rail is not None):
        usual = on_all.get(frozenset(link.ends), link)
        latency = usual.latency if link.latency is None else link.latency
        on_one.append(link._replace(bandwidth=link.bandwidth or usual.bandwidth, latency=latency))
    on_one.sort(key=lambda link: (-(link.bandwidth or math.inf), link.latency or 0))
    return (*on_all.values(), *on_one)


def _link(fields: Fields, size: int, rails: int) -> Link:
    def end(value: object) -> int:
        if str(value).strip().lower() == "switch":
            return SWITCH
        return read_whole(value, f"an end of {fields.what}", 0, size - 1)

    def parameter(key: str) -> float | None:
        if key not in fields:
            return None
        expr = read_number(fields.get(key), LEVEL_NUMBERS[key], f"the {key} of {fields.what}", fields.bare)
        if expr.op != "number":
            raise InputError(
                f"the {key} of {fields.what} is an expression. Write a number, and sweep the links."
            )
        return float(expr.value)

    def rail(value: object) -> int:
        if (index := read_whole(value, f"the rail of {fields.what}", 0)) >= rails:
            there = f"rails 0 to {rails - 1}" if rails > 1 else "only rail 0"
            raise InputError(f"{fields.what} is on rail {index}, which is not there: the level has {there}.")
        return index

    return Link(
        (fields.required("from", end), fields.required("to", end)),
        parameter("bandwidth"),
        parameter("latency"),
        fields.optional("rail", rail),
        fields.optional("failed", lambda value: read_flag(value, f"failed, in {fields.what},"), False),
    )


def _in_network(value: object, level: str) -> tuple[str, ...]:
    if isinstance(value, list | tuple):
        return tuple(dtype_name(dtype) for dtype in value)
    return DTYPES if read_flag(value, f"{level}.in_network") else ()
