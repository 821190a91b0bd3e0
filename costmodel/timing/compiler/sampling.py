"""Paths that were the longest at some seeded points. A correction makes up for any that are missing."""

from __future__ import annotations

import numpy as np

from costmodel.timing.compiler.graph import TimingGraph
from costmodel.timing.compiler.paths import Paths, drop_covered
from schedules.arrays import Floats

_AT_ONCE = 16
_MOST_POINTS, _MOST_WORK = 192, 12_000_000  # The work is in nodes visited.
_MOST_PATHS = 24
_LEAST_GAIN = 1.002


def reach_of(graph: TimingGraph) -> Floats:
    """The most of each feature that any path has."""
    return np.diagonal(graph.longest(np.eye(graph.classes.vectors.shape[1]))).copy()


def scattered(count: int, width: int) -> Floats:
    """Rows of weights up to 1. In some they are all near one another, and in others far apart."""
    spans = 2 + np.arange(count)[:, None] % 3 * 4
    return 2.0 ** -(np.random.default_rng(0).random((count, width)) * spans)


def sampled_paths(graph: TimingGraph, reach: Floats) -> Paths:
    count = int(np.clip(_MOST_WORK // len(graph.left), _AT_ONCE, _MOST_POINTS))
    points = scattered(count, len(reach)) / np.where(reach > 0, reach, np.inf)
    paths = drop_covered(graph.longest(points))
    times = (paths[:, None] * points).sum(axis=2)
    shares, kept, held = times / times.max(axis=0), list[int](), np.zeros(count)
    while len(kept) < _MOST_PATHS and held.min() * _LEAST_GAIN < 1:
        kept.append(int(np.square(1 - np.maximum(shares, held)).sum(axis=1).argmin()))
        held = np.maximum(held, shares[kept[-1]])
    return Paths.of(paths[kept])
