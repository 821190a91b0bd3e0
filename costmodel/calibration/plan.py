"""What a fit may change: its parameters, what is believed of them beforehand, and the settings they make."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from costmodel.calibration.search import Prior
from costmodel.inputs.expressions import Expr, number, parse
from costmodel.inputs.fields import read_choice
from costmodel.inputs.units import BANDWIDTH, NUMBER, RATE, TIME, Dimension, exact_text
from costmodel.machines import Machine, change_machine
from costmodel.machines.library import LIBRARY, NETWORK_PARAMETERS, PARAMETERS
from schedules.errors import InputError

_DIGITS = 4
_NAMED_SPREAD = 3.0  # Next to no belief: a factor of 20 either way.
_REFIT_SPREAD = 0.7
_LIBRARY_SPREADS = {"efficiency": 0.3, "hop": 0.6, "launch": 0.6, "proxy": 1.0, "": 1.2}
MOST_FIGURES = 20
# A logarithm cannot start from zero or infinity.
_STARTS = {TIME: 1e-6, BANDWIDTH: 1e12, RATE: 1e14, NUMBER: 1.0}


class Parameter(NamedTuple):
    """A positive number, fitted by its logarithm, which is believed to lie near that of `start`.

    The logarithm's deviation is a sum of normal parts: its own, of size `spread`, and one for each of `ties`,
    which all the parameters with that tie share.
    """

    name: str
    dimension: Dimension
    start: float
    spread: float
    ties: Mapping[Hashable, float] = {}
    most: float = math.inf


@dataclass(eq=False)
class FitPlan:
    """`formulas` gives settings of `base` as text, in which `{k}` stands for the k-th parameter."""

    base: Machine
    parameters: list[Parameter] = field(default_factory=list)
    formulas: dict[str, str] = field(default_factory=dict)
    most_moved: int | None = None  # The others stay at their starts.

    def add(self, parameter: Parameter) -> str:
        """Returns what stands for it in a formula."""
        self.parameters.append(parameter)
        return f"{{{len(self.parameters) - 1}}}"

    def fit(self, parameter: Parameter, factors: Sequence[str] = ()) -> None:
        """Make the setting of the parameter's name that parameter, times some expressions."""
        self.formulas[parameter.name] = " * ".join([self.add(parameter), *factors])

    @property
    def variables(self) -> list[str]:
        return [f"fitted.{k}" for k in range(len(self.parameters))]

    def numbers(self) -> dict[str, Expr]:
        """Definitions for a design in which each parameter is a variable."""
        variables = self.variables
        starts = {v: number(p.start, p.dimension) for v, p in zip(variables, self.parameters, strict=True)}
        return starts | {setting: parse(text.format(*variables)) for setting, text in self.formulas.items()}

    def prior(self) -> Prior:
        return prior_of(self.parameters)

    def machine(self, values: Iterable[float] | None = None, keep: Iterable[str] = ()) -> Machine:
        """The machine at rounded values of the parameters, or at their starts. Settings in `keep` stay."""
        values = [p.start for p in self.parameters] if values is None else values
        texts = [rounded_text(v, p.dimension) for v, p in zip(values, self.parameters, strict=True)]
        changed = {s: text.format(*texts) for s, text in self.formulas.items() if s not in set(keep)}
        return change_machine(self.base, changed)


def prior_of(parameters: Sequence[Parameter]) -> Prior:
    """Of the logarithms."""
    covariance = np.diag([p.spread**2 for p in parameters])
    for tie in dict.fromkeys(tie for p in parameters for tie in p.ties):
        part = np.array([p.ties.get(tie, 0.0) for p in parameters])
        covariance += np.outer(part, part)
    return Prior.of(np.log([p.start for p in parameters]), covariance, np.log([p.most for p in parameters]))


def rounded_text(value: float, dimension: Dimension) -> str:
    return exact_text(float(f"{value:.{_DIGITS}g}"), dimension)


def named_plan(machine: Machine, names: Iterable[str], spread: float = _NAMED_SPREAD) -> FitPlan:
    """Fit the named settings, from their present values. One that is an expression gets a fitted factor."""
    plan = FitPlan(machine)
    for written in names:
        if str(written).strip().lower() in machine.structural_settings:
            raise InputError(
                f"{written} changes the schedule, so it cannot be fitted. Free a numeric setting."
            )
        setting = read_choice(written, "a setting to fit", machine.ranges)
        dimension, present = machine.ranges[setting].dimension, machine.definitions.get(setting, number(0))
        if dimension not in _STARTS and not setting.startswith(f"{LIBRARY}."):
            raise InputError(f"{setting} says what fits, not how long it takes, so it cannot be fitted.")
        if setting in plan.formulas:
            continue
        if present.op == "number":
            value = float(present.value)
            start = value if 0 < value < math.inf else _STARTS.get(dimension, 1.0)
            most = 1.0 if setting.endswith("efficiency") else math.inf
            plan.fit(Parameter(setting, dimension, min(start, most), spread, most=most))
        else:
            formula = written_settings(machine).get(setting, present)
            plan.fit(Parameter(setting, NUMBER, 1.0, spread), [f"({formula})"])
    if not plan.parameters:
        raise InputError("there is no setting to fit. Name one, such as launch_latency.")
    return plan


def protocols_plan(machine: Machine) -> FitPlan:
    """Fit all that the machine's own protocols give, apart from zeros, staying near the present values."""
    given = [s for s in written_settings(machine) if s.split(".")[0] in machine.protocols]
    return named_plan(machine, [s for s in given if machine.definitions[s] != number(0, TIME)], _REFIT_SPREAD)


def library_plan(machine: Machine) -> FitPlan:
    """Fit those of the library's figures that do most for the rows."""
    keys = [key for key in PARAMETERS if len(machine.levels) > 1 or key not in NETWORK_PARAMETERS]
    plan = named_plan(machine, [f"{LIBRARY}.{key}" for key in keys])
    plan.parameters = [p._replace(spread=spread_of(p.name)) for p in plan.parameters]
    plan.most_moved = MOST_FIGURES
    return plan


def spread_of(figure: str) -> float:
    """How much the logarithm of a library's figure differs from one system to the next."""
    return next(spread for ending, spread in _LIBRARY_SPREADS.items() if figure.endswith(ending))


def written_settings(machine: Machine) -> dict[str, object]:
    """The numeric settings that the machine's document gives, as they stand there."""
    document = machine.document
    owners = {level["name"]: level for level in document["levels"]} | {
        key: document.get(key, {}) for key in ("host", "compute", LIBRARY)
    }
    owners |= {**document.get("memories", {}), **document.get("protocols", {})}
    found = dict(document) | {f"{o}.{key}": v for o, entry in owners.items() for key, v in entry.items()}
    return {setting: v for setting, v in found.items() if setting in machine.ranges and v is not None}
