"""Finding the fastest of some jobs at each point, while compiling and solving as little as can be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from costmodel.programs.job import Detail, Pricer, Values, at_points, shape_of

# A deeper pipeline is tried only where it may be faster than the best so far by this factor.
_WORTH_DEEPER = 1.025
# Doubling the depth halves the time to fill a pipeline, so all further doublings together gain as much as the
# last one did. Shared links make that less regular, and this allows for them.
_OF_THE_LAST_GAIN = 1.5


class Entrants(Protocol):
    """The jobs of a race, by their indices. Each is compiled no further than a question needs."""

    def pricer_where(self, index: int, values: Values, best: np.ndarray) -> tuple[Pricer | None, Any]:
        """The points at which a job could be as fast as `best`, and its pricer if there are any."""

    def rough_time(self, index: int, values: Values) -> np.ndarray | None:
        """With no solver. It is infinite where the job does not fit, and None if it is too large to price."""

    def is_split(self, index: int) -> bool:
        """Whether excerpts of the job's schedule give its time."""

    def deeper_could_win(self, index: int, values: Values, best: np.ndarray) -> np.ndarray:
        """Where the job's algorithm could be as fast as `best` in any number of chunks."""


class Race:
    """The best time so far at each point, and whose it is. A point's result depends on no other point."""

    best: np.ndarray
    winner: np.ndarray

    def __init__(self, values: Values, so_far: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        self.values, shape = values, shape_of(values)
        self.best, self.winner = so_far or (np.full(shape, np.inf), np.full(shape, -1, np.int16))

    def enter(self, pricers: dict[int, Pricer], among: np.ndarray | bool = True) -> None:
        """Jobs that need a solver come last: first where they look fastest, and then where they could win."""
        rough = {index: pricer.rough(self.values) for index, pricer in pricers.items() if pricer.is_corrected}
        for index in sorted(pricers.keys() - rough.keys()):
            self._record(index, ..., pricers[index].price(self.values, Detail.TIME).time)
        least = np.minimum.reduce([time for time, _ in rough.values()]) if rough else np.inf
        for looks_fastest in (True, False):
            for index, (time, floor) in rough.items():
                could_win = (floor <= self.best) & (time < np.inf) & among
                points = np.asarray(could_win & ((time == least) == looks_fastest))
                if points.any():
                    time = pricers[index].time_below(at_points(self.values, points), self.best[points])
                    self._record(index, points, time)

    def deepen(self, ladder: Sequence[int], entrants: Entrants) -> None:
        """A ladder is one algorithm and protocol in 1, 2, 4 and more chunks, of which the first has run.

        A point climbs it for as long as the trend of its times says that it could still win.
        """
        best, winner = self.best.reshape(-1), self.winner.reshape(-1)
        could_win = np.asarray(entrants.deeper_could_win(ladder[0], self.values, self.best / _WORTH_DEEPER))
        points, values, before = np.flatnonzero(could_win), at_points(self.values, could_win), None
        time_before = np.zeros(points.shape)
        for rung, index in enumerate(ladder):
            if not len(points) or (rough := entrants.rough_time(index, values)) is None:
                return
            rough = np.broadcast_to(rough, points.shape)
            if before is not None:
                if entrants.is_split(index) != entrants.is_split(ladder[rung - 1]):
                    before = np.full(points.shape, np.inf)  # Their rough times make no trend.
                time, is_priced = _time_below(entrants, index, values, rough, best[points])
                wins = is_priced & (time < best[points])
                best[points[wins]], winner[points[wins]] = time[wins], index
                goes_on = _least_deeper(time, rough, before, time_before) * _WORTH_DEEPER < best[points]
                points, values, rough = points[goes_on], at_points(values, goes_on), rough[goes_on]
                time_before = np.where(is_priced, time, 0)[goes_on]
            before = rough

    def _record(self, index: int, where: Any, time: np.ndarray) -> None:
        best, winner = self.best[where], self.winner[where]
        wins = (time < best) | ((time == best) & (index < winner))
        np.copyto(best, time, where=wins)
        np.copyto(winner, index, where=wins)
        if where is not ...:
            self.best[where], self.winner[where] = best, winner


def _time_below(
    entrants: Entrants, index: int, values: Values, rough: np.ndarray, bar: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The time, and where it has been priced. Elsewhere it cannot reach the bar, and stays `rough`."""
    pricer, could_win = entrants.pricer_where(index, values, bar)
    time, could_win = rough.copy(), could_win & (rough < np.inf)
    if pricer and pricer.is_corrected:
        could_win &= pricer.rough(values)[1] <= bar
        if could_win.any():
            time[could_win] = pricer.time_below(at_points(values, could_win), bar[could_win])
    return time, could_win


def _least_deeper(
    time: np.ndarray, rough: np.ndarray, rough_before: np.ndarray, time_before: np.ndarray
) -> np.ndarray:
    """The least time to expect at any greater depth.

    Smaller chunks may fit in slots that larger ones overflow, so an infinite time says nothing.
    """
    with np.errstate(invalid="ignore"):
        last_gain = (np.maximum(rough_before / rough, time_before / time) - 1).clip(min=0)
        return np.nan_to_num(time * (1 - _OF_THE_LAST_GAIN * last_gain), nan=0, posinf=0, neginf=0)
