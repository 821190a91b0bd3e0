"""A few rows of a study's table, for pictures that cannot hold them all."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from costmodel.inputs.expressions import Expr, call, name
from costmodel.sweeps.layout import Output
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper
from schedules.arrays import Ints

if TYPE_CHECKING:
    import pandas as pd


def random_rows(n_points: int, most: int) -> Ints:
    """Every row, or `most` of them at random, in order."""
    if n_points <= most:
        return np.arange(n_points)
    return np.sort(np.random.default_rng(0).choice(n_points, most, replace=False, shuffle=False))


def stream_for(sweeper: Sweeper, rows: Ints, among_all: bool = False) -> Stream:
    """A stream that can give these rows. It samples `uncertain` only if columns or constraints need that.

    Win rates are then among these rows, or else `among_all` the study's.
    """
    stream, study = Stream(sweeper), sweeper.study
    if study.sampled_in([*(o.expr for o in sweeper.layout), *(c.expr for c in study.constraints)]):
        stream.sample(None if among_all else rows)
    return stream


def feasible_table(sweeper: Sweeper, rows: Ints, where: Expr | None = None) -> pd.DataFrame:
    """Those of some rows that are feasible, and meet the condition `where`."""
    stream = stream_for(sweeper, rows)
    kept = Output("kept", name("feasible") if where is None else call("and", name("feasible"), where))
    (is_kept,) = stream.blocks(lambda block: block.flat("kept"), [rows], [kept])
    return stream.table(rows[is_kept.astype(bool)])
