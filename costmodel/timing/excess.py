"""What shared links add to each contended part of a job, at some points."""

from __future__ import annotations

import numpy as np

from costmodel.timing.contention import Contention
from costmodel.timing.job_tape import JobTape
from costmodel.timing.tape.points import Points
from schedules.arrays import Floats
from schedules.errors import TooLarge

_STEP = 1e-6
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
        else:
            found = _solved(shared.sharing, played[1:], played[0], own)
        values[shared.excess], values[shared.error] = found.reshape(2, *points.shape)
        values |= {
            shared.slope(k): row.reshape(points.shape) for k, row in enumerate(() if own is None else own)
        }
    return Points(values) if tape.shared else points


def _solved(sharing: Contention, places: Floats, base: Floats, slopes: Floats | None) -> Floats:
    """The time is linear between its kinks, so a small step gives a slope. The last place is the base."""
    fluid, found, feasible = sharing.fluid, np.zeros((2, len(base))), base < np.inf
    assert fluid is not None
    table = places[:-1].T[feasible]
    widths = np.cumsum([fluid.graph.classes.vectors.shape[1], len(fluid.graph.units)])

    def times(rows: Floats) -> Floats:
        features, sizes, per_byte = np.hsplit(rows, widths)
        if np.isnan(time := fluid.solve(features, sizes, per_byte, _EXACT_WORK)[0]).any():
            raise TooLarge("the exact engine would take minutes for one point here, which is past its limit.")
        return time

    found[0, feasible] = (time := times(table)) - base[feasible]
    if slopes is not None:
        scales = [own.clip(min=own.max(axis=1, keepdims=True) / 1000) for own in np.hsplit(table, widths)]
        steps, slopes[-1] = _STEP * np.hstack(scales).clip(min=1e-30), -1
        for k, unit in enumerate(np.eye(table.shape[1])):
            slopes[k, feasible] = (times(table + steps * unit) - time) / steps[:, k]
    return found
