"""A deployment's steps as functions of numbers, for a search of layouts and for the simulator of requests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import Any, cast

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, evaluate, name
from costmodel.inputs.expressions.arithmetic import Value, as_expr
from costmodel.inputs.expressions.folding import Applied, Folded, folded
from costmodel.programs.choice import Choice
from costmodel.programs.design import SENT_BYTES, Design
from costmodel.programs.job import Detail, Engine
from costmodel.programs.mix import Limit, Mix, Recurring
from costmodel.studies.serving import SERVING
from costmodel.timing.graphs.mix import MixModel
from costmodel.workloads.transformer.serving.deployment import Deployment, Workers
from costmodel.workloads.transformer.serving.design import memory_of_pool, staffed, traffic_of, with_blocks
from costmodel.workloads.transformer.serving.memory import WorkerMemory
from costmodel.workloads.transformer.serving.steps import Blocks, StepWriter, cache_transfer
from costmodel.workloads.transformer.serving.traffic import Pool, Step, Traffic
from schedules.arrays import Ints

_OF_A_STEP = [f"step {field}" for field in Step._fields]
_TOKENS = "tokens sent"
_SIZES_IN_AN_OCTAVE, _OCTAVES_AT_ONCE = 32, 4


class Curves:
    """The time of each collective by its size, interpolated between sizes that are 2% apart.

    The layouts of a search have few collectives between them, and ask for each very often.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._by_choice: dict[Choice, _Curve] = {}

    def of(self, choice: Choice) -> Callable[[Any], Any]:
        return self._by_choice.setdefault(choice, _Curve(choice))


class _Curve:
    """It covers only the sizes that have been asked for, since others may need more algorithms compiled."""

    def __init__(self, choice: Choice) -> None:
        self._choice, self._sizes, self._seconds = choice, np.empty(0), np.empty(0)
        self._least, self._most = np.inf, -np.inf

    def __call__(self, size: Any) -> Any:
        """A size is no number after a step that cannot run."""
        if not (isinstance(size, float) and self._least <= size <= self._most):
            sizes = np.maximum(np.extract(np.isfinite(size), size), 1)
            if len(sizes) and (sizes.min() < self._least or sizes.max() > self._most):
                self._cover(min(sizes.min(), self._least), max(sizes.max(), self._most))
        return np.interp(size, self._sizes, self._seconds) if len(self._sizes) else np.inf + size

    def _cover(self, least: float, most: float) -> None:
        first, last = np.floor(np.log2(least) / _OCTAVES_AT_ONCE), np.ceil(np.log2(most) / _OCTAVES_AT_ONCE)
        at_once = _OCTAVES_AT_ONCE * _SIZES_IN_AN_OCTAVE
        sizes = 2 ** (np.arange(first * at_once, last * at_once + 1) / _SIZES_IN_AN_OCTAVE)
        is_new, seconds = (sizes < self._least) | (sizes > self._most), np.empty(len(sizes))
        seconds[~is_new] = self._seconds
        seconds[is_new] = self._choice.price({SENT_BYTES: sizes[is_new]}, Detail.TIME)[0].time
        self._sizes, self._seconds, self._least, self._most = sizes, seconds, sizes[0], sizes[-1]


class TimedDeployment:
    """For a design that is `ready_to_serve`, at its own numbers. A step that cannot run takes forever."""

    def __init__(self, design: Design, curves: Curves) -> None:
        self.design, self._curves = design, curves
        self.deployment: Deployment = design.settings[SERVING]
        self._scope, self._traffic = Scope(design.definitions), traffic_of(design)

    def number(self, value: Value) -> float:
        return float(evaluate(as_expr(value), self._scope))

    @property
    def traffic(self) -> Traffic:
        values = {field.name: getattr(self._traffic, field.name) for field in fields(Traffic)}
        return Traffic(
            **{key: self.number(value) for key, value in values.items() if isinstance(value, Expr)}
        )

    def shortfall(self, workers: Workers) -> Limit | None:
        """The first thing that does not fit in a pool's memory, with the bytes that each rank lacks."""
        for limit in self._memory(workers).limits():
            if (excess := self.number(limit.excess)) > 0:
                return limit._replace(excess=excess)
        return None

    def cached_requests(self, workers: Workers) -> float:
        """The most that the caches of one worker hold."""
        return self.number(self._memory(workers).requests)

    def pool(self, workers: Workers, ranks: Ints) -> Pool:
        """One of the deployment's, with a row of `ranks` for each worker."""
        by_kind: dict[tuple[bool, bool], Folded] = {}

        def time(step: Step) -> Any:
            kind = bool(np.any(step.sequences)), bool(np.any(step.prompt_tokens))
            if kind not in by_kind:
                by_kind[kind] = self._step(workers, ranks, *kind)
            return by_kind[kind](*step)[0]

        pool = staffed(self._blocks(ranks), self.deployment, workers, ranks, self._traffic).pool
        return pool._replace(capacity=self.number(pool.capacity), budget=self.number(pool.budget), time=time)

    def transfer(self, sender: Ints, receiver: Ints) -> Callable[[Value], Value]:
        """The seconds to send the cache of so many tokens between two workers' ranks."""
        blocks = self._blocks(np.concatenate([receiver, sender]))
        time = cache_transfer(blocks, self.deployment, sender, receiver, name(_TOKENS))
        function = self._folded(blocks, time, [_TOKENS])
        return lambda tokens: function(tokens)[0]

    def _memory(self, workers: Workers) -> WorkerMemory:
        return memory_of_pool(self.design.machine, self.deployment, workers, self._traffic)

    def _blocks(self, ranks: Ints) -> Blocks:
        return Blocks(self.design, ranks.ravel())

    def _step(self, workers: Workers, ranks: Ints, decodes: bool, has_prompts: bool) -> Folded:
        blocks, step = self._blocks(ranks), Step(*map(name, _OF_A_STEP))
        step = step if decodes else step._replace(sequences=0)
        step = step if has_prompts else step._replace(prompt_tokens=0)
        time = StepWriter(blocks, self.deployment, workers, ranks, self._traffic).time(step)
        return self._folded(blocks, time, _OF_A_STEP)

    def _folded(self, blocks: Blocks, time: Expr, varying: list[str]) -> Folded:
        mix = Mix([Recurring(blocks.written[time].block, str(time.value))], {})
        model = cast(MixModel, self._curves.engine(with_blocks(self.design, blocks, mix).jobs[0]))
        applied = {
            key: Applied(self._curves.of(model.choices[index]), cast(Expr, model.job.options[index].size))
            for key, index in model.options_by_name.items()
        }
        return folded([str(time.value)], Scope(model.job.definitions, self._scope.values), varying, applied)
