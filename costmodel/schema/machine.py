"""The schema of a machine, and of its settings as a study or `extends` names them."""

from __future__ import annotations

import re

from costmodel.inputs.shipped import shipped
from costmodel.machines import library, numbers, reader
from costmodel.machines.compute import COMPUTE, COMPUTE_NUMBERS
from costmodel.machines.levels import LINK_KEYS, SPINES
from costmodel.machines.machine import ECMP, FAT_TREE_KEYS, SPRAY, AutoLimits, Machine
from costmodel.schema import meanings
from costmodel.schema.values import (
    COUNT,
    DRAFT,
    DTYPE,
    FLAG,
    MAPPING,
    SHAPE,
    TEXT,
    Schema,
    block,
    by_name,
    choice,
    either,
    list_of,
    one_or_more,
    quantities,
    suggested,
)
from schedules.algorithms import built_in
from schedules.collectives import COLLECTIVES
from schedules.network.topologies import ALIASES, TOPOLOGIES
from schedules.steps.schedule import HOST

# What stands before the last dot in `node.bandwidth`. The keys after these words are listed in full instead.
_OWNER = r"^(?!(library|compute|training|serving|groups|late)\.).+\."


def machine_schema() -> Schema:
    """The JSON Schema of a machine file."""
    return DRAFT | machine_block()


def machine_block() -> Schema:
    algorithms = one_or_more(choice(built_in()))
    values = {
        **quantities(numbers.MACHINE_NUMBERS),
        **dict.fromkeys(("name", "description", "home"), TEXT),
        **dict.fromkeys(("format", "slots"), COUNT),
        "extends": either(suggested(shipped("machines")), MAPPING),
        "levels": list_of(_level()),
        "memories": by_name(_memory()),
        HOST: block("Host", reader.HOST_KEYS, quantities(numbers.HOST_NUMBERS) | {"per": TEXT}),
        library.LIBRARY: _library(),
        COMPUTE: block("Compute", COMPUTE_NUMBERS, quantities(COMPUTE_NUMBERS)),
        "protocols": by_name(_protocol(algorithms)),
        "auto": block("Auto", AutoLimits._fields, {"algorithms": algorithms, "max_chunks": COUNT}),
    }
    named = dotted(library.LIBRARY, values[library.LIBRARY]) | dotted(COMPUTE, values[COMPUTE])
    keys = (*reader.MACHINE_KEYS, *named)
    return block("Machine", keys, values | named, meanings.MACHINE, setting_patterns())


def dotted(owner: str, schema: Schema) -> dict[str, Schema]:
    """The keys of a block as settings, such as `compute.kernel_launch`."""
    return {f"{owner}.{key}": value for key, value in schema["properties"].items()}


def setting_patterns() -> dict[str, Schema]:
    """The settings of levels, memories and protocols, whose names only the machine knows."""
    of_protocols = quantities(numbers.PROTOCOL_NUMBERS | numbers.PROTOCOL_LEVEL_NUMBERS)
    of_protocols |= {key: {} for key in reader.PROTOCOL_CHOICES}
    of_parts = of_protocols | _memory()["properties"] | _level()["properties"]
    for key in numbers.LEVEL_NUMBERS.keys() & numbers.MEMORY_NUMBERS.keys():  # Their meanings differ.
        of_parts[key] = quantities(numbers.LEVEL_NUMBERS)[key]
    return {f"{_OWNER}{key}$": value for key, value in of_parts.items()}


def settings_of(machine: Machine) -> dict[str, Schema]:
    """Those of one machine by their full names, which an editor can then complete."""
    patterns = setting_patterns()
    return {
        setting: value
        for setting in (*machine.structural_settings, *machine.ranges)
        for pattern, value in patterns.items()
        if re.search(pattern, setting)
    }


def _level() -> Schema:
    of_links = quantities(numbers.LEVEL_NUMBERS)
    link = block("Link", LINK_KEYS, of_links | {"from": COUNT, "to": COUNT, "rail": COUNT, "failed": FLAG})
    values = {
        **of_links,
        **dict.fromkeys(("rails", *FAT_TREE_KEYS), COUNT),
        "name": TEXT,
        "topology": choice(TOPOLOGIES, ALIASES),
        "shape": SHAPE,
        "links": list_of(link),
        "failed": one_or_more(COUNT),
        "in_network": either(FLAG, list_of(DTYPE)),
        "oversubscription": one_or_more(of_links["oversubscription"]),
        "spine": choice(SPINES),
        "routing": choice((SPRAY, ECMP)),
    }
    return block("Level", reader.LEVEL_KEYS, values, meanings.LEVEL)


def _memory() -> Schema:
    values = quantities(numbers.MEMORY_NUMBERS) | {"per": TEXT, "shared": FLAG}
    return block("Memory", reader.MEMORY_KEYS, values, meanings.MEMORY)


def _library() -> Schema:
    values = {
        **quantities(library.LIBRARY_NUMBERS),
        **dict.fromkeys(("near_nics", "nvlink"), FLAG),
        "name": choice(library.GPUS),
        "gpu": choice(gpu for gpus in library.GPUS.values() for gpu in gpus),
        "choice": choice((library.ESTIMATE, library.FASTEST)),
        "cpu": choice(library.CPUS),
    }
    return block("Library", (*library.Library._fields, *library.LIBRARY_NUMBERS), values)


def _protocol(algorithms: Schema) -> Schema:
    values = {
        **quantities(numbers.PROTOCOL_NUMBERS),
        **dict.fromkeys(("adjusts", "emulates"), choice(library.WIRES)),
        "algorithms": algorithms,
        "collectives": one_or_more(choice(COLLECTIVES)),
    }
    of_levels = {rf"\.{key}$": value for key, value in quantities(numbers.PROTOCOL_LEVEL_NUMBERS).items()}
    return block("Protocol", (*numbers.PROTOCOL_NUMBERS, *reader.PROTOCOL_CHOICES), values, None, of_levels)
