"""The best of several searches: each one's anchored optimum, or points along their joint Pareto front."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from costmodel.search.local import Search, Solution, units_of
from costmodel.sweeps.pareto import pareto_front
from schedules.arrays import Floats, Ints


def anchors(search: Search) -> list[Solution]:
    """The best point for each objective on its anchored. None at all if nothing is feasible."""
    count, solutions = len(search.units), list[Solution]()
    for aim in range(count):
        if (best := search.best(aim)) is None:
            break
        solutions.append(search.settled(best, aim))
    if len(solutions) > 1:  # The front runs between them, so points on the way are good starts.
        shares = np.random.default_rng(0).dirichlet(np.ones(len(solutions)), 64)
        search.add(
            search.landscape.repaired(search.listed, shares @ [point.coordinates for point in solutions])
        )
        search.thin()
    return solutions


def front(searches: Sequence[tuple[Search, list[Solution]]], points: int) -> list[tuple[int, Solution]]:
    """Points of the front, each with the index of its search, by the epsilon-constraint method.

    The points seen so far approximate the front. Some of them, spread along it, each cap all objectives but
    the first, which is then made as small as any search can make it.
    """
    seen = [search.evaluated.scores[search.evaluated.feasible] for search, _ in searches]
    ends = np.array([solution.scores for _, anchored in searches for solution in anchored])
    approximate = np.vstack([ends, *seen])
    on_front = pareto_front(approximate)
    approximate = approximate[on_front]
    caps = np.unique(
        np.vstack([approximate[on_front < len(ends)], approximate[spread(approximate, points)]]), axis=0
    )
    # No point of a search is better, in any objective, than its ideal point.
    ideals = [np.min([solution.scores for solution in anchored], axis=0) for _, anchored in searches]

    results = []
    for cap in caps:
        best: tuple[int, Solution] | None = None
        slack = 1e-8 * abs(cap)
        for index in np.argsort([ideal[0] for ideal in ideals], kind="stable").tolist():
            to_beat = (cap + slack)[0] if best is None else best[1].scores[0]
            if ideals[index][0] > to_beat:
                break
            if (ideals[index][1:] <= (cap + slack)[1:]).all():
                solution = searches[index][0].best(0, cap)
                if solution and (best is None or tuple(solution.scores) < tuple(best[1].scores)):
                    best = index, solution
        if best:
            results.append((best[0], searches[best[0]][0].settled(best[1], 0)))
    scores = np.array([solution.scores for _, solution in results])
    same = np.isclose(scores[:, None], scores, rtol=1e-6, atol=0).all(axis=2)
    return [
        result for result, repeats in zip(results, np.tril(same, -1).any(axis=1), strict=True) if not repeats
    ]


def spread(scores: Floats, count: int) -> Ints:
    """The indices of at most `count` rows: the best for each objective, then those farthest apart."""
    scaled = np.arcsinh(scores / units_of(scores))
    scaled = scaled / np.maximum(np.ptp(scaled, axis=0), 1e-9)
    indices, distances = list[int](), np.full(len(scores), np.inf)
    ends = list(dict.fromkeys(scaled.argmin(axis=0).tolist()))
    while len(indices) < count and distances.max() > 0:
        indices.append(ends.pop(0) if ends else int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(scaled - scaled[indices[-1]], axis=1))
    return np.sort(indices)
