"""The `Model` that `compile` returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from costmodel import cards
from costmodel.inputs.fields import read_choice
from costmodel.inputs.limits import MAX_EVALUATED_POINTS
from costmodel.inputs.optional import require
from costmodel.inputs.unit_symbols import quotient, result_unit, unit_symbol
from costmodel.inputs.units import format_time
from costmodel.layouts.space import described
from costmodel.machines.energy import ENERGY_J
from costmodel.model.bridge import Bridged
from costmodel.model.inputs import Inputs
from costmodel.model.labelled import labelled_point
from costmodel.model.results import TIME, Results
from costmodel.outputs.readable import value_text
from costmodel.outputs.wording import shortened
from costmodel.programs.caveats import Caveat
from costmodel.programs.choice import Choice
from costmodel.programs.design import Design
from costmodel.programs.job import Detail
from costmodel.studies import Study
from costmodel.studies.results import energy_of
from costmodel.studies.training import TRAINING
from costmodel.timing.engine import CompiledEngine
from costmodel.timing.extras import BOUND
from costmodel.timing.tape.points import Points
from costmodel.types import ResultName
from schedules.arrays import Floats
from schedules.errors import InputError

if TYPE_CHECKING:
    import jax
    import torch
    import xarray as xr

_ARRAYS_OF_DETAIL = 16  # About as many arrays of the points as a breakdown holds.

# The kind of point decides the type of a result: a float, a NumPy array or a DataArray.
OnePoint: TypeAlias = Mapping[str, float | str]
Arrays: TypeAlias = Mapping[str, float | str | Sequence[Any] | NDArray[Any]]
Labelled: TypeAlias = "Mapping[str, float | str | xr.DataArray] | xr.Dataset"
Point: TypeAlias = Mapping[Any, Any]


class Model:
    """One structure, compiled. It can be pickled, and used from several threads and forked processes.

    A point is a mapping from numeric settings, or variables, to numbers or arrays in bytes and seconds (or to
    text with a unit). Arrays broadcast as in NumPy, and whatever is left out keeps its value in `defaults`.
    xarray's arrays broadcast by the names of their dimensions, and the results are then labelled too.
    """

    def __init__(self, study: Study, design: Design, engine: CompiledEngine | None = None) -> None:
        self._design, self._choice = design, Choice(design, engine or CompiledEngine())
        self._inputs, self._results = Inputs(study, design), Results(study, self._choice)

    @property
    def defaults(self) -> dict[str, float]:
        """Every numeric setting and variable that `evaluate` takes, with its present value."""
        return self._inputs.defaults

    @property
    def results(self) -> tuple[str, ...]:
        """What `evaluate`, `gradient`, `to_jax` and `to_torch` take as `of`."""
        return tuple(result.title for result in self._results.offered.values())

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
    def caveats(self) -> tuple[Caveat, ...]:
        return self._choice.caveats

    @property
    def contended(self) -> bool:
        """Whether some time may be an estimate, because a link or a memory is shared."""
        return any(pricer.contended for pricer in self._choice.prepared.values())

    @property
    def reason(self) -> str:
        """Why no point at all is feasible, or empty text."""
        for limit in self._design.machine.port_limits:
            if limit.ports.op == "number" and float(limit.ports.value) > limit.radix:
                return limit.reason
        return "" if self._choice.prepared else self._choice.reason

    @overload
    def evaluate(self, point: OnePoint | None = None, of: ResultName | str = TIME) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def evaluate(self, point: Arrays, of: ResultName | str = TIME) -> Floats: ...
    @overload
    def evaluate(self, point: Labelled, of: ResultName | str = TIME) -> xr.DataArray: ...
    @overload
    def evaluate(self, point: Point, of: ResultName | str = TIME) -> Any: ...
    def evaluate(self, point: Point | None = None, of: ResultName | str = TIME) -> Any:
        """Seconds, as an array of the broadcast shape or one float; infinite where a point is infeasible.

        `of` asks for another of `results` instead. Energies and bytes are NaN where a point is infeasible.
        """
        key = self._key(of)
        if labelled := labelled_point(point, self._inputs):
            title = self._results.offered[key].title
            return labelled.label(self.evaluate(labelled.arrays, of), title, self._unit(key))
        points = self._points(point, 1 if key in (TIME, BOUND) else _ARRAYS_OF_DETAIL)
        return self._results.value(key, points)[()]

    @overload
    def error_estimate(self, point: OnePoint | None = None) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def error_estimate(self, point: Arrays) -> Floats: ...
    @overload
    def error_estimate(self, point: Labelled) -> xr.DataArray: ...
    @overload
    def error_estimate(self, point: Point) -> Any: ...
    def error_estimate(self, point: Point | None = None) -> Any:
        """The relative error to expect of `evaluate`, which is 0 where that is exact."""
        if labelled := labelled_point(point, self._inputs):
            return labelled.label(self.error_estimate(labelled.arrays), "error_estimate", "")
        priced, _ = self._choice.price(self._points(point, _ARRAYS_OF_DETAIL).values, Detail.BOTTLENECK)
        return (priced.error_estimate + np.zeros(priced.time.shape))[()]

    @overload
    def gradient(self, point: OnePoint | None = None, of: ResultName | str = TIME) -> dict[str, float]: ...  # type: ignore[overload-overlap]
    @overload
    def gradient(self, point: Arrays, of: ResultName | str = TIME) -> dict[str, Floats]: ...
    @overload
    def gradient(self, point: Labelled, of: ResultName | str = TIME) -> dict[str, xr.DataArray]: ...
    @overload
    def gradient(self, point: Point, of: ResultName | str = TIME) -> dict[str, Any]: ...
    def gradient(self, point: Point | None = None, of: ResultName | str = TIME) -> dict[str, Any]:
        """The derivative of a result by each setting given; without a point, by all of `defaults`.

        It ignores the rounding of pieces, follows one longest path at a tie, and is NaN where infeasible.
        """
        key, point = self._key(of), self.defaults if point is None else point
        if labelled := labelled_point(point, self._inputs):
            title, slopes = self._results.offered[key].title, self.gradient(labelled.arrays, of)
            return {
                name: labelled.label(slope, f"d({title})/d({name})", self._slope_unit(key, name))
                for name, slope in slopes.items()
            }
        points = self._points(point, arrays_a_setting=1 if self._results.only_job else 4)
        slopes = self._results.slopes(key, points)
        for where in self._choice.unbuildable(points.values).values():
            slopes = {name: np.where(where, np.nan, slope) for name, slope in slopes.items()}
        factors = {name: self._inputs.factor(name) for name, _ in point.items()}
        named = zip(factors.items(), slopes.values(), strict=True)
        return {name: (slope if factor == 1 else slope * factor)[()] for (name, factor), slope in named}

    @overload
    def breakdown(self, point: OnePoint | None = None, of: ResultName | str = TIME) -> dict[str, float]: ...  # type: ignore[overload-overlap]
    @overload
    def breakdown(self, point: Arrays, of: ResultName | str = TIME) -> dict[str, Floats]: ...
    @overload
    def breakdown(self, point: Labelled, of: ResultName | str = TIME) -> dict[str, xr.DataArray]: ...
    @overload
    def breakdown(self, point: Point, of: ResultName | str = TIME) -> dict[str, Any]: ...
    def breakdown(self, point: Point | None = None, of: ResultName | str = TIME) -> dict[str, Any]:
        """The seconds of the longest path that go to each level, memory and so on. They sum to the time.

        With `of="energy_J"`, the joules of each part that has an energy setting.
        """
        if (key := self._key(of)) not in (TIME, ENERGY_J):
            raise InputError(f"{of} has no breakdown. Only time_s and energy_J have.")
        if labelled := labelled_point(point, self._inputs):
            title, parts = self._results.offered[key].title, self.breakdown(labelled.arrays, of)
            return {part: labelled.label(v, f"{title}.{part}", self._unit(key)) for part, v in parts.items()}
        points = self._points(point, _ARRAYS_OF_DETAIL)
        if key == TIME:
            parts = dict(self._choice.price(points.values, Detail.BREAKDOWN)[0].parts or {})
        else:
            names = list(energy_of(self._design))
            joules = self._results.values([f"{ENERGY_J}.{part}" for part in names], points)
            parts = dict(zip(names, joules, strict=True))
        return {part: share[()] for part, share in parts.items()}

    def to_jax(self, of: ResultName | str = TIME) -> Callable[[Mapping[str, Any]], jax.Array]:
        """`evaluate` as a function of a point that works under JAX's `grad`, `jvp`, `jit` and `vmap`.

        The result is float64 if a JAX array in the point is, or else float32. Its first derivatives are those
        of `gradient`, except that they are zero where a point is infeasible.
        """
        require("jax")
        from costmodel.model import jax_bridge

        return partial(jax_bridge.apply, self._bridged(of))

    def to_torch(self, of: ResultName | str = TIME) -> Callable[[Mapping[str, Any]], torch.Tensor]:
        """`evaluate` as a function of a point that works with PyTorch's autograd and `torch.func`.

        Types and derivatives are as for `to_jax`.
        """
        require("torch")
        from costmodel.model import torch_bridge

        return partial(torch_bridge.apply, self._bridged(of))

    def __repr__(self) -> str:
        return f"<{self._title}>"

    def _repr_html_(self) -> str:
        settings = [
            (name, value_text(value, self._inputs.units(self._inputs.key(name))))
            for name, value in self.defaults.items()
        ]
        return cards.card(
            self._title,
            cards.paragraph(self._verdict()),
            cards.paragraph(f"Algorithms: {shortened(self.algorithms)}." if self.algorithms[1:] else ""),
            cards.paragraph(f"Results: {', '.join(self.results)}."),
            cards.section(
                f"The {len(settings)} settings that evaluate takes",
                cards.table(("setting", "default"), settings, "<>"),
            ),
        )

    @property
    def _title(self) -> str:
        labels = self._design.labels
        what = f"{labels.get('collective', 'a program')} by {labels.get('algorithm', 'its own algorithms')}"
        if layout := self._design.settings.get(TRAINING):
            what = f"a training step of {self._design.settings['training.model']} ({described(layout.keys)})"
        return f"Model of {what} on {self.n_ranks} ranks of {labels['machine']}"

    def _verdict(self) -> str:
        priced, _ = self._choice.price({}, Detail.BOTTLENECK)
        if np.isinf(priced.time):
            return f"At its defaults it is infeasible: {priced.reason.item()}."
        error = float(priced.error_estimate)
        accuracy = f", with an error estimate of {error:.1%}" if error >= 0.0005 else ""
        bottleneck = priced.bottleneck and priced.bottleneck.item()
        limit = f" The bottleneck is {bottleneck}." if bottleneck else ""
        return f"At its defaults it takes {format_time(float(priced.time))}{accuracy}.{limit}"

    def _key(self, of: str) -> str:
        return of if of == TIME else read_choice(of, "of", self._results.offered)

    def _unit(self, key: str) -> str:
        return result_unit(key, self._results.offered[key].dimension)

    def _slope_unit(self, key: str, setting: str) -> str:
        return quotient(self._unit(key), unit_symbol(self._inputs.dimension(self._inputs.key(setting))))

    def _bridged(self, of: str) -> Bridged:
        return Bridged(self.evaluate, self.gradient, self._inputs, self._key(of))

    def _points(self, point: Point | None, n_arrays: int = 1, arrays_a_setting: int = 0) -> Points:
        """The call will hold `n_arrays` of the points' shape, or so many for each setting that is given."""
        values = {} if point is None else self._inputs.read(point)
        if not self._choice.prepared:  # Otherwise a job's tape checks them.
            for key, array in values.items():
                self._inputs.ranges[key].check(array, key)
        points, n_arrays = Points(values), max(n_arrays, arrays_a_setting * len(values))
        if points.size * n_arrays > MAX_EVALUATED_POINTS:
            raise InputError(
                f"the arrays make {points.size:,} points, and this call takes "
                f"{MAX_EVALUATED_POINTS // n_arrays:,}. Evaluate them in parts."
            )
        return points
