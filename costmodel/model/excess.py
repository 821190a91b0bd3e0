"""What shared links add to each contended part of a job, at some points."""

from __future__ import annotations

import numpy as np

from costmodel.model.compiler.correction import Contention
from costmodel.model.job_tape import JobTape
from costmodel.model.kernels.points import Points
from schedules.arrays import Floats
from schedules.errors import InputError, TooLarge

_EXACT_WORK = 20_000_000_000  # For one point: about a minute.


def with_excess(tape: JobTape, points: Points, bar: np.ndarray | None = None, slopes: bool = False) -> Points:
    """The points, with the tape's extra inputs."""
    values = dict(points.values)
    for shared in tape.shared if points.size else ():
        bars = np.full(points.size, np.inf) if bar is None or len(tape.shared) > 1 else np.ravel(bar)
        played = tape.tape.play(points, (shared.base, *shared.places)).reshape(-1, points.size)
        own = np.zeros(played[1:].shape) if slopes else None
        if correction := shared.sharing.correction:
            found = correction.excess(played[1:], played[0], bars, own)
        elif slopes:
            raise InputError("the exact engine has no gradient. Use the model's.")
        else:
            found = _solved(shared.sharing, played[1:], played[0])
        values[shared.excess], values[shared.error] = found.reshape(2, *points.shape)
        values |= {
            shared.slope(k): row.reshape(points.shape) for k, row in enumerate(() if own is None else own)
        }
    return Points(values) if tape.shared else points


def _solved(sharing: Contention, places: Floats, base: Floats) -> Floats:
    assert sharing.fluid is not None
    graph, found, feasible = sharing.fluid.graph, np.zeros((2, len(base))), base < np.inf
    widths = np.cumsum([graph.classes.vectors.shape[1], len(graph.units)])
    features, sizes, per_byte = np.hsplit(places.T[feasible], widths)
    found[0, feasible] = sharing.fluid.solve(features, sizes, per_byte, _EXACT_WORK)[0] - base[feasible]
    if np.isnan(found).any():
        raise TooLarge("the exact engine would take minutes for one point here, which is past its limit.")
    return found
