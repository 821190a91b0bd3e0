"""The results besides the time that are formulas in a design's settings, played on a tape as a time is."""

from __future__ import annotations

import numpy as np

from costmodel.bounds import BoundFormula
from costmodel.jobs.choice import Choice
from costmodel.model.kernels.points import Points
from costmodel.model.kernels.tape import Tape

BOUND = "bound_s"


class Extras:
    """Nothing is worked out before it is asked for."""

    def __init__(self, choice: Choice) -> None:
        self._design, self._bound = choice.design, BoundFormula(choice.design)
        self._tapes: dict[tuple[str, frozenset[str]], tuple[Tape, int]] = {}

    def values(self, result: str, points: Points) -> np.ndarray:
        tape, place = self._tape(result, frozenset(points.values))
        return tape.play(points, (place,))[0, ...]

    def gradient(self, result: str, points: Points) -> dict[str, np.ndarray]:
        """By each of the points' settings."""
        tape, place = self._tape(result, frozenset(points.values))
        slopes = tape.play_back(points, (place,), None, [[tape.named(name)] for name in points.values])
        return dict(zip(points.values, slopes, strict=True))

    def _tape(self, result: str, given: frozenset[str]) -> tuple[Tape, int]:
        if (result, given) not in self._tapes:
            tape = Tape(self._design.definitions, self._design.ranges, given)
            self._tapes[result, given] = tape, tape.write(self._bound.expr(given))
        return self._tapes[result, given]
