"""An explanation in words and short tables, for a terminal or a page."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from costmodel.explanation.record import Explanation
from costmodel.inputs.display import Units
from costmodel.inputs.units import BANDWIDTH, format_size, format_time
from costmodel.outputs.escape import terminal_text
from costmodel.outputs.readable import aligned
from costmodel.outputs.wording import counted, shortened

_LONG_FRACTION = re.compile(r"^\d+\.\d{6,}")
_WIDTH = 100
_MOST_PHASES = 16
_MOST_LINKS = 4
_MOST_ROWS = 8


class SectionTable(NamedTuple):
    """`align` has "<" or ">" for each column."""

    titles: Sequence[str]
    align: str
    rows: Sequence[Sequence[str]]


class Section(NamedTuple):
    title: str
    tables: Sequence[SectionTable] = ()
    code: str = ""
    notes: Sequence[str] = ()


def headline(explanation: Explanation) -> str:
    what = explanation.what
    if explanation.algorithm not in ("", "auto", "program"):
        what += f", by {explanation.algorithm}"
    if not explanation.feasible:
        return f"{what}{'' if what == explanation.what else ','} is infeasible: {explanation.reason}."
    about = "about " if explanation.contended else ""
    bottleneck = f" The bottleneck is {explanation.bottleneck}." if explanation.bottleneck else ""
    return f"{what}, takes {about}{format_time(explanation.time_s)}.{bottleneck}"


def point_text(explanation: Explanation) -> str:
    """Long fractions, such as a search finds, are cut to five digits."""
    return ", ".join(
        f"{title} = {_LONG_FRACTION.sub(lambda digits: f'{float(digits[0]):.5g}', value)}"
        for title, value in explanation.point.items()
    )


def sections(explanation: Explanation) -> Iterator[Section]:
    n_algorithms = len(explanation.algorithms)
    if not explanation.feasible:
        if n_algorithms > 1 or (n_algorithms and not len(explanation.memories)):
            yield _algorithms(explanation)
        return
    if explanation.time_s:
        yield from _time(explanation)
    if len(explanation.links):
        yield _links(explanation)
    yield _bounds(explanation)
    yield _gains(explanation)
    if n_algorithms > 1:
        yield _algorithms(explanation)
    yield _formula(explanation)


def as_text(explanation: Explanation) -> str:
    lines = [
        explanation.study
        + (f", row {explanation.row}: {point_text(explanation)}" if explanation.point else "")
    ]
    for paragraph in (headline(explanation), *explanation.notes):
        lines += _wrapped(paragraph, "")
    for section in sections(explanation):
        lines += ["", section.title]
        for index, table in enumerate(section.tables):
            if index:
                lines.append("")
            lines += _table_lines(table)
        for line in section.code.splitlines():
            # Hide the other spaces, so that a line breaks only before a plus sign or after a comma.
            terms = line.replace(" ", "\0").replace("\0+\0", " +\0").replace(",\0", ", ")
            lines += [part.replace("\0", " ") for part in _wrapped(terms, "  ", "      ")]
        for note in section.notes:
            lines += _wrapped(note, "  ")
    return "\n".join(map(terminal_text, lines))


def percent(fraction: float) -> str:
    return f"{fraction:.1%}".replace("-0.0%", "0.0%")


def _wrapped(text: str, first: str, later: str = "") -> list[str]:
    indents = {"initial_indent": first, "subsequent_indent": later or first}
    return textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def _table_lines(table: SectionTable) -> list[str]:
    right = [k for k, side in enumerate(table.align) if side == ">"]
    return aligned([table.titles, *table.rows], right, "  ").splitlines()


def _seconds(time: float) -> str:
    if time < 0:
        return f"-{format_time(-time)}"
    return format_time(time) if time else "-"


def _ratio(time: float, other: float) -> str:
    return f"{time / other:,.2f}x" if other and math.isfinite(time) and math.isfinite(other) else "-"


def _time(explanation: Explanation) -> Iterator[Section]:
    def row(label: str, times: pd.Series) -> list[str]:
        split = [_seconds(times[column]) for column in ("latency_s", "bandwidth_s", "time_s")]
        return [label, *split, percent(times["time_s"] / explanation.time_s)]

    titles = ["latency", "bandwidth", "time", "share"]
    parts, phases = explanation.parts.set_index("part"), explanation.phases.set_index("phase")
    rows = [*(row(*item) for item in parts.iterrows()), row("total", parts.sum())]
    yield Section("Time by level and memory", [SectionTable(["part", *titles], "<>>>>", rows)])

    by_size = explanation.breakdown.sort_values("time_s", ascending=False, kind="stable")
    shown = phases.index.isin(phases.time_s.abs().nlargest(_MOST_PHASES).index)
    rows = [
        [*row(phase, times), shortened(by_size.part[by_size.phase == phase], 4)]
        for phase, times in phases[shown].iterrows()
    ]
    if not shown.all():
        rows.append([*row(counted(int((~shown).sum()), "other phase"), phases[~shown].sum()), ""])
    yield Section("Time by phase", [SectionTable(["phase", *titles, "parts, largest first"], "<>>>><", rows)])


def _links(explanation: Explanation) -> Section:
    links, units = explanation.links, explanation._link_units
    levels = [
        (level, f"{used:,} of {count:,}", format_size(carried), percent(mean), percent(peak))
        for level, used, count, carried, mean, peak in explanation.levels.itertuples(index=False)
    ]
    busiest = [
        (
            link,
            format_size(carried),
            units.get(level, Units(BANDWIDTH)).text(bandwidth),
            _seconds(busy),
            percent(utilisation),
        )
        for link, level, carried, bandwidth, busy, utilisation, *_ in links.head(_MOST_LINKS).itertuples(
            index=False
        )
    ]
    equals = int((links.busy_s >= links.busy_s[0] * (1 - 1e-9)).sum()) - 1
    note = f"The busiest is {links.link[0]}" + (f", tied with {counted(equals, 'other')}." if equals else ".")
    tables = [
        SectionTable(("level", "one-way links used", "bytes", "mean utilisation", "peak"), "<>>>>", levels),
        SectionTable(("busiest links", "bytes", "bandwidth", "busy", "utilisation"), "<>>>>", busiest),
    ]
    return Section("Links", tables, notes=[note])


def _bounds(explanation: Explanation) -> Section:
    bounds = {"this schedule": explanation.schedule_bound, "any algorithm": explanation.collective_bound}
    rows = [
        (whose, _seconds(bound.time_s), _ratio(explanation.time_s, bound.time_s), bound.why)
        for whose, bound in bounds.items()
        if bound is not None
    ]
    return Section("Lower bounds", [SectionTable(("for", "bound", "time / bound", "set by"), "<>><", rows)])


def _gains(explanation: Explanation) -> Section:
    gains = explanation.gains
    matters = gains[gains.saved.abs() >= 0.0005]
    rows = []
    for setting, change, time, saved, winner in matters.itertuples(index=False):
        if math.isfinite(time):
            new_winner = "" if winner == explanation.algorithm else winner
            rows.append([f"{change} {setting}", format_time(time), percent(saved), new_winner])
        else:
            rows.append([f"{change} {setting}", "does not fit", "-", ""])
    width = 4 if any(row[3] for row in rows) else 3
    table = SectionTable(
        ("change", "time", "saved", "new winner")[:width], "<>><"[:width], [r[:width] for r in rows]
    )
    idle = gains.setting.drop(matters.index)
    notes = [f"Next to nothing: {shortened(idle, 16)}."] if len(idle) else []
    return Section("What each change alone would buy", [table] if rows else [], notes=notes)


def _algorithms(explanation: Explanation) -> Section:
    table = explanation.algorithms[explanation.algorithms.best_depth]
    rows, best = [], table.time_s[0]
    for label, time, contended, reason, _ in table.head(_MOST_ROWS).itertuples(index=False):
        remark = "contended" if contended else ""
        rows.append((label, "-" if reason else format_time(time), _ratio(time, best), reason or remark))
    rest = table.algorithm[_MOST_ROWS:]
    notes = [f"Then: {shortened(rest)}."] if len(rest) else []
    return Section(
        "Algorithms", [SectionTable(("algorithm", "time", "against best", ""), "<>><", rows)], notes=notes
    )


def _formula(explanation: Explanation) -> Section:
    formula, notes = explanation.formula, []
    assert formula is not None
    if not formula.is_short:
        stages = formula.n_stages
        whole = f"a program of {stages:,} stages" if stages > 1 else "the largest of many paths"
        notes.append(f"This is what decides here, and it holds near this point. The whole model is {whole}.")
    if formula.left_out:
        notes.append(f"Left out, as they cost nothing here: {shortened(formula.left_out)}.")
    return Section("Formula", code=str(formula), notes=notes)
