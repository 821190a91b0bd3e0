"""Reading a machine from a preset, a file or a mapping."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from costmodel.inputs.expressions import Expr, name, number
from costmodel.inputs.fields import Fields, one_or_more, read_choice, read_list, read_name, read_whole
from costmodel.inputs.formats import upgraded_machine
from costmodel.inputs.limits import MAX_EXTENDS, MAX_LEVELS
from costmodel.inputs.shipped import find_file
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import TIME, read_flag
from costmodel.inputs.yaml_files import load_yaml
from costmodel.machines import numbers
from costmodel.machines.calibration import read_measured
from costmodel.machines.changes import extended, with_settings
from costmodel.machines.compute import COMPUTE, COMPUTE_NUMBERS
from costmodel.machines.inventory import Switches, inventory
from costmodel.machines.levels import read_level, read_ratios, read_switches
from costmodel.machines.library import LIBRARY, WIRE_LATENCY, WIRES, Library, read_library
from costmodel.machines.machine import STRUCTURE_KEYS, AutoLimits, Level, Machine, Memory, Protocol
from costmodel.machines.numbers import Range, read_number
from costmodel.types import MachineDict
from schedules.algorithms import built_in
from schedules.collectives import COLLECTIVES
from schedules.errors import InputError, located
from schedules.network.graph import Graph
from schedules.steps.schedule import HOST

MachineSource = Machine | MachineDict | Mapping[str, Any] | str | os.PathLike[str]

_ABOUT = ("format", "extends", "name", "description", "figures", "calibration")
MACHINE_KEYS = (
    *_ABOUT,
    "levels",
    "memories",
    HOST,
    LIBRARY,
    COMPUTE,
    "protocols",
    "auto",
    "home",
    "slots",
    *numbers.MACHINE_NUMBERS,
)
LEVEL_KEYS = ("name", *STRUCTURE_KEYS, *numbers.LEVEL_NUMBERS)
MEMORY_KEYS = (*numbers.MEMORY_NUMBERS, "per", "shared")
HOST_KEYS = (*numbers.HOST_NUMBERS, "per")
PROTOCOL_CHOICES = ("algorithms", "collectives", "adjusts", "emulates")
_PROTOCOL_DEFAULTS = {"efficiency": 1, "launch_latency": 0, "step_latency": 0, "latency": 0}
_TAKEN_NAMES = (HOST, "late", "groups", "launch", "reduce", "compute")


def load_machine(source: MachineSource, folder: Path | None = None) -> Machine:
    """A machine from a preset's name, a path (relative to `folder`), or a mapping like a machine file's."""
    return _load(source, folder, ())


def change_machine(machine: Machine, settings: Mapping[str, Any]) -> Machine:
    """The machine with some of its settings, numeric or structural, given by name."""
    for setting in settings:
        read_choice(setting, "a setting", (*machine.ranges, *machine.structural_settings))
    return _Reader(with_settings(machine.document, settings), machine.name).machine()


def _load(source: MachineSource, folder: Path | None, extending: tuple[Path, ...]) -> Machine:
    """`extending` holds the files that are waiting for this machine."""
    if isinstance(source, Machine):
        return source
    if isinstance(source, Mapping):
        return _Reader(_complete_document(source, folder, extending), "machine").machine()
    if not isinstance(source, str | os.PathLike):
        raise InputError(f'machine is "{excerpt(source)}". Write a preset, a path, or a machine in place.')
    path = find_file(source, "machines", folder)
    document, chain = load_yaml(path), (*extending, path.resolve())
    if chain[-1] in extending:
        raise InputError(f"a machine extends itself: {' -> '.join(file.name for file in chain)}.")
    if len(extending) > MAX_EXTENDS:
        raise InputError(f"more than {MAX_EXTENDS} machines extend one another. Merge some of them.")
    with located(str(path)):
        return _Reader(_complete_document(document, path.parent, chain), path.stem).machine()


def _complete_document(document: object, folder: Path | None, extending: tuple[Path, ...]) -> object:
    """The document in the current format, with all that it takes from the machine that it extends."""
    fields = Fields(upgraded_machine(document), "the machine")
    if "extends" not in fields.written:
        return fields.mapping

    def base(source: Any) -> Machine:
        if not isinstance(source, Machine | Mapping | str | os.PathLike):
            raise InputError(f'extends is "{excerpt(source)}". Write one preset, or the path of one file.')
        return _load(source, folder, extending)

    return extended(fields.required("extends", base).document, fields)


class _Reader:
    def __init__(self, document: object, default_name: str) -> None:
        self.fields = Fields(document, "the machine", MACHINE_KEYS)
        self.default_name = default_name
        self.document = _plain(self.fields)
        self.definitions: dict[str, Expr] = {}
        self.names: list[str] = []
        self.levels: list[Level] = []
        self.switches: list[Switches] = []  # Of each level.

    def machine(self) -> Machine:
        fields = self.fields
        fields.required("levels", self.read_levels)
        self.library: Library | None = fields.optional(LIBRARY, self.read_library)
        memories = fields.optional("memories", lambda v: self.each(v, "memories", self.memory), {})
        host = fields.optional(HOST, self.host)
        fields.optional(COMPUTE, self.compute)
        protocols = fields.optional("protocols", lambda v: self.each(v, "protocols", self.protocol), {})
        defaults = {
            "reduce_bandwidth": math.inf,
            "compute_rate": math.inf,
            "launch_latency": 0,
            "step_latency": 0,
            **dict.fromkeys(("send_overhead", "reduce_energy", "compute_energy", "idle_power")),
        }
        self.read_numbers(fields, "", numbers.MACHINE_NUMBERS, defaults)
        machine = Machine(
            fields.optional("name", str, self.default_name),
            tuple(self.levels),
            memories,
            host,
            protocols,
            self.library,
            fields.optional("auto", _read_auto_limits, AutoLimits()),
            fields.optional("home", lambda value: read_choice(value, "home", memories)),
            fields.optional("slots", lambda value: read_whole(value, "slots", most=2**31 - 1)),
            fields.optional("calibration", read_measured),
            self.definitions,
            {key: value for key, value in self.document.items() if value is not None},
        )
        port_limits = []
        for level, fabric, switches in zip(self.levels, machine.network.fabrics, self.switches, strict=True):
            counts, limits = inventory(level.name, fabric, switches)
            self.definitions |= counts
            port_limits += limits
        return replace(machine, port_limits=tuple(port_limits)) if port_limits else machine

    def read_levels(self, value: object) -> None:
        entries = read_list(value, "levels")
        if not 1 <= len(entries) <= MAX_LEVELS:
            raise InputError(f"levels has {len(entries)} entries. Write from 1 to {MAX_LEVELS}.")
        self.document["levels"] = []
        for entry in entries:
            fields = Fields(entry, "a level", LEVEL_KEYS)
            with located(fields.place()):
                self.levels.append(self.level(fields))

    def level(self, fields: Fields) -> Level:
        owner = fields.required("name", self.new_name)
        fields.what = f'level "{owner}"'
        level = read_level(fields, owner, math.prod(inner.size for inner in self.levels))
        self.switches.append(read_switches(fields, owner))
        ratios = read_ratios(fields, level.topology)
        for key, value in ratios.items():
            setting = f"{owner}.{key}"
            with located(fields.place(key if key in fields else numbers.RATIOS[0])):
                self.definitions[setting] = read_number(value, numbers.A_FACTOR, setting, True)

        defaults: dict[str, Any] = {"ramp": None, "energy": None}
        if isinstance(level.topology, Graph):  # It needs no bandwidth or latency if every link has one.
            on_all_rails = [link for link in level.links if link.rail is None]
            if sum(link.bandwidth is not None for link in on_all_rails) == level.topology.n_links:
                defaults["bandwidth"] = None
            if sum(link.latency is not None for link in on_all_rails) == level.topology.n_links:
                defaults["latency"] = None
        table = {key: r for key, r in numbers.LEVEL_NUMBERS.items() if key not in numbers.RATIOS}
        self.read_numbers(fields, owner + ".", table, defaults)
        self.document["levels"].append(_plain(fields) | {"name": owner} | ratios)
        return level

    def read_library(self, value: object) -> Library:
        library, parameters = read_library(value)
        self.new_name(LIBRARY)
        latency = f"{self.levels[0].name}.latency"
        self.definitions[WIRE_LATENCY] = name(latency) if latency in self.definitions else number(0, TIME)
        self.definitions |= parameters
        self.document[LIBRARY] = _plain(Fields(value, LIBRARY))
        return library

    def memory(self, memory: str, value: object) -> Memory:
        fields = Fields(value, f'memory "{memory}"', MEMORY_KEYS)
        defaults = {"latency": 0, "capacity": math.inf, "reserved": 0, "energy": None}
        # A library's kernels read and write while they send, and its efficiencies were measured with that.
        slots = {"slot_bandwidth": math.inf if self.library else name(f"{memory}.bandwidth")}
        self.read_numbers(fields, memory + ".", numbers.MEMORY_NUMBERS, defaults | slots)
        capacity, reserved = (self.definitions[f"{memory}.{key}"] for key in ("capacity", "reserved"))
        if capacity.op == reserved.op == "number" and float(reserved.value) > float(capacity.value):
            raise InputError(f"{memory}.reserved is more than {memory}.capacity.")
        per = self.per(fields, memory, self.levels[0].name)
        stated = fields.optional("shared", lambda value: read_flag(value, f"{memory}.shared"), None)
        if stated is not None:
            return Memory(memory, per, stated)
        inside = takewhile(lambda level: level.name != per, self.levels)
        return Memory(memory, per, any(level.size > 1 for level in inside), states_sharing=False)

    def host(self, value: object) -> Memory:
        fields = Fields(value, "the host link", HOST_KEYS)
        self.read_numbers(fields, HOST + ".", numbers.HOST_NUMBERS, {"latency": 0, "energy": None})
        self.document[HOST] = _plain(fields)
        return Memory(HOST, self.per(fields, HOST, None), True)

    def compute(self, value: object) -> None:
        fields = Fields(value, COMPUTE, COMPUTE_NUMBERS)
        self.read_numbers(fields, COMPUTE + ".", COMPUTE_NUMBERS, dict.fromkeys(COMPUTE_NUMBERS))
        self.document[COMPUTE] = _plain(fields)

    def protocol(self, protocol: str, value: object) -> Protocol:
        table = dict(numbers.PROTOCOL_NUMBERS)
        for level in self.levels:
            table |= {f"{level.name}.{key}": r for key, r in numbers.PROTOCOL_LEVEL_NUMBERS.items()}
        fields = Fields(value, f'protocol "{protocol}"', (*table, *PROTOCOL_CHOICES))
        defaults = {key: _PROTOCOL_DEFAULTS.get(key.rpartition(".")[2]) for key in table}
        self.read_numbers(fields, protocol + ".", table, defaults)

        def wire(key: str) -> str | None:
            return fields.optional(key, lambda value: read_choice(value, f"{protocol}.{key}", WIRES))

        adjusts, emulates = wire("adjusts"), wire("emulates")
        if adjusts and not self.library:
            raise InputError(f"{protocol} adjusts {adjusts}, but the machine has no library.")
        for key in fields.written:
            if key.endswith(".pipelined_hops") and not emulates:
                with located(fields.place(key)):
                    raise InputError(f"{protocol}.{key} is for a protocol that emulates one of NCCL's.")
        return Protocol(
            protocol,
            _read_choices(fields, protocol, "algorithms", built_in()),
            _read_choices(fields, protocol, "collectives", COLLECTIVES),
            adjusts or (protocol if protocol in WIRES else None),
            emulates,
        )

    def each(self, value: object, key: str, read: Any) -> dict[str, Any]:
        fields, records = Fields(value, key), {}
        self.document[key] = {}
        for entry in fields.written:
            with located(fields.place(entry)):
                records[entry] = read(self.new_name(entry), fields.get(entry))
            self.document[key][entry] = _plain(Fields(fields.get(entry), entry))
        return records

    def per(self, fields: Fields, owner: str, default: str | None) -> str | None:
        levels = [level.name for level in self.levels]
        return fields.optional("per", lambda value: read_choice(value, f"{owner}.per", levels), default)

    def new_name(self, value: object) -> str:
        new = read_name(value, "name")
        if new in (*self.names, *_TAKEN_NAMES):
            raise InputError(
                f'the name "{new}" is taken. Levels, memories and protocols each need their own.'
            )
        self.names.append(new)
        return new

    def read_numbers(
        self, fields: Fields, prefix: str, table: Mapping[str, Range], defaults: Mapping[str, Any]
    ) -> None:
        """A key without a default is required, and one whose default is None is defined only if given."""
        for key, allowed in table.items():
            setting, default = prefix + key, defaults.get(key)
            if key in fields or key not in defaults:
                with located(fields.place(key)):
                    value = fields.required(key, lambda value: value)
                    self.definitions[setting] = read_number(value, allowed, setting, fields.bare)
            elif default is not None:
                self.definitions[setting] = (
                    default if isinstance(default, Expr) else number(default, allowed.dimension)
                )


def _read_auto_limits(value: object) -> AutoLimits:
    fields = Fields(value, "auto", AutoLimits._fields)
    return AutoLimits(
        _read_choices(fields, "auto", "algorithms", built_in()),
        fields.optional("max_chunks", lambda value: read_whole(value, "auto.max_chunks")),
    )


def _read_choices(fields: Fields, owner: str, key: str, known: Collection[str]) -> tuple[str, ...] | None:
    setting = f"{owner}.{key}"
    return fields.optional(
        key, lambda value: tuple(read_choice(entry, setting, known) for entry in one_or_more(value, setting))
    )


def _plain(fields: Fields) -> dict[str, Any]:
    return {key: fields.get(key) for key in fields.written}
