"""The whole grid at a glance: a sentence and its pictures."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from costmodel.explanation.point import affordable_points
from costmodel.explanation.reporting.parts import Picture, picture_of
from costmodel.inputs.expressions import name
from costmodel.inputs.units import format_time
from costmodel.outputs.plots import plot_sweep
from costmodel.outputs.wording import counted
from costmodel.search import plot_winners
from costmodel.sweeps.excerpts import random_rows, stream_for
from costmodel.sweeps.layout import Output
from costmodel.sweeps.sweeper import Sweeper
from schedules.arrays import Ints
from schedules.errors import InputError

MOST_PLOTTED = 2_000_000
_LEAST_PLOTTED = 64


def sampled_rows(sweeper: Sweeper) -> Ints:
    """Every row, or as many as are quick to price and to draw, at random."""
    most = int(min(max(affordable_points(sweeper), _LEAST_PLOTTED), MOST_PLOTTED))
    return random_rows(sweeper.study.n_points, most)


def overview(sweeper: Sweeper, rows: Ints) -> tuple[str, list[Picture]]:
    study, table = sweeper.study, stream_for(sweeper, rows).table(rows)
    if study.columns is None:
        times = table["time_s"].to_numpy()
    else:
        times = np.broadcast_to(sweeper.rows(rows, [Output("time_s", name("time_s"))])["time_s"], len(rows))
    finite = times[np.isfinite(times)]
    facts = [f"{len(times) - len(finite):,} infeasible"] if len(finite) < len(times) else []
    if len(finite):
        low, high = format_time(finite.min()), format_time(finite.max())
        facts.append(f"a time of {low}" if low == high else f"times from {low} to {high}")
    sample = f". The plot has {len(rows):,} of them, drawn at random" if len(rows) < study.n_points else ""
    summary = f"{counted(study.n_points, 'point')}{sample}: {', '.join(facts)}."
    if study.n_points == 1 or not len(finite):
        return summary, []
    pictures = [picture_of(plot_sweep(table, study), "The study's results over its axes")]
    if not sample:
        with suppress(InputError):  # Only a study of algorithms over sizes and ranks has this map.
            pictures.append(picture_of(plot_winners(table, study), "Which algorithm wins where"))
    return summary, pictures
