"""`compile` and the `Model` that it returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from costmodel.inputs.expressions import Scope, evaluate
from costmodel.inputs.fields import read_choice
from costmodel.inputs.limits import MAX_EVALUATED_POINTS
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import read_quantity
from costmodel.machines import MachineSource
from costmodel.machines.energy import ENERGY_J, energy_settings
from costmodel.programs.caveats import warn_of
from costmodel.programs.choice import Choice
from costmodel.programs.design import Design
from costmodel.programs.job import Detail
from costmodel.studies import Study, load_study
from costmodel.studies.results import energy_of
from costmodel.studies.scoping import written_name
from costmodel.studies.settings import STRUCTURAL
from costmodel.studies.work import WORK_NUMBERS
from costmodel.timing.contention.planning import Mode
from costmodel.timing.engine import CompiledEngine
from costmodel.timing.extras import BOUND, Extras
from costmodel.timing.job_model import CompiledPricer
from costmodel.timing.tape.points import Points
from costmodel.workloads.structures import Structures
from schedules.errors import InputError, suggest

DEFAULT_SIZE = 2**20
_RACED_AT_ONCE = 2**24
_ARRAYS_OF_DETAIL = 16  # About as many arrays of the points as a breakdown holds.
TIME = "time_s"
_NOT_FOR_A_MODEL = ("sweep", "points", "samples", "metrics", "constraints", "columns")


def compile(
    machine: MachineSource, settings: Mapping[str, Any] | None = None, *, engine: str = "model", **more: Any
) -> Model:
    """Compile one structure, to price it at any number of points.

    `machine` and the settings are as in a study, and so are `let`, `tensors` and `program`. A setting with a
    dot in its name goes in the mapping. Without `size` or `n_elem`, the size is 1 MiB. `engine` is
    "model", "exact" or "rough".
    """
    document = {"machine": machine, **(settings or {}), **more}
    given = {str(key).lower() for key in document}
    for key in given.intersection(_NOT_FOR_A_MODEL):
        raise InputError(f"compile does not take {key}. Pass arrays to evaluate, or use costmodel.sweep.")
    if not given & {"size", "n_elem", "program", "chakra", "training", "training.model"}:
        document["size"] = DEFAULT_SIZE
    study = load_study(document)
    mode = cast(Mode, read_choice(engine, "engine", ("model", "exact", "rough")))
    model = Model(study, Structures(study).designs[()], CompiledEngine(mode))
    warn_of(model._choice.caveats)
    return model


class Model:
    """One structure, compiled. It can be pickled, and used from several threads and forked processes.

    A point is a mapping from numeric settings, or variables, to numbers or arrays in bytes and seconds (or to
    text with a unit). Arrays broadcast as in NumPy, and whatever is left out keeps its value in `defaults`.
    """

    def __init__(self, study: Study, design: Design, engine: CompiledEngine | None = None) -> None:
        self._design, self._dimensions, self._key = design, study.dimensions, study.key
        self._choice = Choice(design, engine or CompiledEngine())
        self._extras = Extras(self._choice)
        if not self._choice.prepared or len(self._choice.jobs) > len(self._choice.prepared):
            self._choice.fastest({})  # What the defaults need is compiled now.
        self._only = self._models.get(0) if len(self._choice.jobs) == 1 and not design.options else None
        self._ranges = {
            k: r
            for k, r in design.ranges.items()
            if k in design.definitions and k not in study.structural | study.shadowed
        }
        self._structural = {*STRUCTURAL, *design.machine.structural_settings, *study.structural}
        # The one of size and n_elem that the study does not give is turned into the other.
        itemsize = float(design.definitions["itemsize"].value)
        twin = ("size", "n_elem", 1 / itemsize) if "n_elem" in study.places else ("n_elem", "size", itemsize)
        self._twins = {twin[0]: twin[1:]} if design.collective else {}

    @property
    def _models(self) -> dict[int, CompiledPricer]:
        return cast(dict[int, CompiledPricer], self._choice.prepared)

    @property
    def defaults(self) -> dict[str, float]:
        """Every numeric setting and variable that `evaluate` takes, with its present value."""
        scope = Scope(self._design.definitions)
        return {written_name(name): float(scope[name]) for name in self._ranges if name not in self._twins}

    @property
    def results(self) -> tuple[str, ...]:
        """What `evaluate` and `gradient` take as `of`."""
        used = [amount for _, amount in energy_settings(self._design.machine).values() if amount != TIME]
        energy = ["energy_J"] if energy_of(self._design) else []
        return TIME, BOUND, *energy, *used

    @property
    def n_ranks(self) -> int:
        """The ranks in the group, or in the largest one."""
        return self._design.n_ranks

    @property
    def algorithms(self) -> tuple[str, ...]:
        """What the model chooses among, each with its protocol after a slash if it has one."""
        choices = self._choice.options or [self._choice]
        return tuple(dict.fromkeys(job.label for choice in choices for job in choice.jobs))

    @property
    def skipped(self) -> tuple[str, ...]:
        """The algorithms that `auto` left out for their size."""
        return self._choice.skipped

    @property
    def contended(self) -> bool:
        """Whether some time may be an estimate, because a link or a memory is shared."""
        return any(model.contended for model in self._models.values())

    @property
    def reason(self) -> str:
        """Why no point at all is feasible, or empty text."""
        for limit in self._design.machine.port_limits:
            if limit.ports.op == "number" and float(limit.ports.value) > limit.radix:
                return limit.reason
        return "" if self._models else self._choice.reason

    def evaluate(self, point: Mapping[str, ArrayLike] | None = None, of: str = TIME) -> Any:
        """Seconds, as an array of the broadcast shape or one float; infinite where a point is infeasible.

        `of` asks for another of `results` instead. Energies and bytes are NaN where a point is infeasible.
        """
        points = self._points(point)
        if (result := self._result(of)) == BOUND:
            return self._extras.bound(points)[()]
        if result == ENERGY_J:
            return sum(self.breakdown(point, of).values())
        if result != TIME:
            winner = self._winners(self._points(point, _ARRAYS_OF_DETAIL))[1]
            return self._extras.used(result, points.values, winner)[()]
        time = self._only.time(points) if self._only else self._fastest(points)
        for where in self._choice.unbuildable(points.values).values():
            time = np.where(where, np.inf, time)
        return time[()]

    def error_estimate(self, point: Mapping[str, ArrayLike] | None = None) -> Any:
        """The relative error to expect of `evaluate`, which is 0 where that is exact."""
        priced, _ = self._choice.price(self._points(point, _ARRAYS_OF_DETAIL).values, Detail.BOTTLENECK)
        return (priced.error_estimate + np.zeros(priced.time.shape))[()]

    def gradient(self, point: Mapping[str, ArrayLike] | None = None, of: str = TIME) -> dict[str, Any]:
        """The derivative of a result by each setting given; without a point, by all of `defaults`.

        It ignores the rounding of pieces, follows one longest path at a tie, and is NaN where infeasible.
        """
        point = self.defaults if point is None else point
        points = self._points(point, arrays_a_setting=1 if self._only else 4)
        slopes = self._slopes(self._result(of), points)
        for where in self._choice.unbuildable(points.values).values():
            slopes = {name: np.where(where, np.nan, slope) for name, slope in slopes.items()}
        factors = [self._twins.get(self._key(name), ("", 1.0))[1] for name, _ in point.items()]
        named = zip(point.keys(), slopes.values(), factors, strict=True)
        return {name: (slope if factor == 1 else slope * factor)[()] for name, slope, factor in named}

    def breakdown(self, point: Mapping[str, ArrayLike] | None = None, of: str = TIME) -> dict[str, Any]:
        """The seconds of the longest path that go to each level, memory and so on. They sum to the time.

        With `of="energy_J"`, the joules of each part that has an energy setting.
        """
        if (result := self._result(of)) == ENERGY_J:
            amounts = self._amounts(self._points(point, _ARRAYS_OF_DETAIL))
            return {part: evaluate(expr, amounts)[()] for part, expr in energy_of(self._design).items()}
        if result != TIME:
            raise InputError(f"{of} has no breakdown. Only time_s and energy_J have.")
        priced, _ = self._choice.price(self._points(point, _ARRAYS_OF_DETAIL).values, Detail.BREAKDOWN)
        return {part: share[()] for part, share in (priced.parts or {}).items()}

    def __repr__(self) -> str:
        labels = self._design.labels
        what = f"{labels.get('collective', 'a program')} by {labels.get('algorithm', 'its own algorithms')}"
        return f"<Model of {what} on {self.n_ranks} ranks of {labels['machine']}>"

    def _result(self, of: str) -> str:
        return of if of == TIME else read_choice(of, "of", [result.lower() for result in self.results])

    def _winners(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The time, which is NaN where infeasible, and the index of the job that takes it."""
        priced, winner = self._choice.price(points.values, Detail.TIME)
        return np.where(winner < 0, np.nan, priced.time), winner

    def _amounts(self, points: Points) -> Scope:
        """The settings, and all that the design's energy settings are multiplied by."""
        (time, winner), parts = self._winners(points), energy_of(self._design)
        keys = [
            amount for part, (_, amount) in energy_settings(self._design.machine).items() if part in parts
        ]
        used = {key: time if key == TIME else self._extras.used(key, points.values, winner) for key in keys}
        return Scope(self._design.definitions, {**points.values, **used})

    def _slopes(self, result: str, points: Points) -> dict[str, np.ndarray]:
        if result == BOUND:
            return self._extras.bound_gradient(points)
        if result == ENERGY_J:
            return self._energy_slopes(points)
        if result != TIME:
            return self._extras.used_gradient(result, points, self._winners(points)[1])
        if self._only:
            return self._only.gradient(points)
        winner = self._choice.fastest(points.values)[1]
        slopes = {name: np.full(points.shape, np.nan) for name in points.values}
        for index in np.unique(winner[winner >= 0]):
            won = winner == index
            chosen = Points(
                {name: np.broadcast_to(a, points.shape)[won] for name, a in points.values.items()}
            )
            for name, slope in self._models[index].gradient(chosen).items():
                slopes[name][won] = slope
        return slopes

    def _energy_slopes(self, points: Points) -> dict[str, np.ndarray]:
        """The product rule: each part is a setting, such as joules a byte, times an amount."""
        amounts, slopes = self._amounts(points), dict.fromkeys(points.values, np.zeros(points.shape))
        settings = energy_settings(self._design.machine)
        for part, expr in energy_of(self._design).items():
            rate, amount = settings[part]
            factor = evaluate(expr, Scope({}, {rate: 1.0, amount: 1.0}))
            of_rate, of_amount = self._extras.setting_gradient(rate, points), self._slopes(amount, points)
            for name in slopes:
                slope = of_rate[name] * amounts[amount] + amounts[rate] * of_amount[name]
                slopes[name] = slopes[name] + factor * slope
        return slopes

    def _fastest(self, points: Points) -> np.ndarray:
        """A race among jobs holds several arrays of the points, so a large one is run in slices."""
        if points.size <= _RACED_AT_ONCE:
            return self._choice.fastest(points.values, False)[0]
        time = np.empty(points.shape)
        for index, part in points.in_parts(_RACED_AT_ONCE):
            time[index] = self._fastest(part)
        return time

    def _points(
        self, point: Mapping[str, ArrayLike] | None, n_arrays: int = 1, arrays_a_setting: int = 0
    ) -> Points:
        """The call will hold `n_arrays` of the points' shape, or so many for each setting that is given."""
        if point is not None and not hasattr(point, "keys"):
            raise InputError('a point is a mapping from settings to values, such as {"size": sizes}.')
        values: dict[str, np.ndarray] = {}
        for written, value in (point if point is not None else {}).items():
            name = written if written in self._ranges else self._name(written)
            array = self._array(name, value)
            if name in self._twins:
                self._ranges[name].check(array, name)
                name, array = self._twins[name][0], array * self._twins[name][1]
            if name in values:
                twice = "size and n_elem are both given" if name in WORK_NUMBERS else f"{name} is given twice"
                raise InputError(f"{twice}. Keep one.")
            values[name] = array
        for name in () if self._only or self._models else values:
            self._ranges[name].check(values[name], name)
        points, n_arrays = Points(values), max(n_arrays, arrays_a_setting * len(values))
        if points.size * n_arrays > MAX_EVALUATED_POINTS:
            raise InputError(
                f"the arrays make {points.size:,} points, and this call takes "
                f"{MAX_EVALUATED_POINTS // n_arrays:,}. Evaluate them in parts."
            )
        return points

    def _name(self, written: object) -> str:
        name = self._key(written)
        if name in self._structural or name.startswith("groups."):
            raise InputError(
                f"{name} changes the schedule, so evaluate cannot vary it. Give it to compile, or sweep it."
            )
        if name not in self._ranges:
            if name in self._design.ranges or name.startswith("late."):
                raise InputError(
                    f"{name} is not part of this model. Give it a value in compile, to vary it here."
                )
            raise InputError(
                f'"{excerpt(written)}" is not a setting of this model. {suggest(name, self._ranges)}'
            )
        return name

    def _array(self, name: str, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
        except ValueError:
            raise InputError(f"{name} is a ragged list. Give a number or an array.") from None
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise InputError(f"{name} has masked values. Fill them, or leave those points out.")
        if array.dtype.kind in "fiu":
            return array
        dimension = self._dimensions.get(name, self._ranges[name].dimension)
        return np.array(
            [read_quantity(v, dimension, name, bare=True) for v in array.ravel().tolist()]
        ).reshape(array.shape)
