"""Training steps against measured ones, with each source left out of the fit of the parameters.

`python -m benchmarks.training_accuracy PICTURE [FILE ...]` also draws them. Any files are further sources.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.timing import Row
from costmodel.calibration.steps.calibrating import StepFitter
from costmodel.machines.step_errors import KINDS_OF_RUN, StepErrors
from costmodel.outputs.figures import save_figure
from costmodel.planning.pictures import plot_accuracy
from measured.steps import FILES, LICENSED, Sources, machine_of
from schedules.arrays import Floats

TARGETS = {"dense": 0.12, "experts": 0.2, "experts_across": 0.25, "tpu": 0.2}
# The median errors of release c8195a6, left out of its fit. The older sources should get no worse.
OLDER = {
    "korthikanti2022": 0.058,
    "narayanan2021": 0.041,
    "vtrain_multi": 0.064,
    "llm_foundry": 0.054,
    "nvidia_dgxc": 0.182,
    "simumax_b200": 0.132,
    "torchtitan": 0.177,
    "ultrascale_playbook": 0.137,
}
CALCULON = 0.0365  # Its mean error on Korthikanti's runs with dp 1.
_DRAWS, _FITTED_TO, _LEAST_IN_A_SWEEP = 15, 5, 4


def measure(more: Sequence[Path] = (), picture: str = "") -> list[Row]:
    sources = Sources([*FILES, *more])
    (_, times), (shipped,) = sources.fitted(), sources.times()
    if picture:
        _draw(sources, times, [path.stem for path in (*LICENSED, *more)], picture)
    older = {
        name: at for name in sources.names if (at := (sources.source == name) & ~sources.is_recent).any()
    }
    errors, as_shipped = (abs(each / sources.seconds - 1) for each in (times, shipped))
    eight = older["korthikanti2022"] & [step.layout.dp == 1 for step in sources.steps]
    return [
        _row("runs that are refused", np.mean(~np.isfinite(shipped)), 0),
        *_recent(sources, times, shipped),
        *(
            _row(f"older {name}, left out: median", np.median(errors[at]), OLDER.get(name, 0.2))
            for name, at in older.items()
        ),
        _row("the median older source", np.median([np.median(errors[at]) for at in older.values()]), 0.12),
        *(
            _figure(f"older {name}, as shipped: median", np.median(as_shipped[at]))
            for name, at in older.items()
        ),
        _row("Korthikanti's eight, left out: mean", errors[eight].mean(), CALCULON),
        _row("Korthikanti's eight, as shipped: mean", as_shipped[eight].mean(), CALCULON),
        *(row for name, at in older.items() for row in _regret(sources, name, np.flatnonzero(at), times)),
        *_memory(sources),
        *(
            _row(f"older {name}, fitted to five runs: median on the rest", _refitted(sources, at), 0.05)
            for name, at in older.items()
        ),
    ]


def _recent(sources: Sources, times: Floats, shipped: Floats) -> Iterator[Row]:
    as_shipped = sources.errors_by_kind(shipped)
    for kind, errors in sources.errors_by_kind(times).items():
        what = f"{errors.runs} runs of {KINDS_OF_RUN[kind]}"
        yield _row(f"{what}, left out: median", errors.median, TARGETS[kind])
        yield _figure(f"{what}, left out: 90th percentile", errors.p90)
        yield _figure(f"{what}, as shipped: median", as_shipped[kind].median)
    for name in np.unique(sources.source[sources.is_recent]):
        at = sources.is_recent & (sources.source == name)
        yield _figure(
            f"recent {name}, left out: median", StepErrors.of(times[at], sources.seconds[at]).median
        )


def _draw(sources: Sources, times: Floats, licensed: Sequence[str], picture: str) -> None:
    groups = {"older runs": ~sources.is_recent & np.isin(sources.source, licensed)}
    groups |= {title: sources.is_recent & (sources.kind == kind) for kind, title in KINDS_OF_RUN.items()}
    series = {title: (sources.seconds[at], times[at]) for title, at in groups.items()}
    save_figure(plot_accuracy(series), picture)


def _figure(what: str, error: float) -> Row:
    return what, f"{error:.1%}", "none", True


def _row(what: str, error: float, bound: float) -> Row:
    return what, f"{error:.1%}", f"{100 * bound:g}%", error <= bound


def _regret(sources: Sources, name: str, runs: np.ndarray, times: Floats) -> Iterator[Row]:
    sweeps: dict[object, list[int]] = {}
    for k in runs:
        job, hardware = sources.steps[k].layout, sources.steps[k].hardware["generation"]
        sweeps.setdefault((job.model, job.gpus, job.seq, job.global_batch, hardware), []).append(k)
    kept = [sweep for sweep in sweeps.values() if len(sweep) >= _LEAST_IN_A_SWEEP]
    if lost := [
        sources.seconds[sweep][times[sweep].argmin()] / sources.seconds[sweep].min() - 1 for sweep in kept
    ]:
        yield _row(
            f"{name}: our first layout behind the fastest, mean of {len(lost)} sweeps", np.mean(lost), 0.05
        )


def _memory(sources: Sources) -> Iterator[Row]:
    held, peak = sources.memory(), np.array([step.peak_bytes for step in sources.steps])
    for name in np.unique(sources.source[peak > 0]):
        at = (sources.source == name) & (peak > 0)
        yield _row(f"{name}: memory, median", np.median(abs(held / peak - 1)[at]), 0.1)
    yield _row("all of those: memory, median", np.median(abs(held / peak - 1)[peak > 0]), 0.1)
    fits = held <= [step.hardware["hbm_gib"] * 2**30 for step in sources.steps]
    for title, at in (("recent", sources.is_recent), ("older", ~sources.is_recent)):
        said = f"{fits[at].sum()} of {at.sum()}"
        yield f"{title} runs that are rightly said to fit", said, "90%", fits[at].mean() >= 0.9


def _refitted(sources: Sources, at: np.ndarray) -> float:
    """The median of several draws of five runs, from the source's most common machine."""
    steps = [sources.steps[k] for k in np.flatnonzero(at)]
    sheets = [step.hardware for step in steps]
    steps = [step for step in steps if step.hardware == max(sheets, key=sheets.count)]
    fitter = StepFitter(steps, machine_of(steps[0].hardware), sources.engine)
    random = np.random.default_rng(0)
    chosen = np.array([random.permutation(len(steps)) < _FITTED_TO for _ in range(_DRAWS)])
    errors = abs(fitter.times(fitter.fitted(chosen)) / fitter.measured - 1)
    return float(np.median([np.median(error[~seen]) for error, seen in zip(errors, chosen, strict=True)]))


if __name__ == "__main__":
    for what, measured, target, _ in measure([*map(Path, sys.argv[2:])], sys.argv[1]):
        print(f"{what}: {measured}  (target: {target})")
