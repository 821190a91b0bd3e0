"""Rows of a study with their breakdowns, packed for the page's script. `browser/table.js` unpacks them."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from costmodel.explanation.reporting.parts import cell_text
from costmodel.inputs.expressions import name
from costmodel.outputs.columns import column_label, meaning_of
from costmodel.studies import Study
from costmodel.studies.workloads import objectives_of
from costmodel.sweeps.excerpts import stream_for
from costmodel.sweeps.layout import Output
from costmodel.sweeps.sweeper import Sweeper
from schedules.arrays import Ints

_MOST_SPELLED = 500  # The script writes the numbers of a column that has more distinct ones.


@dataclass(frozen=True, eq=False)
class PageTable:
    """`titles` has the column for each expression, and `parts` the columns that each result divides into."""

    study: Study
    frame: pd.DataFrame
    titles: Mapping[str, str]
    parts: Mapping[str, Sequence[str]]

    @classmethod
    def priced(cls, sweeper: Sweeper, rows: Ints) -> PageTable:
        """The study's own columns, any others that the script needs, and those of `--breakdown`."""
        study, detailed = sweeper.study, sweeper.with_breakdown()
        for output in _needed(study):
            if all(str(output.expr) != str(other.expr) for other in detailed.layout):
                is_taken = any(output.title == other.title for other in detailed.layout)
                detailed.layout.append(output._replace(title=f"({output.title})") if is_taken else output)
        frame = stream_for(detailed, rows, among_all=True).table(rows)
        titles = {str(output.expr): output.title for output in reversed(detailed.layout)}
        parts: dict[str, list[str]] = {}
        for title in frame:
            whole, is_part, _ = meaning_of(title, study).name.lower().partition(".")
            if is_part and whole in study.results and whole not in study.shadowed:
                parts.setdefault(study.results[whole].title, []).append(title)
        return cls(study, frame, titles, parts)

    def index(self, title: str) -> int:
        return list(self.frame.columns).index(title)

    def title_of(self, key: str) -> str:
        """The column of a setting or a result."""
        return self.titles[str(name(key))]

    def packed(self, labels: Mapping[str, str]) -> dict[str, Any]:
        """As JSON can hold it. `labels` are the study's own words for some columns."""
        breakdowns = [
            {"title": whole, "parts": list(map(self.index, parts))}
            for whole, parts in sorted(self.parts.items(), key=lambda item: item[0] != "time_s")
        ]
        return {
            "columns": [self._column(title, labels.get(title, column_label(title))) for title in self.frame],
            "feasible": self.index(self.title_of("feasible")),
            "reason": self.index(self.title_of("reason")),
            "breakdowns": breakdowns,
        }

    def _column(self, title: str, label: str) -> dict[str, Any]:
        """Text and flags are packed as codes, and `texts` has the text for each."""
        column, units = self.frame[title], meaning_of(title, self.study).units
        is_number = column.dtype.kind in "fiu"
        if is_number:
            values = column.to_numpy(float)
            distinct = pd.unique(values[np.isfinite(values)])
            spelled = distinct.tolist() if len(distinct) <= _MOST_SPELLED else [v for v, _ in units.written]
            texts = [(value, cell_text(value, title, units)) for value in spelled]
        else:
            values, distinct = pd.factorize(column, use_na_sentinel=False)
            texts = [(code, cell_text(text, title, units)) for code, text in enumerate(distinct.tolist())]
        return {
            "title": title,
            "label": label,
            "isNumber": is_number,
            "isBinary": units.is_binary,
            "ladder": [unit._asdict() for unit in units.ladder],
            "texts": texts,
            "values": packed_numbers(values),
        }


def packed_numbers(values: np.ndarray) -> str:
    """Every bit is kept: little-endian doubles, deflated, in base 64."""
    return base64.b64encode(zlib.compress(np.asarray(values, "<f8").tobytes(), 3)).decode()


def _needed(study: Study) -> list[Output]:
    """What the page shows, even if the study's `columns` leave it out."""
    return [
        *(Output(column.title, name(column.name)) for _, column in study.swept()),
        *(Output(objective.title, objective.expr) for objective in objectives_of(study)),
        *(Output(key, name(key)) for key in ("time_s", "feasible", "reason")),
    ]
