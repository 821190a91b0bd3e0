"""The distinct structures in a study's grid (points that share a schedule), and the design of each."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, evaluate_number, number
from costmodel.inputs.limits import MAX_STRUCTURES
from costmodel.machines import change_machine
from costmodel.machines.machine import ECMP, ROUTING, SPRAY
from costmodel.programs.activity import doing
from costmodel.programs.design import Design, start_design
from costmodel.programs.ranks import RANK_SETTINGS, DoesNotFit
from costmodel.programs.sites import SWEPT
from costmodel.studies.axes import Choices, Column, Numbers, SweepAxis, check_structures
from costmodel.studies.serving import SERVING
from costmodel.studies.settings import expressions_in, is_count, shown
from costmodel.studies.study import Study
from costmodel.studies.training import SHORTLIST, TRAINING
from costmodel.studies.work import AUTO
from costmodel.workloads.collective import collective_design
from schedules.arrays import Ints
from schedules.errors import InputError, located

Key = tuple[int, ...]  # For each axis, which of its distinct structural values.
_MAX_CACHED, _MAX_CACHED_RANKS = 8192, 2**24  # Designs past either are made again when they are needed.


class _Designs(Mapping[Key, Design]):
    """The designs in the grid's order, built on demand and cached up to a limit."""

    def __init__(self, study: Study, firsts: list[Ints]) -> None:
        self._study, self._firsts = study, firsts
        self._kept, self._kept_ranks = dict[Key, Design](), 0

    def __len__(self) -> int:
        return math.prod(map(len, self._firsts))

    def __iter__(self) -> Iterator[Key]:
        return itertools.product(*(range(len(first)) for first in self._firsts))

    def __getitem__(self, key: Key) -> Design:
        return self._kept.get(key) or self.made(key, [])

    def made(self, key: Key, misfits: list[InputError]) -> Design:
        try:
            entries = [int(firsts[k]) for firsts, k in zip(self._firsts, key, strict=True)]
            design = _design(self._study, entries, misfits)
        except InputError as error:
            with located(_location_of(error, self._study)):
                raise
        if len(self._kept) < _MAX_CACHED and self._kept_ranks < _MAX_CACHED_RANKS:
            self._kept[key] = design
            self._kept_ranks += design.n_ranks * len(design.groups)
        return design


class Structures:
    """`kinds[k]` maps each entry of axis `k` to element `k` of a `Key`. Construction checks every design."""

    def __init__(self, study: Study) -> None:
        self.study = study
        parts = [axis_kinds(axis, study.structural) for axis in study.axes]
        self.kinds = [kinds for kinds, _ in parts]
        self._firsts = [first for _, first in parts]
        check_structures(math.prod(map(len, self._firsts)))
        self.designs = _Designs(study, self._firsts)
        first_misfits: list[InputError] = []
        all_misfit = True
        for key in self.designs:
            misfits: list[InputError] = []
            with doing("checking", self.name(key)):
                self.designs.made(key, misfits)
            first_misfits = first_misfits or misfits
            all_misfit = all_misfit and bool(misfits)
        if all_misfit:
            with located(_location_of(first_misfits[0], study)):
                raise InputError(str(first_misfits[0]))

    @property
    def first_rows(self) -> Ints:
        """Where each structure first comes in the table."""
        rows = np.zeros(1, np.int64)
        for first, length in zip(self._firsts, self.study.shape, strict=True):
            rows = np.add.outer(rows * length, first).ravel()
        return rows

    @property
    def run_length(self) -> int:
        """How many consecutive rows are sure to share a structure."""
        last = max((k for k, first in enumerate(self._firsts) if len(first) > 1), default=-1)
        return math.prod(self.study.shape[last + 1 :])

    def name(self, key: Key) -> str:
        """Such as "structure 3 of 8 (algorithm ring, chunks 4)"."""
        if len(self.designs) == 1:
            return "the study's one structure"
        index = np.ravel_multi_index(key, [len(first) for first in self._firsts])
        values = [
            f"{c.title} {c.shown[c.codes[entry]] if isinstance(c, Choices) else f'{c.values[entry]:g}'}"
            for k, c in self.study.swept()
            if len(self._firsts[k]) > 1 and _is_structural(c, self.study.structural)
            for entry in [self._firsts[k][key[k]]]
        ]
        return f"structure {index + 1:,} of {len(self.designs):,} ({', '.join(values)})"


def _is_structural(column: Column, structural: frozenset[str]) -> bool:
    return column.name in structural or (isinstance(column, Choices) and not column.is_label)


def axis_kinds(axis: SweepAxis, structural: frozenset[str]) -> tuple[Ints, Ints]:
    """The kind of each entry, and the first entry of each kind."""
    kinds = np.zeros(len(axis), np.int64)
    first = kinds[:1]
    for column in axis.columns:
        if _is_structural(column, structural):
            if isinstance(column, Numbers) and len(column) > MAX_STRUCTURES:  # Before the slower numbering.
                ordered = np.sort(column.values)
                check_structures(1 + int(np.count_nonzero(ordered[1:] != ordered[:-1])), at_least=True)
            if isinstance(column, Choices):
                codes = column.codes
            else:
                codes = np.unique(column.values, return_inverse=True)[1]
            _, first, kinds = np.unique(kinds * len(axis) + codes, return_index=True, return_inverse=True)
    return kinds, first


def started_design(
    study: Study, entries: list[int], misfits: list[InputError] | None = None
) -> tuple[Design, dict[str, Expr]]:
    """The machine and the settings at one entry of each axis, with no work yet. Also its numbers."""
    settings, numbers = dict(study.fixed), dict(study.numbers)
    for k, column in study.swept():
        if isinstance(column, Numbers):
            numbers[column.name] = number(column.values[entries[k]], column.dimension)
        elif (option := column.options[column.codes[entries[k]]]) is not None:
            if column.name in study.dimensions and isinstance(option, Expr):
                numbers[column.name] = option
            elif not column.is_label or column.name in study.structural:
                settings[column.name] = option
    for key in (study.structural & numbers.keys()) - study.dimensions.keys():  # A program's text variables.
        settings[key] = numbers.pop(key).value
    if "machine" not in settings:
        raise InputError("machine is missing from an entry of its axis.")
    if study.shadowed:
        machine = settings["machine"]
        resolved = study.machine_expressions(machine).items()
        numbers = {key: expr for key, expr in resolved if expr != machine.definitions[key]} | numbers
    if "size" in numbers and "n_elem" in numbers:
        raise InputError("size and n_elem are both given. Keep one.")
    sizes = {key: settings.pop(key) for key in list(settings) if key.startswith("groups.")}
    if sizes:
        settings["groups"] = {
            **settings.get("groups", {}),
            **{k.removeprefix("groups."): v for k, v in sizes.items()},
        }
    return _started(settings, numbers, [] if misfits is None else misfits), numbers


def _design(study: Study, entries: list[int], misfits: list[InputError]) -> Design:
    design, numbers = started_design(study, entries, misfits)
    if design.reason:
        return design
    swept = frozenset(column.name for _, column in study.swept() if isinstance(column, Numbers))
    design = replace(design, settings={**design.settings, SWEPT: swept - study.structural - study.pinned})
    if SERVING in study.fields:
        from costmodel.workloads.transformer.serving.design import serving_design

        if (
            any(key in study.fields for key in ("program", "tensors", TRAINING))
            or "chakra" in design.settings
        ):
            raise InputError(
                "serving writes the program, so leave out training, program, tensors and chakra."
            )
        return serving_design(design, numbers)
    if TRAINING in study.fields:
        from costmodel.workloads.transformer.design import training_design

        if "program" in study.fields or "tensors" in study.fields or "chakra" in design.settings:
            raise InputError("training writes the program, so leave out program, tensors and chakra.")
        return training_design(design, numbers)
    if "chakra" in design.settings:
        from costmodel.workloads.chakra.design import trace_design

        return trace_design(design, study)
    for key in ("comm_groups", "compute_time"):
        if key in design.settings:
            raise InputError(f"{key} is for a trace, and the study has none. Add chakra: PREFIX.")
    if "program" in study.fields or "tensors" in study.fields:
        from costmodel.workloads.tensors.design import program_design

        try:
            return program_design(design, study)
        except DoesNotFit as error:
            misfits.append(error)
            return replace(design, reason=str(error).rstrip("."))
    return collective_design(design, study.folder)


def _started(settings: dict[str, Any], numbers: Mapping[str, Expr], misfits: list[InputError]) -> Design:
    """Work out the expressions in structural settings: shapes first, and last what may use `n_ranks`."""
    counts = {key: value for key, value in settings.items() if is_count(key) and value != AUTO}
    counts |= {f"groups.{key}": value for key, value in settings.get("groups", {}).items()}
    known = {key: value if isinstance(value, Expr) else number(value) for key, value in counts.items()}
    settings |= _shapes(settings, {**known, **numbers})
    if any(isinstance(value, Expr) for value in counts.values()):
        reshaped = {
            key: value for key, value in settings.items() if key.endswith((".shape", ".topology", ".links"))
        }
        machine = change_machine(settings["machine"], reshaped)
        scope = {
            **{key: number(count) for key, count in machine.counts.items()},
            **machine.definitions,
            **known,
            **numbers,
        }
        for key in [key for key in settings if key == "groups" or (is_count(key) and key != "chunks")]:
            settings[key] = _evaluated(settings[key], key, scope)
    try:
        design = start_design(settings, numbers)
    except DoesNotFit as error:
        misfits.append(error)
        whole = {key: value for key, value in settings.items() if key not in RANK_SETTINGS}
        design = replace(start_design(whole, numbers), reason=str(error).rstrip("."))

    if "group_axes" in design.settings:
        settings["groups"] = design.settings["groups"]
    machine = design.machine
    defaults = {
        "chunks": 1,
        "ranks": machine.n_live_ranks,
        "nodes": design.n_nodes,
        "slots": machine.slots or math.inf,
    }
    definitions = {**{key: number(value) for key, value in defaults.items()}, **known, **design.definitions}
    settings |= {
        key: _evaluated(settings[key], key, definitions) for key in ("chunks", "root") if key in settings
    }
    labels = {"home": machine.home or ""}
    for level in machine.document["levels"]:
        labels[f"{level['name']}.topology"] = str(level["topology"]).lower()
    labels |= {f"{level.name}.{ROUTING}": ECMP if level.hashing else SPRAY for level in machine.levels}
    labels |= {f"{level.name}.shape": "x".join(map(str, level.topology.shape)) for level in machine.levels}
    cheap = {
        key: value
        for key, value in settings.items()
        if key not in ("members", "traffic", SHORTLIST) and not is_count(key)
    }
    labels |= {key: str(shown(key, value)) for key, value in cheap.items()}
    return replace(design, settings=settings, definitions=definitions, labels={**labels, **design.labels})


def _shapes(settings: Mapping[str, Any], definitions: Mapping[str, Expr]) -> dict[str, tuple[int, ...]]:
    """A shape may use the size of any level whose shape is written out, or is worked out before its own."""
    shapes = {
        level.name: settings.get(f"{level.name}.shape", level.topology.shape)
        for level in settings["machine"].levels
    }
    for level, shape in shapes.items():
        sizes = {f"{key}.size": number(math.prod(s)) for key, s in shapes.items() if not expressions_in(s)}
        shapes[level] = _evaluated(shape, f"{level}.shape", {**sizes, **definitions})
    return {key: shapes[level] for level in shapes if (key := f"{level}.shape") in settings}


def _evaluated(value: Any, key: str, definitions: Mapping[str, Expr]) -> Any:
    if isinstance(value, tuple):
        return tuple(_evaluated(part, key, definitions) for part in value)
    if isinstance(value, dict):
        return {name: _evaluated(part, f"{key}.{name}", definitions) for name, part in value.items()}
    if not isinstance(value, Expr):
        return value
    try:
        result = evaluate_number(value, Scope(definitions))
    except InputError as error:
        raise InputError(f"{key} cannot be worked out: {error}") from None
    if not math.isfinite(result) or abs(result - round(result)) > 1e-9:
        raise InputError(f'{key} is "{value}", which comes to {result:g}. It must be a whole number.')
    return round(result)


def _location_of(error: InputError, study: Study) -> str:
    """The line of the first setting that a message names."""
    words = re.findall(r"[\w.]*\w", str(error))
    named = [word for word in words if word in study.places and word not in ("machine", "name")]
    named += [
        key
        for word in words
        for key in study.places
        if key.startswith(word + ".") and key not in study.dimensions
    ]
    return study.places[named[0]] if named else str(study.path or "")
