"""The schema of a study."""

from __future__ import annotations

from costmodel.inputs.shipped import shipped
from costmodel.machines import MachineSource, load_machine, numbers
from costmodel.machines.library import FRAMEWORK_WIRES, WIRES
from costmodel.outputs.plots import options
from costmodel.schema import meanings
from costmodel.schema.machine import machine_block, setting_patterns, settings_of
from costmodel.schema.values import (
    ANY,
    COUNT,
    DRAFT,
    DTYPE,
    FLAG,
    MAPPING,
    NUMBER,
    TEXT,
    Schema,
    block,
    by_name,
    choice,
    described,
    either,
    list_of,
    one_or_more,
    quantities,
    quantity,
    suggested,
)
from costmodel.schema.workloads import STEP_REFERENCE, model_blocks, step, tensor
from costmodel.studies import ranges
from costmodel.studies.reader import BLOCKS
from costmodel.studies.settings import STRUCTURAL, is_count
from costmodel.studies.work import AUTO, RECORDED, ROOFLINE, ROUTING, WORK_NUMBERS
from schedules import algorithms
from schedules.collectives import COLLECTIVES

_RANGE_REFERENCE = {"$ref": "#/definitions/range"}


def study_schema(machine: MachineSource | None = None) -> Schema:
    """The JSON Schema of a study file. With a machine, it also offers settings such as `node.bandwidth`.

    It accepts the settings of any other machine too.
    """
    settings = _settings() | (settings_of(load_machine(machine)) if machine else {})
    patterns = {
        **setting_patterns(),
        r"^groups\.": COUNT,
        r"^late\.": quantity(numbers.A_TIME),
    }
    values = {
        **dict.fromkeys(("name", "description"), TEXT),
        **dict.fromkeys(("let", "metrics"), by_name(NUMBER)),
        **model_blocks(),
        **settings,
        "format": COUNT,
        "sweep": _sweep(settings),
        "samples": either(COUNT, block("Samples", ranges.SAMPLES_KEYS, {"points": COUNT, "seed": COUNT})),
        "constraints": one_or_more(TEXT),
        "columns": either(list_of(TEXT), by_name(NUMBER)),
        "plot": block("Plot", options.Options._fields, {k: choice(v) for k, v in options.CHOICES.items()}),
        "uncertain": by_name(ANY),
        "tensors": by_name(tensor()),
        "program": list_of(STEP_REFERENCE),
    }
    study = block("Study", (*BLOCKS, *settings), values, meanings.STUDY, patterns)
    return DRAFT | study | {"definitions": {"step": step(), "range": _range()}}


def _settings() -> dict[str, Schema]:
    """Every setting whose name is the same on any machine."""
    machine = machine_block()
    algorithm = suggested((AUTO, *algorithms.by_name()))
    values = {
        "machine": either(suggested(shipped("machines")), machine),
        "collective": choice(COLLECTIVES, (name.replace("_", "_?") for name in COLLECTIVES if "_" in name)),
        "algorithm": either(algorithm, by_name(algorithm)),
        "protocol": suggested((AUTO, *WIRES, *FRAMEWORK_WIRES)),
        "dtype": DTYPE,
        "buffer_kind": TEXT,
        "root": COUNT,
        "over": one_or_more(TEXT),
        "concurrent": FLAG,
        "groups": by_name(COUNT),
        "group_axes": by_name(one_or_more(COUNT)),
        "late": by_name(quantity(numbers.A_TIME)),
        "compute_time": choice((RECORDED, ROOFLINE)),
    }
    settings = {key: values.get(key, COUNT if is_count(key) else ANY) for key in (*STRUCTURAL, *ROUTING)}
    settings |= quantities(WORK_NUMBERS)
    for key, value in machine["properties"].items():
        if key in (*numbers.MACHINE_NUMBERS, "home", "slots") or "." in key:
            settings[key] = value
    for name, schema in model_blocks().items():
        settings |= _flattened(name, schema)
    return settings


def _flattened(name: str, schema: Schema) -> dict[str, Schema]:
    """The keys of a block, and of any block inside it, as settings such as `training.tp`."""
    if "properties" not in schema:
        return {name: schema}
    parts = (_flattened(f"{name}.{key}", value) for key, value in schema["properties"].items())
    return {key: value for part in parts for key, value in part.items()}


def _sweep(settings: dict[str, Schema]) -> Schema:
    """An axis is a range or a list. An entry that is a mapping gives settings that move together."""

    def axis(key: str) -> Schema:
        entry = either({"$ref": f"#/properties/{key}"}, MAPPING)
        return described(either(list_of(entry), _RANGE_REFERENCE), meanings.STUDY.get(key))

    return by_name(either(list_of(ANY), _RANGE_REFERENCE)) | {
        "properties": {key: axis(key) for key in settings}
    }


def _range() -> Schema:
    keys = (*ranges.RANGE_KEYS, *ranges.SHAPES_KEYS)
    return block("Range", keys, dict.fromkeys(keys, NUMBER) | {"scale": choice(ranges.SCALES)})
