"""A study's own variable, label or metric wins over any name that came after the first release.

Whoever adds a setting, a count or a result does nothing for this. Names are in lower case, and a study's own
name that meets a later one is held in upper case, which no expression can write. So the engines and the
results go on using the later name, and all that the user writes passes through `Study.key` or `Study.meant`.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import Fields
from costmodel.inputs.units import BANDWIDTH, NUMBER, RATE, SIZE, TIME, parse_quantity
from costmodel.studies.axes import Choices, Column, SweepAxis
from costmodel.studies.points import PointTable
from costmodel.studies.program_names import words_in
from costmodel.studies.results import results_on
from costmodel.studies.settings import Settings, expressions_in
from costmodel.studies.study import Formula, Study
from schedules.errors import InputError

_FIRST_DIMENSIONS = (NUMBER, SIZE, TIME, BANDWIDTH, RATE)
_FIRST_BLOCKS = (
    "format", "name", "description", "sweep", "points", "samples", "let", "metrics", "constraints", "columns",
    "plot", "objectives", "uncertain", "tensors", "program",
)  # fmt: skip
_WITHOUT_FORMULAS = ("name", "description", "plot", "objectives", "uncertain", "points", "machine")


def own_names(top: Fields, sweep: Fields, points: PointTable | None, settings: Settings) -> frozenset[str]:
    """The later names that a study, as it is written, takes for its own."""
    results = results_on(settings.machines, top)
    of_machines = {key for m in settings.machines for key in (*m.counts, *m.definitions, *m.ranges)}
    of_machines |= {key for machine in settings.machines for key in machine.structural_settings}

    def is_later(key: str) -> bool:
        return (key in settings or key in of_machines or key in results) and not settings.was_released(key)

    blocks = [top.optional(key, partial(Fields, what=key)) for key in ("let", "metrics")]
    own = {key for block in blocks if block for key in block.written if is_later(key)}
    for key, values, fields, stands_alone in _swept(sweep, points, settings):
        if not is_later(key):
            continue
        if key not in settings:  # Unless it is a setting of only some machines, which is refused later.
            own |= (
                {key} if key not in of_machines or not stands_alone or _is_used(key, top, settings) else set()
            )
        elif not _fits(key, values, fields.bare, settings) or (not stands_alone and _has_counts(values)):
            own |= {key} if not stands_alone or _is_used(key, top, settings) else set()
        elif _is_used(key, top, settings) and not _is_newer(key, values, top, settings):
            own.add(key)
            warnings.warn(
                f"{key} is swept and an expression uses it, so it is the study's own variable, and the "
                f"setting of that name does not change. To sweep the setting, sweep a variable x and write "
                f"{key}: x.",
                stacklevel=2,
            )
    return frozenset(own - top.written.keys())  # At the top of a study there are only settings.


def set_apart(study: Study) -> Study:
    """A study that has just been read, with its `own` names under their keys."""
    if not study.own:
        return study

    def value(given: Any) -> Any:
        if type(given) is dict:
            return {key: value(part) for key, part in given.items()}
        if type(given) is tuple:
            return tuple(map(value, given))
        return study.meant(given) if isinstance(given, Expr) else given

    def formula(given: Formula) -> Formula:
        return given._replace(expr=study.meant(given.expr))

    def column(given: Column) -> Column:
        given = replace(given, name=study.key(given.name))
        return replace(given, options=value(given.options)) if isinstance(given, Choices) else given

    return replace(
        study,
        fixed=value(dict(study.fixed)),
        numbers={study.key(key): value(expr) for key, expr in study.numbers.items()},
        axes=tuple(SweepAxis(study.key(a.name), tuple(map(column, a.columns))) for a in study.axes),
        metrics={study.key(key): formula(metric) for key, metric in study.metrics.items()},
        constraints=tuple(map(formula, study.constraints)),
        columns=study.columns and tuple(map(formula, study.columns)),
        places={study.key(key): place for key, place in study.places.items()},
    )


def _swept(
    sweep: Fields, points: PointTable | None, settings: Settings
) -> Iterator[tuple[str, Any, Fields, bool]]:
    """Each name with its values, where it is written, and whether it is an axis with nothing else on it."""
    for key in sweep.written:
        entries = sweep.get(key)
        is_linked = isinstance(entries, list | tuple) and any(isinstance(e, Mapping) for e in entries[:1])
        yield key, entries, sweep, not is_linked
        if is_linked and not settings.was_released(key):
            rows = [Fields(entry, f"an entry of {key}") for entry in entries if isinstance(entry, Mapping)]
            for name in dict.fromkeys(name for row in rows for name in row.written):
                yield name, [row.get(name) for row in rows], rows[0], "." in name
    if points is not None:
        yield from ((n, points.columns.get(n), points.columns, "." in n) for n in points.columns.written)


def _ends(values: Any) -> list[Any]:
    if isinstance(values, Mapping):
        return [Fields(values, "a range").get(side) for side in ("from", "to")]
    listed = isinstance(values, list | tuple | range) or np.ndim(values) > 0
    found = [*values[:1], *values[-1:]] if listed else [values]
    return [value.item() if isinstance(value, np.generic) else value for value in found if value is not None]


def _fits(key: str, values: Any, bare: bool, settings: Settings) -> bool:
    """Whether they could be meant for the setting. A word is no number."""
    try:
        found = [settings.read(key, value, bare) for value in _ends(values)]
    except InputError:
        return False
    if settings.range_of(key) is None:
        return "." in key
    return not any(expr.op in ("name", "text") for expr in found)


def _has_counts(values: Any) -> bool:
    """Numbers from 1 up with no unit, which are seldom seconds or joules."""
    quantities = [parse_quantity(str(value)) for value in _ends(values)]
    return any(quantity and quantity[0] >= 1 and quantity[1] == NUMBER for quantity in quantities)


def _is_used(key: str, top: Fields, settings: Settings) -> bool:
    """Only to show a name in a column, or to aim at it, is no use for a variable."""

    def values(given: Any) -> Iterator[str]:
        parts = given.values() if isinstance(given, Mapping) else given
        if isinstance(given, Mapping | list | tuple):
            yield from (word for part in parts for word in values(part))
        else:
            yield from words_in(given)

    blocks = {block: top.get(block) for block in top.written if block not in _WITHOUT_FORMULAS}
    columns = blocks.pop("columns", None)
    shown = columns.values() if isinstance(columns, Mapping) else ()
    return key in values([blocks, [text for text in shown if str(text).strip().lower() != key]]) or any(
        key in expr.names and key not in m.definitions
        for m in settings.machines
        for expr in expressions_in(m)
    )


def _is_newer(key: str, values: Any, top: Fields, settings: Settings) -> bool:
    """Whether the first release could not have read this study, for its keys, its machine or its values."""
    allowed, is_text = settings.range_of(key), any(isinstance(value, str) for value in _ends(values))
    return (
        any(written not in _FIRST_BLOCKS and not settings.was_released(written) for written in top.written)
        or any(key in m.definitions or key.partition(".")[0] in m.document for m in settings.machines)
        or (is_text and (allowed is None or allowed.dimension not in _FIRST_DIMENSIONS))
    )
