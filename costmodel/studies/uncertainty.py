"""Reading a study's `uncertain` block."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from costmodel.inputs.fields import Fields, read_choice, read_whole
from costmodel.inputs.limits import MAX_TABLE_ROWS
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import read_quantity
from costmodel.machines.compute import COMPUTE, COMPUTE_NUMBERS, SERVING_CONSTANTS
from costmodel.machines.numbers import A_TIME, A_VARIABLE, Range
from costmodel.studies import Study, load_study
from costmodel.studies.axes import Bounds
from costmodel.studies.ranges import between, check_ends, sobol
from costmodel.studies.serving import DEFAULTS, SERVING, SERVING_NUMBERS
from costmodel.studies.settings import STRUCTURAL
from costmodel.studies.training import TRAINING, TRAINING_NUMBERS
from costmodel.studies.work import WORK_NUMBERS
from costmodel.studies.workloads import workload_names
from schedules.arrays import Floats
from schedules.errors import InputError, located, suggest

SAMPLES = 512
MAX_SAMPLES = 2**20
MAX_SAMPLED_POINTS = 10**9  # Designs times samples.
_OPTIONS = ("samples", "seed", "per")
_PERCENTAGE = re.compile(r"(±|\+/?-|[+-])?\s*(\d+\.?\d*|\.\d+)\s*%")


class UncertainParameter(NamedTuple):
    """An uncertain setting or variable. `bounds` are factors on its value if `is_factor`, or else values."""

    name: str
    bounds: Bounds
    is_factor: bool
    text: str  # The range, for people.

    def at(self, fractions: Floats) -> Floats:
        return between(self.bounds, fractions)


class Uncertainty(NamedTuple):
    parameters: tuple[UncertainParameter, ...]
    samples: int
    seed: int
    per: tuple[str, ...]  # The names that tell one workload from another.

    def draw(self) -> Floats:
        """An array of samples by parameters: how far along its range each parameter lies, from 0 to 1."""
        return sobol(self.samples, len(self.parameters), self.seed)

    def allows(self, designs: int) -> bool:
        return designs * self.samples <= MAX_SAMPLED_POINTS and designs <= MAX_TABLE_ROWS

    def check_size(self, designs: int) -> None:
        if not self.allows(designs):
            raise InputError(
                f"{designs:,} designs with {self.samples:,} samples each are past the limit of "
                f"{MAX_SAMPLED_POINTS:,} points or {MAX_TABLE_ROWS:,} designs. Lower samples under "
                "uncertain, sweep fewer designs, or use costmodel optimize, which samples only the best."
            )


def read_uncertainty(study: Study) -> Uncertainty:
    fields = _block(study)
    with located(study.fields.place("uncertain")):
        names = [key for key in fields.written if key not in _OPTIONS]
        if not names:
            raise InputError("uncertain names no setting. Add one, such as sip.latency: 30%.")
        return Uncertainty(
            tuple(
                fields.required(key, partial(_read_parameter, study, study.key(key), fields.bare))
                for key in names
            ),
            fields.optional("samples", _read_samples, SAMPLES),
            fields.optional("seed", _read_seed, 0),
            fields.optional("per", partial(workload_names, study), workload_names(study)),
        )


def with_options(study: Study, samples: int | None, seed: int | None, per: Any) -> Study:
    """The study, with each option that is not None replacing that of its `uncertain` block."""
    fields = _block(study)
    block = fields.mapping.copy()  # type: ignore[attr-defined]
    reads: list[Callable[[Any], Any]] = [_read_samples, _read_seed, partial(workload_names, study)]
    for key, value, read in zip(_OPTIONS, (samples, seed, per), reads, strict=True):
        if value is not None:
            read(value)  # Here, so that the message does not point at the file.
            block[fields.written.get(key, key)] = value
    return load_study(study, {"uncertain": block})


def _block(study: Study) -> Fields:
    if "uncertain" not in study.fields:
        raise InputError(
            "the study has no uncertain parameter. Add one, such as uncertain: {sip.latency: 30%}."
        )
    return study.fields.required("uncertain", lambda value: Fields(value, "uncertain"))


def _read_samples(value: Any) -> int:
    return read_whole(value, "samples", 2, MAX_SAMPLES)


def _read_seed(value: Any) -> int:
    return read_whole(value, "seed", 0)


def _read_parameter(study: Study, key: str, bare: bool, value: Any) -> UncertainParameter:
    allowed = _range_of(study, key)
    if not isinstance(value, Mapping):
        match = _PERCENTAGE.fullmatch(str(value).strip())
        if not match or match[1] in ("+", "-"):
            raise InputError(
                f'{key} is uncertain by "{excerpt(value)}". Write a percentage either way, such as 30%, '
                "or a range, such as {from: -10%, to: 50%}."
            )
        share = float(match[2]) / 100
        return _factor(key, 1 - share, 1 + share, False, f"±{match[2]}%")

    fields = Fields(value, f"the uncertain range of {key}", ("from", "to", "scale"))
    ends = [fields.required(side, lambda v: v) for side in ("from", "to")]
    log = fields.optional("scale", lambda v: read_choice(v, "scale", ("linear", "log"))) == "log"
    text = " to ".join(map(excerpt, ends))
    if any("%" in str(end) for end in ends):
        matches = [_PERCENTAGE.fullmatch(str(end).strip()) for end in ends]
        changes = [float((m[1] or "") + m[2]) / 100 for m in matches if m and m[1] in (None, "+", "-")]
        if len(changes) < 2:
            raise InputError(f"{key} runs from {text}. Write both ends as percentages, or both as values.")
        return _factor(key, 1 + min(changes), 1 + max(changes), log, text)

    if any(column.name == key for _, column in study.swept()):
        raise InputError(f"{key} is swept, and a range of values would replace its axis. Write percentages.")
    low, high = sorted(
        read_quantity(end, study.dimensions.get(key, allowed.dimension), key, bare) for end in ends
    )
    allowed.check([low, high], key)
    check_ends(key, low, high, log)
    return UncertainParameter(key, Bounds(low, high, log, False), False, text)


def _factor(key: str, low: float, high: float, log: bool, text: str) -> UncertainParameter:
    if low <= 0:
        raise InputError(
            f"{key} is uncertain by {text}, which takes it to zero or below. "
            "Write a range, such as {from: -50%, to: 200%}."
        )
    return UncertainParameter(key, Bounds(low, high, log, False), True, text)


def _range_of(study: Study, key: str) -> Range:
    """The values that a parameter may take. It must be a number that the study or a machine gives."""
    if key in (*STRUCTURAL, *study.structural) or any(key in m.structural_settings for m in study.machines):
        raise InputError(f"{key} changes the schedule, so it cannot be uncertain. Sweep it instead.")
    given = [name for name in study.dimensions if name in study.places or name.startswith("late.")]
    known = {name: A_TIME if name.startswith("late.") else A_VARIABLE for name in given}
    known |= {
        name: r for m in study.machines for name, r in m.ranges.items() if name in (*given, *m.definitions)
    }
    if TRAINING in study.fields:
        known |= TRAINING_NUMBERS | {f"{COMPUTE}.{name}": r for name, r in COMPUTE_NUMBERS.items()}
    elif SERVING in study.fields:
        known |= {name: r for name, r in SERVING_NUMBERS.items() if name in (*given, *DEFAULTS)}
        known |= {f"{COMPUTE}.{name}": r for name, r in SERVING_CONSTANTS.items()}
    elif "program" not in study.fields:
        known |= WORK_NUMBERS
    if key in study.metrics:
        raise InputError(f"{key} is a metric. Make a variable in its formula uncertain instead.")
    if key not in known:
        advice = suggest(key, [*known, *_OPTIONS])
        raise InputError(f'"{excerpt(key)}" under uncertain is not a numeric setting or a variable. {advice}')
    if key == "n_elem" and key not in study.places:
        raise InputError(
            "the study gives size, and n_elem only follows from it. Make size uncertain instead."
        )
    return known[key]
