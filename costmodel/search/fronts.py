"""The best of several searches: each one's own optimum, or points along their joint Pareto front."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from costmodel.search.local import Found, Search, units_of
from costmodel.sweeps.pareto import pareto_front
from schedules.arrays import Floats, Ints


def anchors(search: Search) -> list[Found]:
    """The best point for each objective on its own. None at all if nothing is feasible."""
    count, found = len(search.units), list[Found]()
    for aim in range(count):
        if (best := search.best(aim)) is None:
            break
        found.append(search.settled(best, aim))
    if len(found) > 1:  # The front runs between them, so points on the way are good starts.
        shares = np.random.default_rng(0).dirichlet(np.ones(len(found)), 64)
        search.add(search.land.repaired(search.listed, shares @ [point.coordinates for point in found]))
        search.thin()
    return found


def front(searches: Sequence[tuple[Search, list[Found]]], points: int) -> list[tuple[int, Found]]:
    """Points of the front, each with the place of its search, by the epsilon-constraint method.

    The points seen so far outline the front. Some of them, spread along it, each cap all objectives but the
    first, which is then made as small as any search can make it.
    """
    seen = [search.heights.scores[search.heights.feasible] for search, _ in searches]
    ends = np.array([found.scores for _, own in searches for found in own])
    outline = np.vstack([ends, *seen])
    on_front = pareto_front(outline)
    outline = outline[on_front]
    caps = np.unique(np.vstack([outline[on_front < len(ends)], outline[spread(outline, points)]]), axis=0)
    ideals = [np.min([found.scores for found in own], axis=0) for _, own in searches]

    results = []
    for cap in caps:
        best: tuple[int, Found] | None = None
        slack = 1e-8 * abs(cap)
        for place in np.argsort([ideal[0] for ideal in ideals], kind="stable").tolist():
            to_beat = (cap + slack)[0] if best is None else best[1].scores[0]
            if ideals[place][0] > to_beat:
                break
            if (ideals[place][1:] <= (cap + slack)[1:]).all():
                found = searches[place][0].best(0, cap)
                if found and (best is None or tuple(found.scores) < tuple(best[1].scores)):
                    best = place, found
        if best:
            results.append((best[0], searches[best[0]][0].settled(best[1], 0)))
    scores = np.array([found.scores for _, found in results])
    same = np.isclose(scores[:, None], scores, rtol=1e-6, atol=0).all(axis=2)
    return [
        result for result, repeats in zip(results, np.tril(same, -1).any(axis=1), strict=True) if not repeats
    ]


def spread(scores: Floats, count: int) -> Ints:
    """The places of at most `count` rows: the best for each objective, then those farthest apart."""
    scaled = np.arcsinh(scores / units_of(scores))
    scaled = scaled / np.maximum(np.ptp(scaled, axis=0), 1e-9)
    places, distances = list[int](), np.full(len(scores), np.inf)
    ends = list(dict.fromkeys(scaled.argmin(axis=0).tolist()))
    while len(places) < count and distances.max() > 0:
        places.append(ends.pop(0) if ends else int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(scaled - scaled[places[-1]], axis=1))
    return np.sort(places)
