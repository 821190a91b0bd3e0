"""What shared links add to each contended part of a job, at some points."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.model.compiler.correction import Contention
from costmodel.model.job_tape import JobTape
from costmodel.model.kernels.points import Points
from schedules.arrays import Floats
from schedules.errors import InputError, TooLarge

_EXACT_WORK = 20_000_000_000  # For one point: about a minute.


class Excess(NamedTuple):
    """`points` now also give the tape's extra inputs. `slopes` are each excess's, by each of its places."""

    points: Points
    slopes: list[Floats]


def find_excess(
    tape: JobTape, points: Points, bar: np.ndarray | None = None, with_slopes: bool = False
) -> Excess:
    if not tape.shared:
        return Excess(points, [])
    values, slopes = dict(points.values), []
    bars = np.full(points.size, np.inf) if bar is None or len(tape.shared) > 1 else np.ravel(bar)
    for shared in tape.shared:
        played = tape.tape.play(points, (shared.base, *shared.places)).reshape(-1, points.size or 1)
        own = np.zeros(played[1:].shape) if with_slopes else None
        if correction := shared.sharing.correction:
            found = correction.excess(played[1:], played[0], bars, own)
        elif with_slopes:
            raise InputError("the exact engine has no gradient. Use the model's.")
        else:
            found = _solved(shared.sharing, played[1:], played[0])
        values[shared.excess], values[shared.error] = found.reshape(2, *points.shape)
        slopes += [] if own is None else [own.reshape(-1, *points.shape)]
    return Excess(Points(values), slopes)


def _solved(sharing: Contention, places: Floats, base: Floats) -> Floats:
    assert sharing.fluid is not None
    graph, found, feasible = sharing.fluid.graph, np.zeros((2, len(base))), base < np.inf
    tables = np.hsplit(places.T[feasible], np.cumsum([graph.classes.vectors.shape[1], len(graph.units)]))
    found[0, feasible] = sharing.fluid.solve(*tables, _EXACT_WORK)[0] - base[feasible]  # type: ignore[call-arg]
    if np.isnan(found).any():
        raise TooLarge("the exact engine would take minutes for one point here, which is past its limit.")
    return found
