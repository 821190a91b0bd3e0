"""The results besides the time that are formulas in a design's settings, played on a tape as a time is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from costmodel.inputs.expressions import name
from costmodel.inputs.units import TIME
from costmodel.programs.choice import Choice
from costmodel.programs.job import Priced
from costmodel.studies.results import SERVED
from costmodel.timing.bounds import BoundFormula
from costmodel.timing.job_model import CompiledPricer
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape

BOUND = "bound_s"


def served(priced: Priced, result: str) -> np.ndarray:
    """One of a mix's results. Where the time has been ruled out or stretched, so are times and rates."""
    is_time = SERVED[result] == TIME
    if not priced.results:
        return np.full(priced.time.shape, np.inf if is_time else 0.0)
    with np.errstate(invalid="ignore", divide="ignore"):
        stretch = priced.time / priced.results["time_s"]
        value = priced.results[result] * stretch if is_time else priced.results[result] / stretch
    return np.where(np.isinf(priced.time), np.inf if is_time else 0.0, value)


class Extras:
    """Nothing is worked out before it is asked for. A `winner` is an index into the choice's jobs, or -1."""

    def __init__(self, choice: Choice) -> None:
        self._choice, self._bound = choice, BoundFormula(choice.design)
        self._tapes: dict[tuple[str, int, frozenset[str]], tuple[Tape, int]] = {}

    def bound(self, points: Points) -> np.ndarray:
        tape, result = self._tape(BOUND, -1, frozenset(points.values))
        return tape.play(points, (result,))[0, ...]

    def bound_gradient(self, points: Points) -> dict[str, np.ndarray]:
        return self._gradient(BOUND, -1, points)

    def setting_gradient(self, setting: str, points: Points) -> dict[str, np.ndarray]:
        return self._gradient(setting, -1, points)

    def used(self, key: str, values: Mapping[str, Any], winner: np.ndarray) -> np.ndarray:
        """As `Pricer.used`, for each point's winner."""
        used = np.full(np.shape(winner), np.nan)
        for index, pricer in self._winners(winner):
            used = np.where(winner == index, pricer.used(key, values), used)
        return used

    def used_gradient(self, key: str, points: Points, winner: np.ndarray) -> dict[str, np.ndarray]:
        slopes = {setting: np.full(points.shape, np.nan) for setting in points.values}
        for index, _ in self._winners(winner):
            for setting, slope in self._gradient(key, index, points).items():
                np.copyto(slopes[setting], slope, where=winner == index)
        return slopes

    def _winners(self, winner: np.ndarray) -> Iterator[tuple[int, Any]]:
        return ((k, pricer) for k, pricer in list(self._choice.prepared.items()) if (winner == k).any())

    def _gradient(self, result: str, job: int, points: Points) -> dict[str, np.ndarray]:
        tape, value = self._tape(result, job, frozenset(points.values))
        slopes = tape.play(points, tape.slopes([(value, None)], [[tape.named(key)] for key in points.values]))
        return dict(zip(points.values, slopes, strict=True))

    def _tape(self, result: str, job: int, given: frozenset[str]) -> tuple[Tape, int]:
        if (result, job, given) not in self._tapes:
            design, model = self._choice.design, self._choice.prepared.get(job)
            if isinstance(model, CompiledPricer):
                expr = model.usage(result)
            else:
                expr = self._bound.expr(given) if result == BOUND else name(result)
            tape = Tape(design.definitions, design.ranges, given)
            self._tapes[result, job, given] = tape, tape.write(expr)
        return self._tapes[result, job, given]
