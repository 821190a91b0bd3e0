"""A plan as a notebook shows it."""

from __future__ import annotations

import pandas as pd

from costmodel import cards
from costmodel.inputs.units import format_size, format_time
from costmodel.layouts.space import telling_keys

_MOST_ROWS = 10
_RESULTS = {
    "time_s": ("step", format_time),
    "tokens_per_s": ("tokens/s", "{:,.0f}".format),
    "mfu": ("MFU", "{:.1%}".format),
    "memory_bytes": ("memory", format_size),
    "bubble_s": ("bubble", format_time),
    "exposed_s": ("exposed communication", format_time),
}


def plan_card(table: pd.DataFrame, verdict: str) -> str:
    """The verdict and the fastest layouts, each with the row number that `study` and `plot` take."""
    fastest = table.head(_MOST_ROWS)
    keys = telling_keys(fastest.to_dict("records"))
    columns = {"row": range(len(fastest)), **{key: fastest[key] for key in keys}}
    columns |= {title: map(written, fastest[key]) for key, (title, written) in _RESULTS.items()}
    rest = len(table) - len(fastest)
    return cards.card(
        "Training plan",
        *map(cards.paragraph, verdict.splitlines()),
        cards.table(list(columns), zip(*columns.values(), strict=True), ">" * len(columns)),
        cards.paragraph(f"The other {rest:,}, and more columns, are in .table." if rest else ""),
    )
