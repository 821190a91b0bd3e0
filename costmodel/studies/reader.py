"""Reading a study from a shipped name, a file or a mapping."""

from __future__ import annotations

import difflib
import math
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from costmodel.inputs.expressions import Expr, name
from costmodel.inputs.fields import Fields, one_or_more, read_list
from costmodel.inputs.formats import upgraded_study
from costmodel.inputs.limits import MAX_AXES, MAX_POINTS
from costmodel.inputs.shipped import find_file
from costmodel.inputs.text import excerpt
from costmodel.inputs.yaml_files import load_yaml
from costmodel.machines import Machine, change_machine, load_machine
from costmodel.machines.numbers import RATIOS
from costmodel.studies.axes import Choices, Column, Numbers, SweepAxis
from costmodel.studies.axis_reader import AxisReader
from costmodel.studies.names import built_in_names, check_cycles, read_condition, with_names
from costmodel.studies.overrides import overridden
from costmodel.studies.points import PointTable, check_whole_as_typed, read_points
from costmodel.studies.program_names import routes_tokens
from costmodel.studies.ranges import sampled
from costmodel.studies.scoping import key_of, resolve
from costmodel.studies.serving import SERVING, flatten_serving
from costmodel.studies.settings import Settings, read_variable, takes_list
from costmodel.studies.study import Formula, Study
from costmodel.studies.swept_names import SweptNames
from costmodel.studies.training import TRAINING, flatten_training
from costmodel.studies.work import ROUTING
from costmodel.types import StudyDict
from schedules.errors import InputError, located, suggest

StudySource = Study | StudyDict | Mapping[str, Any] | str | os.PathLike[str]

BLOCKS = (
    "format", "name", "description", "sweep", "points", "samples", "let", "metrics", "constraints", "columns",
    "plot", "objectives", "uncertain", "tensors", "program", TRAINING, SERVING,
)  # fmt: skip


def load_study(
    source: StudySource, overrides: Mapping[str, Any] | None = None, *, to_search: bool = False
) -> Study:
    """Read and check a study. `overrides` fixes or sweeps settings and variables, as `--set` does.

    With `to_search`, the objective is the least time unless the study has others, and a range needs only
    its ends.
    """
    path = None
    if isinstance(source, Study):
        if not overrides:
            return source
        document, path = source.fields.mapping, source.path
    elif isinstance(source, Mapping):
        document = source
    elif isinstance(source, str | os.PathLike):
        path = find_file(source, "studies")
        document = load_yaml(path)
    else:
        raise InputError(f'the study is "{excerpt(source)}". Give a path, a shipped study\'s name or a dict.')
    with located(str(path or "")):
        document = upgraded_study(document)
        document = _flat(overridden(_flat(document), overrides) if overrides else document)
        if to_search and "objectives" not in Fields(document, "the study"):
            document = overridden(document, {"objectives": "time_s"})
        return _read(Fields(document, "the study"), path)


def _flat(document: Mapping[str, Any]) -> Mapping[str, Any]:
    return flatten_serving(flatten_training(document))


def _read(top: Fields, path: Path | None) -> Study:
    sweep, let, metrics = (_block(top, key) for key in ("sweep", "let", "metrics"))
    folder = path.parent if path else None  # As the user wrote it, for messages.
    points = top.optional("points", lambda value: read_points(value, folder))
    settings = Settings(_machines(top, sweep, points, folder), folder, TRAINING in top, SERVING in top)
    if routes_tokens(top, sweep, points.columns if points else None):
        settings = settings.with_routing()

    built_in, defined = built_in_names(settings, top), {*let.written, *metrics.written}
    defined |= SweptNames(top, sweep, points, settings, built_in | defined).variables_and_labels()
    shadowed = frozenset(key for key in defined if key in built_in or key in settings)

    fixed, numbers, places = _fixed_settings(top, settings)
    variables = let.each(lambda key, value: read_variable(value, key))
    check_cycles(variables, {key: let.place(key) for key in variables})
    spacing_optional = "objectives" in top or "samples" in top
    reader = AxisReader(settings.without(shadowed), variables, spacing_optional, "samples" in top)
    axes = [_resolved_axis(axis, shadowed) for axis in _axes(top, sweep, points, reader)]

    for written, expr in variables.items():
        key = key_of(written, shadowed)
        numbers[key], places[key] = expr, let.place(written)
    swept: set[str] = set()
    for column in (column for axis in axes for column in axis.columns):
        if column.name in swept or column.name in fixed or column.name in numbers:
            twice = "swept twice" if column.name in swept else "both fixed and swept"
            raise InputError(_at(column.place, f"{column.name} is {twice}. Keep one."))
        swept.add(column.name)
        places[column.name] = column.place

    constraints = top.optional("constraints", lambda value: _constraints(value, top.place("constraints")), ())
    study = Study(
        name=top.optional("name", str, path.stem if path else "study"),
        fields=top,
        folder=path.absolute().parent if path else None,
        path=path,
        fixed=_resolved(fixed, shadowed),
        numbers=_resolved(numbers, shadowed),
        axes=tuple(axes),
        metrics={key_of(key, shadowed): m for key, m in _resolved(_formulas(metrics), shadowed).items()},
        constraints=_resolved(constraints, shadowed),
        columns=_resolved(top.optional("columns", _columns), shadowed),
        places=places,
        machines=settings.machines,
        shadowed=shadowed,
        pinned=frozenset(column.name for axis in axes for column in axis.columns if _has_one_value(column)),
    )
    return with_names(study, settings)


def _has_one_value(column: Column) -> bool:
    """A range has more, even if it has not been given points, as a search may take any."""
    if not isinstance(column, Numbers) or (column.bounds and column.bounds.low < column.bounds.high):
        return False
    return bool((column.values == column.values[:1]).all())


def _block(top: Fields, key: str) -> Fields:
    return top.optional(key, lambda value: Fields(value, key), Fields({}, key))


def _fixed_settings(
    top: Fields, settings: Settings
) -> tuple[dict[str, Any], dict[str, Expr], dict[str, str]]:
    """The structural and the numeric settings at the top of a study, and each key's file and line."""
    structural, numeric = dict[str, Any](), dict[str, Expr]()
    places = {key: top.place(key) for key in top.written}
    for key, written in top.written.items():
        with located(places[key]):
            if ratios := _both_ratios(top, key, settings):
                numeric |= {ratio: settings.read(ratio, value, top.bare) for ratio, value in ratios.items()}
                places |= dict.fromkeys(ratios, places[key])
            elif key not in BLOCKS:
                _check_fixed(settings, key, written, top.get(key))
                check_whole_as_typed(top, key, settings)
                if key == "machine":
                    structural[key] = settings.machines[0]
                elif settings.range_of(key) is None:
                    structural[key] = settings.read(key, top.get(key), top.bare)
                else:
                    numeric[key] = settings.read(key, top.get(key), top.bare)
    if "traffic" in structural and (collective := structural.get("collective", "all_to_all")) != "all_to_all":
        raise InputError(_at(places["traffic"], f"traffic is for all_to_all, not {collective}."))
    return structural, numeric, places


def _resolved(value: Any, shadowed: Collection[str]) -> Any:
    """What has been read, with the names in all its expressions replaced by their keys."""
    if not shadowed:
        return value
    if isinstance(value, Expr):
        return resolve(value, shadowed)
    if isinstance(value, Formula):
        return value._replace(expr=resolve(value.expr, shadowed))
    if type(value) is dict:
        return {key: _resolved(part, shadowed) for key, part in value.items()}
    if type(value) is tuple:
        return tuple(_resolved(part, shadowed) for part in value)
    return value


def _resolved_axis(axis: SweepAxis, shadowed: Collection[str]) -> SweepAxis:
    columns: list[Column] = []
    for column in axis.columns:
        if isinstance(column, Choices):
            column = replace(column, options=_resolved(column.options, shadowed))
        columns.append(replace(column, name=key_of(column.name, shadowed)))
    return SweepAxis(key_of(axis.name, shadowed), tuple(columns))


def _machines(top: Fields, sweep: Fields, points: PointTable | None, folder: Path | None) -> list[Machine]:
    """Every machine that the study names, since their levels and memories decide what settings there are."""
    if "machine" in top:
        return [top.required("machine", lambda value: load_machine(value, folder))]
    machines = []
    for key in sweep.written:
        entries = sweep.get(key)
        with located(sweep.place(key)):
            if key == "machine":
                entries = read_list(entries, "machine, under sweep,")
            elif isinstance(entries, list | tuple):
                entries = [
                    Fields(entry, key).get("machine") for entry in entries if isinstance(entry, Mapping)
                ]
            else:
                continue
            machines += [load_machine(entry, folder) for entry in entries if entry is not None]
    if points is not None and "machine" in points.columns:
        with located(top.place("points")):
            names = dict.fromkeys(map(str, read_list(points.columns.get("machine"), "machine")))
            machines += [load_machine(name, folder) for name in names]
    if not machines:
        if "levels" in top:
            raise InputError("this is a machine, not a study. Name it in a study, or use costmodel predict.")
        for key in top.written:
            if key not in BLOCKS and difflib.get_close_matches(key, ["machine"]):
                raise InputError(_at(top.place(key), f'"{key}" is not a setting. Did you mean "machine"?'))
        raise InputError('the study needs "machine": a preset, a path, or a machine written in place.')
    return machines


def _both_ratios(top: Fields, key: str, settings: Settings) -> dict[str, Any]:
    """The two settings that a list of oversubscriptions stands for, on a fat tree of three tiers."""
    level, _, last = key.partition(".")
    value = top.get(key)
    if last != RATIOS[0] or key not in settings or not isinstance(value, list | tuple) or len(value) != 2:
        return {}
    changes = {other: top.get(other) for other in (f"{level}.topology", f"{level}.shape") if other in top}
    keys = [f"{level}.{ratio}" for ratio in RATIOS]
    if keys[1] in top or keys[1] not in change_machine(settings.machines[0], changes).definitions:
        return {}
    return dict(zip(keys, value, strict=True))


def _check_fixed(settings: Settings, key: str, written: Any, value: Any) -> None:
    if key not in settings:
        if key in ROUTING:
            raise InputError(f"{key} is for dispatch and combine, and the study has neither.")
        settings.refuse_if_not_shared(key)
        known = [*settings.names, *BLOCKS]
        raise InputError(f'"{excerpt(written)}" is not a setting. {suggest(key, known)}')
    if isinstance(value, list) and not takes_list(key) and not key.endswith(".shape"):
        raise InputError(f"{key} has a list of values. To sweep it, move it under sweep.")


def _axes(top: Fields, sweep: Fields, points: PointTable | None, reader: AxisReader) -> list[SweepAxis]:
    """The counts are checked as the axes come, so that a grid past a limit is not built first."""
    n_axes = len(sweep.written) + (points is not None)
    if not reader.is_sampled:
        _check_axis_count(n_axes)
    axes: list[SweepAxis] = []
    for key in sweep.written:
        with located(sweep.place(key)):
            axes.append(reader.axis(sweep, key))
            choices = [c for c in axes[-1].columns if isinstance(c, Choices) and not c.is_label]
            reader.n_structures *= max((len(column.options) for column in choices), default=1)
            _check_size(axes, at_least=len(axes) < n_axes)
    if points is not None:
        with located(top.place("points")):
            axes.append(reader.table(points))
    if reader.is_sampled:
        axes = top.required("samples", lambda value: sampled(axes, value))
        _check_axis_count(len(axes))
    _check_size(axes, at_least=False)
    return axes


def _check_axis_count(count: int) -> None:
    if count > MAX_AXES:
        raise InputError(f"sweep has {count} axes, and the limit is {MAX_AXES}. Link some, or use points.")


def _check_size(axes: list[SweepAxis], at_least: bool) -> None:
    if (n_points := math.prod(map(len, axes))) > MAX_POINTS:
        count = f"at least {n_points:,}" if at_least else f"{n_points:,}"
        raise InputError(f"the grid has {count} points, and the limit is {MAX_POINTS:,}. Use samples.")


def _formulas(fields: Fields) -> dict[str, Formula]:
    exprs = fields.each(lambda key, value: read_variable(value, key))
    return {key: Formula(str(fields.written[key]), expr, fields.place(key)) for key, expr in exprs.items()}


def _columns(value: Any) -> tuple[Formula, ...]:
    """A list of names, or a mapping from titles to expressions."""
    if isinstance(value, list | tuple) and value:
        return tuple(Formula(title, name(title.strip().lower())) for title in dict.fromkeys(map(str, value)))
    fields = Fields(value, "columns")
    if not fields.written:
        raise InputError("columns is empty. Name some, or leave it out.")
    return tuple(_formulas(fields).values())


def _constraints(value: Any, place: str) -> tuple[Formula, ...]:
    return tuple(
        Formula(str(text).strip(), read_condition(text), place) for text in one_or_more(value, "constraints")
    )


def _at(place: str, message: str) -> str:
    return f"{place}: {message}" if place else message
