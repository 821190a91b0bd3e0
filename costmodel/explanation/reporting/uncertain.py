"""What a study's uncertain figures do to its designs."""

from __future__ import annotations

import numpy as np

from costmodel.explanation.reporting.designs import MOST_DESIGNS, Best
from costmodel.explanation.reporting.parts import Picture, picture_of, table_of
from costmodel.explanation.text import Section, SectionTable
from costmodel.studies.results import PERCENTILES
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper
from costmodel.uncertainty import plot_uncertainty

MOST_SAMPLED = 2000  # In a larger grid, only the best designs compete.


def uncertainty_section(sweeper: Sweeper, best: Best) -> tuple[Section | None, list[Picture]]:
    study, table, among = sweeper.study, best.table, "the best designs"
    if "uncertain" not in study.fields or not len(table):
        return None, []
    if "effects" not in table.attrs:
        stream, rivals = Stream(sweeper), table.index.to_numpy()
        if study.n_points <= MOST_SAMPLED:
            rivals, among = np.arange(study.n_points), "all designs"
        stream.sample(rivals)
        table = stream.table(rivals)
    winners = table.sort_values(["win_rate", "time_p50_s"], ascending=[False, True]).head(MOST_DESIGNS)
    titles = [t for t in (*table.attrs["axes"], *PERCENTILES, "win_rate", "feasible_rate") if t in table]
    tables = [table_of(winners[titles], study)]
    if effects := table.attrs["effects"]:
        rows = [
            (e["setting"], e["range"], f"{e['effect']:.1%}", f"{e['at_low']:+.1%}", f"{e['at_high']:+.1%}")
            for e in effects
        ]
        tables.append(
            SectionTable(("figure", "range", "effect on the time", "at low", "at high"), "<<>>>", rows)
        )
    each = f", for each {' and '.join(table.attrs['per'])}" * bool(table.attrs["per"])
    title = f"Every design is priced on the same samples. Wins are counted among {among}{each}."
    picture = picture_of(
        plot_uncertainty(table, study), "The spread of each design's time, and what causes it"
    )
    return Section(title, tables), [picture]
