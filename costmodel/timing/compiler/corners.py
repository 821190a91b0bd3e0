"""All the paths that can be the longest while the features move in only a few directions.

The time is the largest of some linear functions, and so is convex. Where the paths found so far give it at
every corner of the regions in which each is the longest, they give it everywhere. So the graph is walked at
those corners alone, and each longer path that turns up cuts new ones. Nothing is approximated.
"""

from __future__ import annotations

import numpy as np

from costmodel.timing.compiler.graph import TimingGraph
from costmodel.timing.compiler.paths import Paths, drop_covered
from schedules.arrays import Floats

# The search is given up past so many paths, corners at once, or nodes visited.
MOST_PATHS, _MOST_CORNERS, _MOST_WORK = 128, 3000, 2_000_000_000
_ROUNDING = 1e-12


def formula_along(graph: TimingGraph, directions: Floats) -> Paths | None:
    """Paths that hold wherever the features are a sum of non-negative multiples of the rows given."""
    reach = (graph.longest(directions) * directions).sum(axis=1)
    directions = directions[reach > 0] / reach[reach > 0, None]
    paths = [*graph.longest(directions.sum(axis=0, keepdims=True))]
    if len(directions) < 2:
        return Paths.of(np.array(paths))
    cone, work = _Cone(directions @ paths[0]), 0
    while len(open_ := np.flatnonzero(~cone.is_checked)):
        points, times = cone.rays[open_, :-1], cone.rays[open_, -1]
        longest = graph.longest(points @ directions)
        gains = ((longest @ directions.T) * points).sum(axis=1) / times.clip(min=1e-300) - 1
        cone.is_checked[open_[gains <= _ROUNDING]] = True
        for path in longest[np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > _ROUNDING)]]:
            if cone.cut(directions @ path):
                paths.append(path)
            if len(paths) > MOST_PATHS or len(cone.rays) > _MOST_CORNERS:
                return None
        if (work := work + len(open_) * (len(graph.left) + 1000)) > _MOST_WORK:
            return None
    # A path that was the longest only among those found before it may not be needed.
    return Paths.of(drop_covered(np.array(paths)[cone.touches[:, len(directions) :].any(axis=0)]))


class _Cone:
    """All (x, t) with x >= 0 and t >= path . x for each path, by its edges: the double description method.

    `touches` says which of those limits each ray meets. The ray straight up meets no path, and is left out.
    """

    def __init__(self, path: Floats) -> None:
        n = len(path)
        self.rays = np.column_stack((np.eye(n), path))
        self.touches = np.column_stack((~np.eye(n, dtype=bool), np.ones(n, bool)))
        self.is_checked = np.zeros(n, bool)

    def cut(self, path: Floats) -> bool:
        """Add a path, if it is the longest anywhere."""
        rays, touches, n = self.rays, self.touches, len(path)
        above = rays[:, -1] - rays[:, :-1] @ path
        is_below, is_above = above < -_ROUNDING / 2 * rays[:, -1], above > _ROUNDING / 2 * rays[:, -1]
        if not is_below.any():
            return False
        # The ray straight up is one more that is above.
        rays = np.vstack((rays, np.eye(n + 1)[-1]))
        touches = np.vstack((touches, np.arange(touches.shape[1]) < n))
        above, is_below, is_above = np.append(above, 1), np.append(is_below, False), np.append(is_above, True)
        ones = touches.astype(np.float32)
        low, high = np.nonzero(ones[is_below] @ ones[is_above].T >= n - 1)
        low, high = np.flatnonzero(is_below)[low], np.flatnonzero(is_above)[high]
        common = touches[low] & touches[high]
        is_edge = (common.astype(np.float32) @ (1 - ones.T) == 0).sum(axis=1) == 2
        low, high = low[is_edge], high[is_edge]
        new = rays[low] * above[high, None] - rays[high] * above[low, None]
        kept = ~is_below[:-1]
        self.rays = np.vstack((self.rays[kept], new / new[:, :-1].sum(axis=1, keepdims=True)))
        is_on = np.append(~is_above[:-1][kept], np.ones(len(new), bool))
        self.touches = np.column_stack((np.vstack((self.touches[kept], common[is_edge])), is_on))
        self.is_checked = np.append(self.is_checked[kept], np.zeros(len(new), bool))
        return True
