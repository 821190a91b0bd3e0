"""The results of a training step that split its time: computing, the pipeline's bubble, and communication."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

import numpy as np

from costmodel.inputs.expressions import Scope
from costmodel.programs.choice import Choice
from costmodel.programs.job import Values, at_points
from costmodel.programs.pipeline import Pipeline
from costmodel.programs.program import Program
from costmodel.studies.results import PARALLELISMS
from costmodel.timing.graphs.measures import LATE
from costmodel.timing.graphs.model import GraphModel
from costmodel.timing.graphs.pass_graph import Span
from costmodel.timing.graphs.pipelines import PipelineTimer
from costmodel.timing.graphs.timers import without_network
from costmodel.timing.tape.points import Points
from schedules.arrays import Floats

_POINTS_AT_ONCE = 2**16
_NO_KIND = -1
_ROUNDING = 1e-12  # Two sums of the same times may differ by this share.


class StepSplit:
    """At some points of one design. Each result is NaN where the step cannot run.

    Only `with_kinds` is the exposed communication split by its kind, which takes further walks.
    """

    def __init__(
        self, choice: Choice, numbers: Values, time: np.ndarray, winner: np.ndarray, with_kinds: bool
    ) -> None:
        self._choice, self._numbers, self._time, self.with_kinds = choice, numbers, time, with_kinds
        self._winner = np.where(np.isinf(time), -1, winner)
        program = choice.design.program
        self.is_step = program is not None and isinstance(program.graph, Pipeline)

    @property
    def compute(self) -> Floats:
        """The work of the busiest stage."""
        return self._times[0]

    @property
    def bubble(self) -> Floats:
        """How long that stage would wait if sending took no time."""
        bubble = self._times[1] - self.compute
        return np.where(bubble < _ROUNDING * self.compute, 0, bubble)

    def exposed(self, kind: str) -> Floats:
        """What a kind of parallelism adds to those before it. NaN if the engine prices the step whole."""
        assert self.with_kinds
        return self._exposed[PARALLELISMS.index(kind)]

    def timeline(self, with_network: bool = True) -> list[Span]:
        """Every pass of one point that the model has priced. Without the network, sending takes no time."""
        model = self._choice.prepared[int(self._winner)]
        assert isinstance(model, GraphModel) and isinstance(model.timer, PipelineTimer)
        scope = Scope(model.job.definitions, self._numbers)
        seconds = (
            model.seconds(self._numbers, scope) if with_network else model.seconds_without_network(scope)
        )
        return model.timer.timeline(seconds, scope)

    @cached_property
    def _exposed(self) -> Floats:
        # A kind that brings nothing new has the time before it, and the last to bring any has the whole time.
        times = np.concatenate((self._times[1:2], np.minimum(self._times[2:], self._time)))
        return np.diff(np.maximum.accumulate(times), axis=0)

    @cached_property
    def _times(self) -> Floats:
        """The rows of `_times_at`, for all the points."""
        times = np.full((2 + len(PARALLELISMS) * self.with_kinds, *self._winner.shape), np.nan)
        winners = np.unique(self._winner[self._winner >= 0]).tolist() if self.is_step else []
        if self.with_kinds:
            for index in winners:
                won = self._winner == index
                rows = self._times_of_job(
                    index, self._numbers if won.all() else at_points(self._numbers, won)
                )
                times[: len(rows), won] = rows.reshape(len(rows), -1)
            return times
        # No algorithm makes a difference, and nor do most settings.
        by_program = defaultdict[Program | None, list[int]](list)
        for index in winners:
            by_program[self._choice.jobs[index].program].append(index)
        for indices in by_program.values():
            times = np.where(
                np.isin(self._winner, indices), self._times_of_job(indices[0], self._numbers), times
            )
        return times

    def _times_of_job(self, index: int, values: Values) -> Floats:
        pricer, points = self._choice.prepared[index], Points(values)
        model = pricer if isinstance(pricer, GraphModel) else without_network(self._choice.jobs[index])
        with_kinds = self.with_kinds and model is pricer
        times = np.empty((2 + len(PARALLELISMS) * with_kinds, *points.shape))
        for part, some in points.in_parts(_POINTS_AT_ONCE):
            times[(slice(None), *part)] = _times_at(model, some, with_kinds)
        return times


def _times_at(model: GraphModel, points: Points, with_kinds: bool) -> Floats:
    """A row for the busiest stage's work, and one for the step's time with no network.

    `with_kinds`, a row follows for each kind of parallelism: the time with its collectives and those of the
    kinds before it. That is infinite once no kind is left out.
    """
    timer, scope = model.timer, Scope(model.job.definitions, points.values)
    assert isinstance(timer, PipelineTimer)
    seconds = model.seconds(points.values, scope) if with_kinds else model.seconds_without_network(scope)
    kind_of = {}
    for measure in seconds if with_kinds else ():
        if measure.what != LATE and measure.index in model.job.parts:
            kind_of[measure] = PARALLELISMS.index(model.program.operations[measure.index].title.split()[0])
    used = sorted({kind for measure, kind in kind_of.items() if np.any(seconds[measure])})

    # One walk takes all the cases side by side, along a new first axis. In each, later kinds take no time.
    latest = np.array([_NO_KIND, *used[:-1]])
    column = latest.reshape(-1, *[1] * len(points.shape))
    cases = {m: value * (kind_of[m] <= column) if m in kind_of else value for m, value in seconds.items()}
    times = np.zeros((2 + len(PARALLELISMS) * with_kinds, *points.shape))
    times[2 + max(used, default=0) :] = np.inf
    walked = timer.timed(cases, scope, False).time
    for kind, time in zip(latest, walked if kind_of else [walked], strict=True):
        times[2 + kind] = time
    times[0] = timer.busiest_stage(seconds | dict.fromkeys(kind_of, np.zeros(())), scope)
    return times
