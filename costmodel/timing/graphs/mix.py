"""The pricer of a mix. Its job's definitions are the model, and collectives are priced as needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from costmodel.inputs.expressions import Expr, LabelColumn, Labels, Scope, balanced, evaluate, name, number
from costmodel.inputs.units import format_size
from costmodel.machines.numbers import A_VARIABLE
from costmodel.programs.choice import Choice, values_for
from costmodel.programs.design import SENT_BYTES, Design
from costmodel.programs.job import Detail, Priced, Values, joined
from costmodel.programs.mix import Limit
from costmodel.programs.mix_jobs import ERROR, TIME, MixJob
from costmodel.programs.operations import CollectiveOperation, Send
from costmodel.timing.graphs.formula import formula_of_path
from costmodel.timing.graphs.measures import Measure
from costmodel.timing.job_model import CompiledPricer, JobModel, bottleneck_of, winners_gradient
from costmodel.timing.tape.points import Points
from costmodel.timing.tape.tape import Tape
from schedules.arrays import Floats

_POINTS_AT_ONCE = 2**16  # Each of some hundreds of definitions is an array of so many.
_DELAYS = "launch"  # The part of a breakdown for the fixed times of kernels and of the host.


class MixScope(Scope):
    """The values of a mix at some points. `priced` has each collective and send that they have needed."""

    def __init__(self, model: MixModel, values: Values, detail: Detail = Detail.TIME) -> None:
        super().__init__(model.job.definitions, values)
        self._model, self._given, self._detail = model, values, detail
        self.priced: dict[int, tuple[Priced, np.ndarray]] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self.values and (index := self._model.options_by_name.get(key)) is not None:
            is_on_path = self._model.job.timed[index].on_path and self._detail > Detail.TIME
            detail = Detail.BREAKDOWN if is_on_path else Detail.TIME
            priced, _ = self.priced[index] = self._model.choices[index].price(self.given_to(index), detail)
            # Where it cannot run the point is ruled out, but later sizes must still be numbers.
            self.values[key] = np.where(np.isinf(priced.time), 0, priced.time)
        return super().__getitem__(key)

    def given_to(self, index: int) -> dict[str, Any]:
        option = self._model.job.options[index]
        assert option.size is not None
        return values_for(option.design.ranges, self._given, evaluate(option.size, self))

    def with_blocks(self) -> MixScope:
        """Works out the blocks in order, which keeps the recursion shallow."""
        for block in self._model.job.blocks:
            self[block]
        return self


class MixModel(CompiledPricer):
    job: MixJob

    def __init__(self, job: MixJob, choice_of: Callable[[Design], Choice]) -> None:
        self.job, self.results = job, job.results
        self.choices = {index: choice_of(option.design) for index, option in job.options.items()}
        self.options_by_name = {job.timed[index].seconds: index for index in job.options}
        self.is_composed = True
        self._tapes: dict[tuple[str, frozenset[str]], tuple[Tape, tuple[int, ...], list[str]]] = {}

    def price(self, values: Values, detail: Detail) -> Priced:
        points = Points(values)
        if points.size > _POINTS_AT_ONCE:
            parts = points.in_parts(_POINTS_AT_ONCE)
            return joined(points.shape, [(at, self.price(part.values, detail)) for at, part in parts])
        for key in values.keys() & self.job.ranges.keys():
            self.job.ranges[key].check(values[key], key)
        scope, reasons = MixScope(self, points.values, detail), _Reasons(points.shape)
        reasons.check((limit for limit in self.job.limits if limit.is_bytes), scope)
        if reasons.infeasible.all():  # So that nothing is compiled.
            return Priced(np.full(points.shape, np.inf), False, reasons.labels)

        scope.with_blocks()
        for priced, _ in scope.priced.values():
            reasons.add(np.isinf(priced.time), priced.reason)
        reasons.check((limit for limit in self.job.limits if not limit.is_bytes), scope)
        time = np.where(reasons.infeasible, np.inf, scope[TIME])
        contended = np.zeros((), bool)
        for priced, _ in scope.priced.values():
            contended = contended | priced.contended
        results = {key: scope[key] for key in (TIME, *self.results)}
        priced = Priced(time, contended & ~reasons.infeasible, reasons.labels, results=results)
        return priced if detail == Detail.TIME else self._with_detail(priced, scope, detail)

    def _with_detail(self, priced: Priced, scope: MixScope, detail: Detail) -> Priced:
        parts, error = defaultdict[str, Any](float), scope[ERROR] * scope[TIME]
        for index, timed in self.job.timed.items():
            if timed.on_path is None:
                continue
            count = scope[timed.on_path]
            seconds = count * scope[timed.seconds]
            if index in scope.priced:
                alone = scope.priced[index][0]
                error = error + seconds * alone.error_estimate
                shares = {part: count * np.nan_to_num(share) for part, share in (alone.parts or {}).items()}
            elif timed.is_memory_bound is not None:
                reading = seconds * evaluate(timed.is_memory_bound, scope)
                shares = {f"{timed.memory}.bandwidth": reading, "compute": seconds - reading}
            else:
                shares = {_DELAYS: seconds}
            for part, share in shares.items():
                parts[part] = parts[part] + share

        works = np.isfinite(priced.time)
        bottleneck = bottleneck_of(parts, priced.time.shape)
        bottleneck = Labels(np.where(works, bottleneck.codes, 0).astype(np.int16), bottleneck.names)
        priced = priced._replace(
            bottleneck=bottleneck, error_estimate=np.where(works, error / scope[TIME], 0)
        )
        if detail < Detail.BREAKDOWN:
            return priced
        return priced._replace(parts={part: np.where(works, share, np.nan) for part, share in parts.items()})

    def used(self, key: str, values: Values) -> Any:
        points = Points(values)
        used = np.empty(points.shape)
        for at, part in points.in_parts(_POINTS_AT_ONCE):
            scope = MixScope(self, part.values).with_blocks()
            scope.values |= self._used_by_a_byte(key, scope)
            used[at] = evaluate(self.usage(key), scope)
        return used

    def usage(self, key: str) -> Expr:
        """It has a name for what each collective uses for each byte of its size."""
        amounts = [name(key)] if key in self.job.used else []
        for index, option in self.job.options.items():
            if (runs := self.job.timed[index].runs) and option.size:
                amounts.append(name(runs) * option.size * name(f"{key} of {index}"))
        return balanced("+", amounts or [number(0)])

    def _used_by_a_byte(self, key: str, scope: MixScope) -> dict[str, Floats]:
        assert self.job.program is not None
        shares = {}
        for index, (_, winner) in scope.priced.items():
            whole, values, used = self.job.program.operations[index], scope.given_to(index), np.zeros(())
            assert isinstance(whole, CollectiveOperation | Send)
            for k in np.unique(winner[winner >= 0]).tolist() if self.job.timed[index].runs else ():
                pricer = self.choices[index].prepared[k]
                assert pricer.job.operation is not None
                copies = len(whole.pairs[1]) / len(pricer.job.operation.pairs[1])
                used = np.where(winner == k, copies * pricer.used(key, values), used)
            shares[f"{key} of {index}"] = used / np.maximum(values[SENT_BYTES], 1e-300)
        return shares

    def tangents(self, scope: MixScope, keys: Iterable[str]) -> tuple[dict[str, Expr], dict[str, Floats]]:
        """Each collective's seconds as a line in its size and in `keys`, true near some points.

        Also gives the values there of the coefficients that the formulas name.
        """
        formulas, coefficients = {}, {}
        for index, option in self.job.options.items():
            seconds, values = self.job.timed[index].seconds, scope.given_to(index)
            slopes = winners_gradient(self.choices[index], Points(values))
            variables = {SENT_BYTES: option.size, **{key: name(key) for key in keys if key in values}}
            formula, offset = name(f"{seconds}, offset"), scope[seconds]
            for key, variable in variables.items():
                slope = coefficients[f"{seconds} by {key}"] = np.nan_to_num(slopes[key])
                formula += name(f"{seconds} by {key}") * cast(Expr, variable)
                offset = offset - slope * np.nan_to_num(values[key], posinf=0)
            formulas[seconds], coefficients[f"{seconds}, offset"] = formula, offset
        return formulas, coefficients

    def gradient(self, points: Points, of: str = TIME) -> dict[str, np.ndarray]:
        """`of` is the time, one of the `results`, or a key of `used`."""
        slopes = {key: np.empty(points.shape) for key in points.values}
        for at, part in points.in_parts(_POINTS_AT_ONCE):
            works = np.isfinite(self.time(part))
            for key, slope in self._gradient(part, of).items():
                slopes[key][at] = np.where(works, slope, np.nan)
        return slopes

    def _gradient(self, points: Points, of: str) -> dict[str, Floats]:
        """With tangents in place of the collectives, the whole mix is one tape."""
        scope, is_result = MixScope(self, points.values).with_blocks(), of in (TIME, *self.results)
        formulas, inputs = self.tangents(scope, points.values)
        inputs |= {} if is_result else self._used_by_a_byte(of, scope)
        if (key := (of, frozenset(points.values))) not in self._tapes:
            definitions = {**self.job.definitions, **formulas, **dict.fromkeys(inputs, number(0))}
            tape = Tape(definitions, {**self.job.ranges, **dict.fromkeys(inputs, A_VARIABLE)}, key[1])
            for block in self.job.blocks:
                tape.named(block)
            result, names = tape.write(name(of) if is_result else self.usage(of)), list(points.values)
            self._tapes[key] = tape, tape.slopes([(result, None)], [[tape.named(k)] for k in names]), names
        tape, slopes, names = self._tapes[key]
        return dict(zip(names, tape.play(Points(points.values | inputs), slopes), strict=True))

    def as_formula(self) -> JobModel:
        """The sum of the operations on the path, with the counts and sizes of the job's own numbers."""
        job = self.job
        if np.isinf(self.time(Points({}))):
            return formula_of_path(job, {}, {}, 0.0, {})
        scope = MixScope(self, {}).with_blocks()
        on_path = {index: timed for index, timed in job.timed.items() if timed.on_path}
        weights = {Measure(index): float(scope[str(timed.on_path)]) for index, timed in on_path.items()}
        models, counts, owners = dict[int, JobModel](), dict[int, float](), dict[int, str]()
        for index, timed in on_path.items():
            if index in scope.priced:
                models[index] = cast(JobModel, self.choices[index].prepared[int(scope.priced[index][1])])
                counts[index] = float(scope[timed.runs]) if timed.runs else 0.0
            elif timed.is_memory_bound is None:
                owners[index] = _DELAYS
            elif timed.memory and evaluate(timed.is_memory_bound, scope):
                owners[index] = timed.memory
        kept = {
            *job.ranges,
            *job.machine.definitions,
            *(timed.seconds for timed in on_path.values() if timed.memory),
        }
        numbers = {key: number(float(value)) for key, value in scope.values.items() if key not in kept}
        job = replace(job, definitions={**job.definitions, **numbers})
        return formula_of_path(job, models, weights, float(scope[ERROR]), counts, owners)


class _Reasons:
    """Why some points are infeasible. Each keeps the first reason that it is given."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.infeasible, self._column = np.zeros(shape, bool), LabelColumn(shape)
        self._column.put(..., Labels.of(""))

    @property
    def labels(self) -> Labels:
        return self._column.labels

    def add(self, where: np.ndarray, reason: Labels) -> None:
        if np.any(where):
            new = where & ~self.infeasible
            self._column.put(new, Labels(np.broadcast_to(reason.codes, new.shape)[new], reason.names))
            self.infeasible = self.infeasible | new

    def check(self, limits: Iterable[Limit], scope: Scope) -> None:
        for limit in limits:
            excess = evaluate(limit.excess, scope)
            if np.any(excess > 0):
                self.add(
                    excess > 0, _short_by(excess, limit.reason) if limit.is_bytes else Labels.of(limit.reason)
                )


def _short_by(excess: Floats, reason: str) -> Labels:
    """Shortfalls are rounded to three digits, so that a sweep has few reasons."""
    excess = np.maximum(excess, 1)
    unit = 2.0 ** (10 * np.floor(np.log2(excess) / 10))
    last_digit = unit * 10.0 ** (np.floor(np.log10(excess / unit)) - 2)
    sizes, codes = np.unique(np.rint(excess / last_digit) * last_digit, return_inverse=True)
    texts = tuple(f"{reason}: each rank is {format_size(size)} short" for size in sizes.tolist())
    return Labels(codes.reshape(excess.shape).astype(np.int16), texts)
