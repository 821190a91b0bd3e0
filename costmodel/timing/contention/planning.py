"""Whether a contended schedule needs a correction, and how fine a one it can afford."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from costmodel.timing.compiler.sampling import scattered
from costmodel.timing.contention.fluid import Fluid
from costmodel.timing.contention.lattice import FINEST, Correction
from costmodel.timing.contention.probe import Probe

Mode = Literal["model", "exact", "rough"]
_ROUGH = 0.25  # The error to expect of bytes that are only counted round by round.
UNKNOWN = 0.5  # The same, in a schedule that is too large for the solver.
MOST_WORK = 400_000_000  # For one probe: a few seconds.
MOST_DIRECTIONS = 48
# A lattice of more than so many directions is worse than solving each point, if that takes only so much work.
_SOLVED_AT_ONCE = ((14, 2500), (36, 50_000), (MOST_DIRECTIONS, 2_000_000))
_UNSEEN = 0.001  # The error to expect where no trial found any.
_BETWEEN_CORNERS = 0.004  # What a correction may miss although two lattices agree.
_SHORTENED = 0.005  # What leaving out passes of a loop adds to that.
_TRIALS, _TRIAL_WORK = 48, 8_000_000
_AGREED = 0.001  # Two lattices agree if they give times this close.
_SWEPT, _SWEEP_WORK = 4, 250_000_000  # A lattice is cheap if filling so many of its directions takes this.
_USUAL = 7  # Directions. With more, a sweep crosses more simplices in each cell.
_DEAREST = 16  # Times that.


class Contention(NamedTuple):
    """`doubt` is the relative error to expect beyond the correction's own, and 0 only if there is none."""

    fluid: Fluid | None = None
    correction: Correction | None = None
    doubt: float = 0.0
    is_solved: bool = False  # Whether the solver runs at every point.


def find_sharing(probe: Probe | None, is_in_turn: bool, mode: Mode) -> Contention:
    """With `is_in_turn`, each resource carries one class of flows at a time, and no path is missing."""
    if probe is None:
        return Contention(doubt=_ROUGH if mode == "rough" else UNKNOWN)
    fluid = probe.fluid
    places, doubt = scattered(_TRIALS, probe.n_directions), _UNSEEN + _SHORTENED * probe.is_shortened
    if is_in_turn and not probe.excess(places[:2], MOST_WORK)[0].any():
        return Contention()
    if mode == "exact" and not probe.is_shortened:
        return Contention(fluid, is_solved=True)
    excess, work = probe.excess(places[:2], MOST_WORK)
    if np.isnan(excess).any():
        return Contention(fluid, None, UNKNOWN)
    fluid.work, n = int(work.mean()), probe.n_directions
    if not probe.is_shortened and any(n > most and fluid.work <= quick for most, quick in _SOLVED_AT_ONCE):
        return Contention(fluid, is_solved=True)
    if n > MOST_DIRECTIONS:
        return Contention(fluid, None, UNKNOWN)
    if (
        not excess.any()
        and fluid.work * _TRIALS < _TRIAL_WORK
        and not probe.excess(places[2:], MOST_WORK)[0].any()
    ):
        return Contention(fluid, None, doubt)
    correction = Correction(probe, _enough(fluid.work, probe.n_directions), 4 * MOST_WORK)
    return Contention(fluid, correction, doubt + _BETWEEN_CORNERS)


def _enough(work: int, n_directions: int) -> list[float]:
    """The dearer the next lattice would be for a sweep, the more a point must have changed to go on to it."""
    enough = [-1.0]
    for finer in range(2, FINEST + 1):
        cost = (
            work
            * n_directions
            * max(1, n_directions / _USUAL) ** 2
            * (2**finer + 1) ** min(n_directions - 1, _SWEPT)
            / _SWEEP_WORK
        )
        enough.append(
            -1 if finer == 2 and cost < 1 else _AGREED * max(cost, 1) if cost < _DEAREST else math.inf
        )
    return [*enough, math.inf]
