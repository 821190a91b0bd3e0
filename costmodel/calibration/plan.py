"""What a fit may change: its parameters, their priors, and the machine's settings that they define."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from costmodel.calibration.least_squares import Parameter, Prior
from costmodel.inputs.expressions import Expr, number, parse
from costmodel.inputs.fields import read_choice
from costmodel.inputs.units import BANDWIDTH, NUMBER, RATE, TIME, Dimension, exact_text
from costmodel.machines import Machine, change_machine, load_machine
from costmodel.machines.library import FASTEST, LIBRARY, NETWORK_PARAMETERS, PARAMETERS, WIRE_LATENCY
from costmodel.programs.library.kernels import SUMMED_IN_SWITCH
from schedules.arrays import Floats
from schedules.errors import InputError
from schedules.network import TOPOLOGIES

MAX_LIBRARY_PARAMETERS = 20
_DIGITS = 4
# Standard deviations of a parameter's logarithm.
_NAMED_SPREAD = 3.0  # Almost no prior: a factor of 20 either way.
_PROTOCOL_SPREAD = 0.7
_LIBRARY_SPREADS = {"efficiency": 0.3, "hop": 0.6, "launch": 0.6, "proxy": 1.0}  # By how the name ends.
_OTHER_LIBRARY_SPREAD = 1.2
_LATENCY_SPREAD = 2.0  # No data sheet gives a link's latency, so a guess may be several times too high.
# The links' latencies with which the library's parameters were fitted: in a node, and across nodes.
_NODE_LATENCY, _NETWORK_LATENCY = 100e-9, 500e-9
# For a setting that is zero or infinite, and so has no logarithm to start from.
_DEFAULT_STARTS = {TIME: 1e-6, BANDWIDTH: 1e12, RATE: 1e14, NUMBER: 1.0}

_NVLINK_BANDWIDTHS = {"ampere": 300e9, "hopper": 450e9, "blackwell": 900e9}  # Of one GPU, one way.
_COVERED_BY_A_LIBRARY = ("launch_latency", "step_latency", "send_overhead", "reduce_bandwidth", "protocols")


class FreeSetting(NamedTuple):
    """A setting that is fitted. If it is written as an `expression`, the parameter is a factor on that.

    A fit is also tried from `second_start`, where the setting has one.
    """

    name: str
    dimension: Dimension  # Of the parameter.
    parameter: Parameter
    expression: str | None = None
    second_start: float | None = None

    def text(self, value: str) -> str:
        """The setting as a machine file would give it, with `value` for the parameter."""
        return value if self.expression is None else f"{value} * ({self.expression})"


@dataclass(frozen=True, eq=False)
class FitPlan:
    """If `max_free` is given, at most so many of the settings move. The others stay at their starts."""

    base: Machine
    settings: list[FreeSetting]
    max_free: int | None = None

    @property
    def variables(self) -> list[str]:
        return [f"fitted.{k}" for k in range(len(self.settings))]

    def definitions(self) -> dict[str, Expr]:
        """For a design in which each parameter is one of `variables`."""
        pairs = list(zip(self.variables, self.settings, strict=True))
        starts = {variable: number(free.parameter.start, free.dimension) for variable, free in pairs}
        return starts | {free.name: parse(free.text(variable)) for variable, free in pairs}

    def prior(self) -> Prior:
        return Prior([free.parameter for free in self.settings])

    def second_start(self) -> Floats | None:
        """The logarithms of the parameters there, or None if no setting has one."""
        if not any(free.second_start for free in self.settings):
            return None
        return np.log([free.second_start or free.parameter.start for free in self.settings])

    def machine(self, values: Iterable[float] | None = None, keep: Collection[str] = ()) -> Machine:
        """The machine at rounded values of the parameters, or at their starts. Settings in `keep` stay."""
        if values is None:
            values = [free.parameter.start for free in self.settings]
        changes = {
            free.name: free.text(rounded_text(value, free.dimension))
            for free, value in zip(self.settings, values, strict=True)
            if free.name not in keep
        }
        return change_machine(self.base, changes)


def rounded_text(value: float, dimension: Dimension) -> str:
    return exact_text(float(f"{value:.{_DIGITS}g}"), dimension)


def named_plan(machine: Machine, names: Iterable[str], spread: float = _NAMED_SPREAD) -> FitPlan:
    """Fit the named settings, from their present values."""
    settings = {free.name: free for free in (_free_setting(machine, name, spread) for name in names)}
    if not settings:
        raise InputError("there is no setting to fit. Name one, such as launch_latency.")
    return FitPlan(machine, list(settings.values()))


def protocols_plan(machine: Machine) -> FitPlan:
    """Fit all that the machine's protocols give, apart from zeros, staying near the present values."""
    given = [name for name in written_settings(machine) if name.split(".")[0] in machine.protocols]
    nonzero = [name for name in given if machine.definitions[name] != number(0, TIME)]
    return FitPlan(
        machine, named_plan(machine, nonzero, _PROTOCOL_SPREAD).settings + _high_latencies(machine)
    )


def library_plan(machine: Machine) -> FitPlan:
    """Fit those of the library's parameters that do most for the rows, and the links' high latencies."""
    keys = [key for key in PARAMETERS if len(machine.levels) > 1 or key not in NETWORK_PARAMETERS]
    settings = [_free_setting(machine, f"{LIBRARY}.{key}", library_spread(key)) for key in keys]
    latencies = _high_latencies(machine)
    is_inner_free = any(free.name == f"{machine.levels[0].name}.latency" for free in latencies)
    if is_inner_free and WIRE_LATENCY not in written_settings(machine):
        # A hop would take the longer of its own time and its links' latency, and the shorter would have no
        # slope. With this they add.
        machine = change_machine(machine, {WIRE_LATENCY: rounded_text(_NODE_LATENCY, TIME)})
    return FitPlan(machine, settings + latencies, MAX_LIBRARY_PARAMETERS + len(latencies))


def _high_latencies(machine: Machine) -> list[FreeSetting]:
    """The links' latencies that are above the usual ones. A fit may lower them.

    The other parameters can add any time to a hop, but cannot take any of its links' latency away.
    """
    latencies = []
    for index, level in enumerate(machine.levels):
        setting, usual = f"{level.name}.latency", _NETWORK_LATENCY if index else _NODE_LATENCY
        if setting not in machine.definitions:
            continue
        try:
            share = usual / max(machine[setting], usual)
        except InputError:  # It depends on the call, such as on its size.
            share = math.exp(-_LATENCY_SPREAD)
        if share < 1 and not math.isclose(share, 1):
            free = _free_setting(machine, setting, _LATENCY_SPREAD)
            start = free.parameter.start
            latencies.append(
                free._replace(parameter=free.parameter._replace(most=start), second_start=start * share)
            )
    return latencies


def library_spread(key: str) -> float:
    """How much the logarithm of a library's parameter differs from one system to the next."""
    spreads = (spread for ending, spread in _LIBRARY_SPREADS.items() if key.endswith(ending))
    return next(spreads, _OTHER_LIBRARY_SPREAD)


def _free_setting(machine: Machine, written: str, spread: float) -> FreeSetting:
    if str(written).strip().lower() in machine.structural_settings:
        raise InputError(f"{written} changes the schedule, so it cannot be fitted. Free a numeric setting.")
    name = read_choice(written, "a setting to fit", machine.ranges)
    dimension, definition = machine.ranges[name].dimension, machine.definitions.get(name, number(0))
    if dimension not in _DEFAULT_STARTS and not name.startswith(f"{LIBRARY}."):
        raise InputError(f"{name} says what fits, not how long it takes, so it cannot be fitted.")
    if definition.op != "number":
        expression = written_settings(machine).get(name, definition)
        return FreeSetting(name, NUMBER, Parameter(1.0, spread), str(expression))
    start = float(definition.value)
    if not 0 < start < math.inf:
        start = _DEFAULT_STARTS.get(dimension, 1.0)
    most = 1.0 if name.endswith("efficiency") else math.inf
    return FreeSetting(name, dimension, Parameter(min(start, most), spread, most))


def written_settings(machine: Machine) -> dict[str, object]:
    """The numeric settings that the machine's document gives, as they stand there."""
    document = machine.document
    sections = {level["name"]: level for level in document["levels"]}
    sections |= {key: document.get(key, {}) for key in ("host", "compute", LIBRARY)}
    sections |= {**document.get("memories", {}), **document.get("protocols", {})}
    written = dict(document)
    for section, entries in sections.items():
        written |= {f"{section}.{key}": value for key, value in entries.items()}
    return {name: value for name, value in written.items() if name in machine.ranges and value is not None}


def with_library(machine: Machine) -> tuple[Machine, str]:
    """For a machine with no library: the same one with NCCL, which has parameters to fit, and a note."""
    inner = machine.levels[0]
    setting = f"{inner.name}.bandwidth"
    bandwidth = machine[setting] if setting in machine.definitions else 1.0
    gpus = list(_NVLINK_BANDWIDTHS)
    if set(inner.in_network) & set(SUMMED_IN_SWITCH):
        gpus.remove("ampere")  # Its NVSwitch has no in-network reduction.
    gpu = min(gpus, key=lambda gpu: abs(math.log(bandwidth / _NVLINK_BANDWIDTHS[gpu])))
    library = {"name": "nccl", "gpu": gpu}
    is_switch = type(inner.topology) is TOPOLOGIES["switch"]
    if not (is_switch and 0.8 < bandwidth / _NVLINK_BANDWIDTHS[gpu] < 1.25):
        library["choice"] = FASTEST  # NCCL's estimates hold only for nodes like NVIDIA's.
    dropped = (*_COVERED_BY_A_LIBRARY, "auto", "calibration")
    document = {key: value for key, value in machine.document.items() if key not in dropped}
    note = f"the machine names no library, so NCCL on {gpu} is assumed."
    if replaced := [key for key in _COVERED_BY_A_LIBRARY if key in machine.document]:
        note += f" Its parameters take the place of {', '.join(replaced)}."
    return load_machine({"name": machine.name, **document, LIBRARY: library}), note
