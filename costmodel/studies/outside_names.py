"""Checking an expression that comes from outside a study, such as a flag's, against the study's names."""

from __future__ import annotations

from dataclasses import replace

from costmodel.inputs.expressions import Expr, dimension_of
from costmodel.inputs.units import NUMBER
from costmodel.studies import Study
from costmodel.studies.axes import Choices
from costmodel.studies.names import RESULTS
from costmodel.studies.settings import Settings, is_count
from schedules.errors import InputError, suggest

_TEXT_RESULTS = ("bottleneck", "reason", "chosen", "chosen_protocol")


def resolved(expr: Expr, what: str, study: Study) -> Expr:
    """`expr` with its names and units checked. It may use what a metric may, and the study's `columns`."""
    known = _known(study)
    columns = {column.title.strip().lower(): column.expr for column in study.columns or ()}

    def resolve(part: Expr) -> Expr:
        if part.op != "name":
            return replace(part, args=tuple(map(resolve, part.args)))
        if part.value in columns:  # What the user sees in the table under that name.
            return columns[str(part.value)]
        if part.value not in known:
            advice = suggest(part.value, sorted({*known, *columns}))
            raise InputError(f'{what} uses "{part.value}", which is not known. {advice}')
        return part

    expr = resolve(expr)
    dimension_of(expr, lambda name: study.dimensions.get(name, NUMBER))
    return expr


def is_text(expr: Expr, study: Study) -> bool:
    if expr.op != "name":
        return expr.op == "text"
    name = str(expr.value)
    if name in study.metrics:
        return is_text(study.metrics[name].expr, study)
    if name in study.dimensions or is_count(name):
        return False
    for _, column in study.swept():
        if column.name == name and isinstance(column, Choices):
            return isinstance(column.shown[0], str)
    return name in _TEXT_RESULTS or name in _settings(study).structural


def _known(study: Study) -> set[str]:
    settings = _settings(study)
    names = {*RESULTS, *study.metrics, *study.dimensions, *study.numbers, *study.fixed, *settings.names}
    names |= {"n_ranks", "itemsize", *settings.machines[0].counts}
    names |= {column.name for _, column in study.swept()}
    return names | {f"groups.{key}" for groups in _values(study, "groups") for key in groups}


def _settings(study: Study) -> Settings:
    return Settings(_values(study, "machine"), study.folder)


def _values(study: Study, key: str) -> list:
    options = [o for _, c in study.swept() if isinstance(c, Choices) and c.name == key for o in c.options]
    return [value for value in (study.fixed.get(key), *options) if value is not None]
