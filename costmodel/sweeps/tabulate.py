"""`sweep`: a whole study as one table."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.inputs.fields import read_whole
from costmodel.jobs.caveats import warn_of
from costmodel.jobs.job import Engine
from costmodel.model.job_model import CompiledEngine
from costmodel.model.kernels.threads import using_threads
from costmodel.studies import Study, StudySource, load_study
from costmodel.sweeps.grid import BLOCK_POINTS, Boxes
from costmodel.sweeps.sweeper import Progress, Sweeper, axis_titles
from costmodel.sweeps.table import check_rows, to_frame

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    study: StudySource,
    overrides: Mapping[str, Any] | None = None,
    *,
    breakdown: bool = False,
    engine: Engine | None = None,
    threads: int | None = None,
    block_size: int = BLOCK_POINTS,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Price every point of a study: a path, a shipped study's name or a dict. Returns a row for each.

    `overrides` fixes or sweeps settings. `breakdown` adds the parts of the time as columns. `progress` is
    called with each count of points done. Neither `threads` nor `block_size` changes a result.
    """
    study = load_study(study, overrides)
    check_rows(study.n_points)
    sweeper = Sweeper(study, engine, breakdown)
    boxes = Boxes(study.shape, read_whole(block_size, "block_size"))
    with_samples = _sampling(sweeper)
    with using_threads(threads):
        blocks = ((box.shape, sweeper.block(box, progress=progress)) for box in boxes)
        table = with_samples(to_frame(blocks, study.n_points, axis_titles(sweeper)))
    warn_of(sweeper.caveats)
    for axis in _idle_axes(sweeper, table):
        warnings.warn(f"the axis {axis} changes no result.", stacklevel=2)
    return table


def _sampling(sweeper: Sweeper) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """What adds the columns of the study's `uncertain` block. The block is checked now, before any work."""
    if "uncertain" not in sweeper.study.fields:
        return lambda table: table
    from costmodel.sweeps.sampling import with_uncertainty
    from costmodel.sweeps.uncertain import read_uncertainty

    uncertainty = read_uncertainty(sweeper)
    if not isinstance(sweeper.engine, CompiledEngine):
        warnings.warn("only the model samples uncertain figures. These are the stated ones.", stacklevel=3)
        return lambda table: table
    uncertainty.check_size(sweeper.study.n_points)
    return lambda table: with_uncertainty(sweeper, table, uncertainty)


def _idle_axes(sweeper: Sweeper, table: pd.DataFrame) -> list[str]:
    study: Study = sweeper.study
    own = axis_titles(sweeper)
    results = [o for o in sweeper.layout if o.title not in own and table[o.title].dtype.kind in "fib"]
    timed = [o for o in results if "time_s" in study.results_in(o.expr)]
    if not timed or not np.isfinite(table[timed[0].title].to_numpy()).any():
        return []
    grids = [table[output.title].to_numpy().reshape(study.shape) for output in results]

    def changes(grid: np.ndarray, axis: int) -> bool:
        along = np.moveaxis(grid, axis, 0)  # Most axes show their effect at once, in their last entry.
        return any(
            not np.array_equal(part, np.broadcast_to(along[:1], part.shape), True)
            for part in (along[-1:], along)
        )

    return [
        axis.name
        for k, axis in enumerate(study.axes)
        if len(axis) > 1 and not any(changes(grid, k) for grid in grids)
    ]
