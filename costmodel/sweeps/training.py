"""The results of a training step that split its time."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Scope
from costmodel.programs.choice import Choice
from costmodel.studies.training import TRAINING
from costmodel.workloads.transformer.step import TrainingStep, figures_of


class StepSplit:
    """At some points of one design. Each figure is undefined where the step cannot run."""

    def __init__(self, choice: Choice, numbers: Any, time: np.ndarray, winner: np.ndarray) -> None:
        self._choice, self._numbers, self._time, self._winner = choice, numbers, time, winner

    def without_network(self, which: int) -> Any:
        """The seconds of computing, or of the bubble."""
        return self._defined(self._alone[which]) if self.step else np.float64(np.nan)

    def exposed(self, kind: str) -> Any:
        return self._defined(self._exposed[kind]) if self.step and self._exposed else np.float64(np.nan)

    @cached_property
    def exchanges(self) -> dict[str, Any] | None:
        """The seconds of each collective, unless the engine does not price them one by one."""
        found, shape = dict[str, Any](), self._time.shape
        for place in np.unique(self._winner[self._winner >= 0]).tolist():
            won = np.broadcast_to(self._winner == place, shape)
            values = {
                k: np.broadcast_to(v, shape)[won] if np.ndim(v) else v for k, v in self._numbers.items()
            }
            times = getattr(self._choice.prepared[place], "times_of_parts", lambda _: {"": 0})(values)
            if "" in times or not self.step:
                return None
            for title in times.keys() & self.step.exchanges.keys():
                found.setdefault(title, np.zeros(shape))[won] = times[title]
        return found

    @cached_property
    def step(self) -> TrainingStep | None:
        design = self._choice.design
        if TRAINING not in design.settings:
            return None
        scope = Scope(design.definitions, self._numbers)
        return TrainingStep(design.settings[TRAINING], figures_of(design.machine, scope.__getitem__))

    @cached_property
    def _alone(self) -> tuple[Any, Any]:
        assert self.step is not None
        return self.step.without_network()

    @cached_property
    def _exposed(self) -> dict[str, Any]:
        return {} if self.step is None or self.exchanges is None else self.step.exposed(self.exchanges)

    def _defined(self, values: Any) -> Any:
        return np.where(np.isinf(self._time), np.nan, values)
