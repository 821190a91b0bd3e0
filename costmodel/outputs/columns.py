"""What each column of a study's table is: its units, and the axes that it follows from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from costmodel.inputs.display import PER_SECOND, PLAIN, Units
from costmodel.inputs.expressions import Expr, dimension_of, name
from costmodel.inputs.units import NUMBER, RATE, TIME, Dimension
from costmodel.studies import Study
from costmodel.studies.axes import Choices
from costmodel.studies.results import PART_PREFIX
from costmodel.studies.written_units import units_of

if TYPE_CHECKING:
    import pandas as pd

SIZE_TWINS = {"size": "n_elem", "n_elem": "size"}  # A study gives one, and the other follows from it.
_LABELS = {"time_s": "time", "energy_J": "energy", "tokens_per_s": "tokens a second"}


class Meaning(NamedTuple):
    """`units` are those of a plain number unless the values are sure to be in bytes and seconds."""

    units: Units = PLAIN
    axes: frozenset[int] = frozenset()  # The indices of the study's axes that it depends on.
    results: frozenset[str] = frozenset()  # The engine's results that it depends on.
    name: str = ""  # If it is a plain copy of a setting, a variable or a result, that one's name.

    @property
    def dimension(self) -> Dimension:
        return self.units.dimension


def meaning_of(title: str, study: Study | None) -> Meaning:
    is_part_of_time = (study.key(title) if study else title).startswith(PART_PREFIX)
    if is_part_of_time or (study is None and title == "time_s"):
        return Meaning(Units(TIME), results=frozenset(["time_s"]), name=title)
    if study is None:
        return Meaning()
    expr = next(
        (column.expr for column in study.columns or () if column.title == title), name(study.key(title))
    )
    swept = {column.name: k for k, column in study.swept()}
    names = _rests_on(expr, study)
    return Meaning(
        _units(expr, study, names),
        frozenset(swept[key] for key in names if key in swept),
        frozenset(names.intersection(study.results)),
        str(expr.value) if expr.op == "name" else "",
    )


def column_label(title: str) -> str:
    """For an axis of a plot, whose ticks have the unit."""
    return _LABELS.get(title, title)


def is_label(title: str, study: Study) -> bool:
    """Whether a column holds the user's own names for the entries of an axis."""
    key = meaning_of(title, study).name
    return any(isinstance(c, Choices) and c.is_label and c.name == key for _, c in study.swept())


def naming_columns(table: pd.DataFrame, study: Study, titles: Sequence[str]) -> list[str]:
    """Some columns of axes, without those that a label on the same axis stands for."""
    axes = {title: meaning_of(title, study).axes for title in titles}

    def stands_for(label: str, title: str) -> bool:
        is_beside = axes[label] == axes[title] and title not in labels
        return is_beside and len(table.drop_duplicates([label, title])) == table[label].nunique()

    labels = [title for title in titles if is_label(title, study)]
    return [title for title in titles if not any(stands_for(label, title) for label in labels)]


def _units(expr: Expr, study: Study, names: set[str]) -> Units:
    dimension = dimension_of(expr, lambda key: study.dimensions.get(key, NUMBER))
    units = units_of(study, expr, dimension)
    if _is_rescaled(expr, study):
        return PLAIN
    if dimension != RATE or units.written or names & {"compute_rate", "operations"}:
        return units
    # Tokens, requests or steps a second are neither a frequency nor FLOP/s.
    is_in_the_name = any("_per_s" in key for key in names)
    return PLAIN if is_in_the_name else PER_SECOND


def _rests_on(expr: Expr, study: Study) -> set[str]:
    names = study.rests_on(expr)
    return names.union(*(study.rests_on(name(SIZE_TWINS[key])) for key in names & SIZE_TWINS.keys()))


def _is_rescaled(expr: Expr, study: Study) -> bool:
    """Whether a plain factor may have changed the unit, as in `latency_ns: time_s * 1e9`."""
    seen, pending = set[str](), [expr]
    while pending:
        part = pending.pop()
        if part.op in ("*", "/", "//") and any(
            not a.names and dimension_of(a, lambda _: NUMBER) == NUMBER for a in part.args
        ):
            return True
        if part.op == "name" and (key := str(part.value)) in study.metrics and key not in seen:
            seen.add(key)
            pending.append(study.metrics[key].expr)
        pending += part.args
    return False


def time_column(titles: list[str], study: Study | None) -> str | None:
    """The column that holds the time, under any name and in any unit."""
    if study is None or study.columns is None:
        return "time_s" if "time_s" in titles else None
    timed = [
        c for c in study.columns if c.title in titles and meaning_of(c.title, study).results == {"time_s"}
    ]
    return min(timed, key=lambda column: len(_rests_on(column.expr, study))).title if timed else None
