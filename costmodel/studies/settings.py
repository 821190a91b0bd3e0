"""The settings that a study may give, and reading one value of each."""

from __future__ import annotations

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from costmodel.inputs.chakra.files import read_trace
from costmodel.inputs.chakra.groups import read_comm_groups
from costmodel.inputs.expressions import Expr, number, parse
from costmodel.inputs.fields import (
    Fields,
    is_list,
    one_or_more,
    read_choice,
    read_list,
    read_name,
    read_whole,
)
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import NUMBER, parse_quantity, read_quantity, read_shape
from costmodel.machines import Machine, load_machine
from costmodel.machines.machine import FAT_TREE_KEYS
from costmodel.machines.numbers import A_TIME, Range, read_number
from costmodel.studies.architecture import Architecture
from costmodel.studies.goodput import TOKENS
from costmodel.studies.serving import MODEL as SERVED_MODEL
from costmodel.studies.serving import SERVING_NUMBERS, SERVING_STRUCTURE, read_serving_setting
from costmodel.studies.training import (
    MODEL,
    ORDER,
    TRAINING_COUNTS,
    TRAINING_NUMBERS,
    TRAINING_STRUCTURE,
    read_training_setting,
    token_count,
)
from costmodel.studies.work import (
    AUTO,
    RECORDED,
    ROOFLINE,
    ROUTING,
    WORK_NUMBERS,
    read_algorithm,
    read_algorithms,
    read_collective,
    read_traffic,
)
from schedules.algorithm import Algorithm
from schedules.errors import InputError
from schedules.network import topology_name

STRUCTURAL = {
    "machine": "a preset, a path, or a machine written in place",
    "collective": "all_reduce, all_gather, broadcast and so on",
    "algorithm": "a built-in, auto (the default), an MSCCL .xml file, or file.py:function",
    "protocol": "one of the machine's protocols, low_latency, high_throughput, or auto (the default)",
    "dtype": "the element type; fp16 by default",
    "buffer_kind": "the memory that holds the slots; the first by default",
    "chunks": "the pipeline depth, or auto for the fastest; by default auto if the algorithm is, else 1",
    "root": "a rank of the group, or for lrab center (the default) or corner",
    "over": "the levels, or the named groups, that take part",
    "concurrent": "with over: every parallel group runs at once",
    "groups": "names for over, innermost first, such as {tp: 8, dp: 128}",
    "group_axes": "names for over that take whole axes of the machine, such as {tp: 2, dp: [0, 1]}",
    "ranks": "the first N ranks take part",
    "nodes": "spread the ranks evenly over this many nodes",
    "members": "a list of groups, each a list of ranks, all running at once",
    "split": "{colors, keys}: split each group as NCCL and MPI do",
    "mapping": "the device of each rank, as a list or a CUDA_VISIBLE_DEVICES string",
    "late": "start delays by machine rank, such as {3: 100 us}",
    "traffic": "for all_to_all: the fraction of size that each rank sends to each; rows, or a CSV file",
    "chakra": "a Chakra trace to run: the path of its files, less the .0.et",
    "comm_groups": "the groups that the trace names: ASTRA-sim's JSON file",
    "compute_time": "of the trace's compute nodes: recorded (the default) or roofline",
    "max_messages": "auto skips algorithms that send more messages than this",
}
_COUNTS = ("chunks", "ranks", "nodes", "slots", "rails", "max_messages")
_TAKE_LISTS = ("over", "members", "mapping", "traffic", "split", "links", "in_network")
_TAKE_MAPPINGS = (MODEL, "machine", "groups", "group_axes", "late", "split", "members", "comm_groups")
_TAKE_NAMES = ("buffer_kind", "dtype", "protocol", "home", "per", "spine", "routing")


class Settings:
    """The settings of a study's machines. Where `machine` is swept, those that all of them have."""

    def __init__(
        self, machines: Sequence[Machine], folder: Path | None, trains: bool = False, serves: bool = False
    ) -> None:
        self.machines, self.folder = machines, folder
        first = machines[0]
        self.ranges = {key: r for key, r in first.ranges.items() if all(key in m.ranges for m in machines)}
        self.ranges |= (
            WORK_NUMBERS | (TRAINING_NUMBERS if trains else {}) | (SERVING_NUMBERS if serves else {})
        )
        shared = [
            key for key in first.structural_settings if all(key in m.structural_settings for m in machines)
        ]
        self.structural = [*STRUCTURAL, *shared, *(TRAINING_STRUCTURE if trains else ())]
        self.structural += SERVING_STRUCTURE if serves else ()
        self.counts = [
            key
            for key in (*first.counts, *first.definitions)
            if key not in first.ranges and all(key in m.counts or key in m.definitions for m in machines)
        ]
        # The numeric settings that have a value before the study gives them one.
        self.given = {key for key in self.ranges if any(key in m.definitions for m in machines)}
        self.given |= WORK_NUMBERS.keys()
        self._hidden: Collection[str] = ()

    def without(self, names: Collection[str]) -> Settings:
        """The settings that are left when a study uses some of their names for other things."""
        rest = copy.copy(self)
        rest.ranges = {key: allowed for key, allowed in self.ranges.items() if key not in names}
        rest.structural = [key for key in self.structural if key not in names]
        rest._hidden = names
        return rest

    def with_routing(self) -> Settings:
        """Those of a study that has a dispatch or a combine. In any other, these names are free."""
        more = copy.copy(self)
        more.structural = [*self.structural, *ROUTING]
        return more

    def refuse_if_not_shared(self, key: str) -> None:
        """For a name that is not among the settings: say so if that is because only some machines have it."""
        for machine in self.machines:
            if key in machine.ranges or key in machine.structural_settings:
                raise InputError(
                    f"{key} is a setting of {machine.name}, but not of every machine in the study."
                )

    @property
    def names(self) -> list[str]:
        return [*self.structural, *self.ranges]

    def __contains__(self, key: str) -> bool:
        if key in self._hidden:
            return False
        return self.range_of(key) is not None or key in self.structural or key.startswith("groups.")

    def range_of(self, key: str) -> Range | None:
        """None unless the setting is numeric."""
        return A_TIME if key.startswith("late.") and key not in self._hidden else self.ranges.get(key)

    def read(self, key: str, value: Any, bare: bool) -> Any:
        """An `Expr` for a numeric setting. A count or a shape may hold expressions too."""
        if (allowed := self.range_of(key)) is not None:
            return read_number(token_count(value) if key == TOKENS else value, allowed, key, bare)
        kind = key.rpartition(".")[2]
        if value is None:
            raise InputError(f"{key} is empty. Give it a value, or leave it out.")
        if key == "chunks" and str(value).strip().lower() == AUTO:
            return AUTO
        if is_count(key):
            return _count(value, key)
        if key in TRAINING_STRUCTURE:
            return read_training_setting(key, value, self.folder)
        if key in SERVING_STRUCTURE:
            return read_serving_setting(key, value, self.folder)
        if key == "root":
            word = str(value).strip().lower()
            return word if word in ("center", "centre", "corner") else _count(value, key)
        if key == "machine":
            return load_machine(value, self.folder)
        if key == "algorithm" and isinstance(value, Mapping):
            return read_algorithms(value, self.folder)
        if key == "algorithm":
            return read_algorithm(value, self.folder) or "auto"
        if key == "traffic":
            return read_traffic(value, self.folder)
        if key == "chakra":
            return read_trace(value, self.folder)
        if key == "comm_groups":
            return read_comm_groups(value, self.folder)
        if key == "compute_time":
            return read_choice(value, key, (RECORDED, ROOFLINE))
        if key == "collective":
            return read_collective(value)
        if key == "group_axes":
            return read_group_axes(value)
        if key in ("groups", "late"):
            fields = Fields(value, key)
            return fields.each(lambda part, given: self.read(f"{key}.{part}", given, fields.bare))
        if kind == "shape":
            return _shape(value, key)
        if kind == "topology":
            topology_name(value)
        return read_name(value, key) if kind in (*_TAKE_NAMES, "topology") else value


def read_group_axes(value: object) -> dict[str, list[int]]:
    """The numbers of the axes that each named group takes."""

    def axes(group: str, given: object) -> list[int]:
        key = f"group_axes.{group}"
        return [read_whole(axis, key, 0) for axis in one_or_more(given, key)]

    return Fields(value, "group_axes").each(axes)


def is_count(key: str) -> bool:
    """Whether a structural setting is a whole number."""
    level, _, last = key.rpartition(".")
    if level and last in FAT_TREE_KEYS:  # Without a level, it is a name of the study's own.
        return last not in _TAKE_NAMES
    return last in _COUNTS or key.startswith("groups.") or key in (*ROUTING, *TRAINING_COUNTS)


def takes_list(key: str) -> bool:
    return key.rpartition(".")[2] in _TAKE_LISTS or key == ORDER or key.endswith(".failed")


def takes_mapping(key: str) -> bool:
    return key in _TAKE_MAPPINGS or key == SERVED_MODEL


def read_variable(value: Any, key: str) -> Expr:
    """A number with any unit or none, or an expression."""
    if isinstance(value, Expr):
        return value
    if not isinstance(value, str):
        return number(read_quantity(value, NUMBER, key))
    try:
        quantity = parse_quantity(value)
        return number(*quantity) if quantity else parse(value)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def expressions_in(value: Any) -> list[Expr]:
    """The expressions in what `Settings.read` returned."""
    if isinstance(value, Machine):
        return [expr for expr in value.definitions.values() if expr.op != "number"]
    if type(value) is tuple or type(value) is dict:
        parts = value.values() if isinstance(value, dict) else value
        return [part for part in parts if isinstance(part, Expr)]
    return [value] if isinstance(value, Expr) else []


def shown(key: str, value: Any) -> Any:
    """A structural value as a table has it: a whole number, a flag or text."""
    if key.endswith(".shape") and isinstance(value, tuple):
        is_one_number = len(value) == 1 and not isinstance(value[0], Expr)
        return value[0] if is_one_number else "x".join(map(str, value))
    if isinstance(value, Machine | Algorithm | Architecture):
        return value.name
    if value is None:
        return ""
    return value if isinstance(value, int | str) else _text(value)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_text(part)}" for key, part in value.items()) + "}"
    if is_list(value):
        return "[" + ", ".join(map(_text, value)) + "]"
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _count(value: Any, key: str) -> int | Expr:
    if type(value) is int and abs(value) < 2**53:
        return value
    expr = read_variable(value, key)
    if expr.op != "number":
        return expr
    if expr.dimension != NUMBER or not float(expr.value).is_integer():
        raise InputError(f"{key} is {excerpt(value)}. Write a whole number.")
    return int(expr.value)


def _shape(value: Any, key: str) -> tuple[int | Expr, ...]:
    """A plain shape, or else one with expressions. If it is neither, the error is that of the plain one."""
    try:
        return read_shape(value, key)
    except InputError as error:
        try:
            axes = [value] if isinstance(value, str) else read_list(value, key)
            shape = tuple(_count(axis, key) for axis in axes)
        except InputError:
            raise error from None
        if not expressions_in(shape):
            raise
        return shape
