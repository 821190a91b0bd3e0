"""Any numeric result of a design at some points, and its derivatives by the settings.

A result is worked out as a sweep does it. Its derivative is found in one of three ways:

- The time, the bound, the counts of bytes and a deployment's results have their own on the tape.
- A formula of settings and other results, such as the energy, follows by the chain rule.
- What remains, such as a pipeline's bubble, comes from a walk that keeps no derivatives, and takes a finite
  difference.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from costmodel.inputs.units import TIME as SECONDS
from costmodel.machines.energy import energy_settings
from costmodel.programs.choice import Choice
from costmodel.programs.job import Detail
from costmodel.studies import Study
from costmodel.studies.results import Result
from costmodel.sweeps.pricing import Pricing
from costmodel.timing.extras import BOUND, Extras
from costmodel.timing.graphs.mix import MixModel
from costmodel.timing.job_model import CompiledPricer, winners_gradient
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape

TIME = "time_s"
_ONLY_IN_SWEEPS = ("chosen_chunks", "unconstrained_time_s")
_RACED_AT_ONCE = 2**24
# A finite difference steps by this share of the value. Curvature then costs about as much of the slope, and
# rounding costs 1e-10 of it for a setting that the result is proportional to.
_STEP = 1e-6
_SHORT_TIME = 1e-6  # The scale of a step from a time of zero. That of any other zero is 1.

Slopes = dict[str, np.ndarray]  # By the key of each setting of the points.


def may_be_offered(result: Result) -> bool:
    """Whether it is a number that a model can give, other than by `breakdown` or `error_estimate`."""
    if isinstance(result.kind, str) or result.stage != "priced" or result.detail:
        return False
    return result.member[0] != "energy_J.PART" and result.title not in _ONLY_IN_SWEEPS


class Results:
    """Results go by their keys, which are their titles in lower case."""

    def __init__(self, study: Study, choice: Choice) -> None:
        self._study, self._choice, self._extras = study, choice, Extras(choice)
        if not choice.prepared or len(choice.jobs) > len(choice.prepared):
            choice.fastest({})  # What the defaults need is compiled now.
        has_one_job = len(choice.jobs) == 1 and not choice.design.options
        self.only_job = self._job(0) if has_one_job and 0 in choice.prepared else None
        self._tapes: dict[tuple[str, frozenset[str]], _FormulaTape] = {}

    @cached_property
    def offered(self) -> dict[str, Result]:
        return {key: result for key, result in self._study.results.items() if self._is_offered(key, result)}

    def value(self, key: str, points: Points) -> np.ndarray:
        if key == TIME:
            return self._time(points)
        if key == BOUND:
            return self._extras.bound(points)
        return self.values([key], points)[0]

    def values(self, keys: list[str], points: Points) -> list[np.ndarray]:
        """Several results from one pricing, each of the points' shape."""
        scope = self._pricing.price(points.values)
        return [scope[key] + np.zeros(points.shape) for key in keys]

    def slopes(self, key: str, points: Points) -> Slopes:
        """They are NaN where the job cannot run, except those of the bound."""
        if key == TIME:
            return self._time_slopes(points)
        if key == BOUND:
            return self._extras.bound_gradient(points)
        if isinstance(self.only_job, MixModel) and (key in self.only_job.results or key in self._counts):
            return self.only_job.gradient(points, key)
        if key in self._counts:
            return self._extras.used_gradient(key, points, self._choice.price(points.values, Detail.TIME)[1])
        if key in self._pricing.definitions:
            return self._chain_rule(key, points)
        return self._differences(key, points)

    @cached_property
    def _pricing(self) -> Pricing:
        return Pricing(replace(self._study, constraints=()), self._choice)

    @cached_property
    def _counts(self) -> set[str]:
        """The results that count bytes or operations."""
        return {amount for _, amount in energy_settings(self._choice.design.machine).values()} - {TIME}

    def _job(self, index: int) -> CompiledPricer:
        pricer = self._choice.prepared[index]
        assert isinstance(pricer, CompiledPricer)
        return pricer

    def _is_offered(self, key: str, result: Result) -> bool:
        """Whether it means something for this design."""
        if not may_be_offered(result):
            return False
        return key == BOUND or not callable(result.shown) or result.shown(self._choice.design)

    def _time(self, points: Points) -> np.ndarray:
        time = self.only_job.time(points) if self.only_job else self._fastest(points)
        for where in self._choice.unbuildable(points.values).values():
            time = np.where(where, np.inf, time)
        return time

    def _fastest(self, points: Points) -> np.ndarray:
        """A race among jobs holds several arrays of the points, so a large one is run in slices."""
        if points.size <= _RACED_AT_ONCE:
            return self._choice.fastest(points.values, False)[0]
        time = np.empty(points.shape)
        for index, part in points.in_parts(_RACED_AT_ONCE):
            time[index] = self._fastest(part)
        return time

    def _time_slopes(self, points: Points) -> Slopes:
        return self.only_job.gradient(points) if self.only_job else winners_gradient(self._choice, points)

    def _chain_rule(self, key: str, points: Points) -> Slopes:
        given = frozenset(points.values)
        if (key, given) not in self._tapes:
            self._tapes[key, given] = _FormulaTape(self._pricing, key, given)
        tape = self._tapes[key, given]
        time, *values = self.values([TIME, *tape.results], points)
        inputs = Points(points.values | dict(zip(tape.results, values, strict=True)))
        partials = tape.partials(inputs)

        slopes = {setting: np.where(np.isinf(time), np.nan, partials[setting]) for setting in points.values}
        for result in tape.results:
            if partials[result].any():
                for setting, slope in self.slopes(result, points).items():
                    slopes[setting] += partials[result] * slope
        return slopes

    def _differences(self, key: str, points: Points) -> Slopes:
        """The gentler of a step down and a step up, so that a jump on one side does not count as a slope."""
        time, here = self.values([TIME, key], points)
        slopes = {}
        for setting in points.values:
            down, up = (self._difference(key, here, points, setting, sign) for sign in (-1, 1))
            gentler = np.where(np.isnan(down) | (np.abs(up) < np.abs(down)), up, down)
            is_constant = np.isinf(points.values[setting])
            slopes[setting] = np.where(np.isinf(time), np.nan, np.where(is_constant, 0, gentler))
        return slopes

    def _difference(self, key: str, here: np.ndarray, points: Points, setting: str, sign: int) -> np.ndarray:
        """The slope on one side. It is NaN where a step would leave the setting's range."""
        value, allowed = points.values[setting], self._choice.design.ranges[setting]
        scale_of_zero = _SHORT_TIME if self._study.dimensions.get(setting) == SECONDS else 1
        scale = np.where((value == 0) | np.isinf(value), scale_of_zero, np.abs(value))
        moved = np.clip(value + sign * _STEP * scale, allowed.least, allowed.most)
        there = self.value(key, Points(points.values | {setting: moved}))
        with np.errstate(invalid="ignore", divide="ignore"):
            return (there - here) / (moved - value)


class _FormulaTape(Tape):
    """A result that is a formula. The `results` of the engine that it uses are further inputs."""

    def __init__(self, pricing: Pricing, key: str, given: frozenset[str]) -> None:
        self.results: dict[str, int] = {}
        super().__init__(pricing.definitions, pricing.choice.design.ranges, given)
        self._formula = self.named(key)

    def named(self, name: str) -> int:
        if name in self.definitions:
            return super().named(name)
        return self.results.setdefault(name, self.extra(name))

    def partials(self, points: Points) -> dict[str, np.ndarray]:
        """The formula's derivative by each of the points' settings and results, with the others held."""
        slopes = self.slopes([(self._formula, None)], [[self.named(key)] for key in points.values])
        return dict(zip(points.values, self.play(points, slopes), strict=True))
