"""What each column of a study's table is: its units, and the axes that it follows from."""

from __future__ import annotations

from typing import NamedTuple

from costmodel.inputs.expressions import Expr, dimension_of, name
from costmodel.inputs.units import NUMBER, RATE, TIME, Dimension
from costmodel.studies import Study
from costmodel.studies.results import PART_PREFIX

SIZE_TWINS = {"size": "n_elem", "n_elem": "size"}  # A study gives one, and the other follows from it.


class Meaning(NamedTuple):
    """`dimension` is that of a plain number unless the values are sure to be in bytes and seconds."""

    dimension: Dimension = NUMBER
    axes: frozenset[int] = frozenset()  # The indices of the study's axes that it depends on.
    results: frozenset[str] = frozenset()  # The engine's results that it depends on.
    name: str = ""  # If it is a plain copy of a setting, a variable or a result, that one's name.


def meaning_of(title: str, study: Study | None) -> Meaning:
    is_part_of_time = (study.key(title) if study else title).startswith(PART_PREFIX)
    if is_part_of_time or (study is None and title == "time_s"):
        return Meaning(TIME, results=frozenset(["time_s"]), name=title)
    if study is None:
        return Meaning()
    expr = next(
        (column.expr for column in study.columns or () if column.title == title), name(study.key(title))
    )
    swept = {column.name: k for k, column in study.swept()}
    names = _rests_on(expr, study)
    dimension = dimension_of(expr, lambda key: study.dimensions.get(key, NUMBER))
    counts_tokens = dimension == RATE and "tokens_per_s" in names  # Not to be shown in Hz or FLOP/s.
    return Meaning(
        NUMBER if counts_tokens or _is_rescaled(expr, study) else dimension,
        frozenset(swept[key] for key in names if key in swept),
        frozenset(names.intersection(study.results)),
        str(expr.value) if expr.op == "name" else "",
    )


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
