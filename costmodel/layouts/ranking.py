"""The order of priced layouts: the fastest first, and among near-ties the simplest."""

from __future__ import annotations

import numpy as np
import pandas as pd

from costmodel.layouts import megatron
from costmodel.studies.training import DEEPEP, DEFAULT_ORDER
from costmodel.workloads.transformer.layout import NONE, JobLayout
from schedules.arrays import Floats, Ints

NEAR_TIE = 0.01  # Times that differ by less than this share are closer than the model can tell apart.


def ranked(job: JobLayout, layouts: pd.DataFrame, time: Floats, memory: Floats) -> Ints:
    """The positions of the layouts that can run, best first.

    Times fall into bands that are `NEAR_TIE` wide, from the fastest. Within a band the simplest comes first.
    """
    feasible = np.flatnonzero(np.isfinite(time))
    if not len(feasible):
        return feasible
    layouts, time = layouts.iloc[feasible], time[feasible]
    band = np.floor(np.log(time / time.min()) / np.log1p(NEAR_TIE))
    return feasible[np.lexsort((memory[feasible], time, complexity(job, layouts), band))]


def complexity(job: JobLayout, layouts: pd.DataFrame) -> Floats:
    """A point for each thing that must be set up, tuned or debugged."""
    features = [
        *(layouts[axis] > 1 for axis in ("tp", "cp", "pp", "ep")),
        np.log2(layouts.interleave),
        job.model.layers % (layouts.pp * layouts.interleave) > 0,
        layouts.recompute != NONE,
        layouts.zero > 1,  # Stage 1 is the usual distributed optimizer.
        layouts.shard < layouts.cp * layouts.dp,
        layouts.tp_overlap,
        layouts.ep_overlap,
        layouts.dispatch == DEEPEP,
        layouts.order != DEFAULT_ORDER,
        4 * ~megatron.can_run(job, layouts),
    ]
    return np.sum(np.array(features, float), axis=0)
