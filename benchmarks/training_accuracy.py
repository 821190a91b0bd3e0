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
from costmodel.outputs.figures import save_figure
from costmodel.planning.pictures import plot_accuracy
from measured.steps import FILES, LICENSED, Sources, machine_of
from schedules.arrays import Floats

CALCULON = 0.0365  # Its mean error on Korthikanti's runs with dp 1.
_DRAWS, _FITTED_TO, _LEAST_IN_A_SWEEP = 15, 5, 4


def measure(more: Sequence[Path] = (), picture: str = "") -> list[Row]:
    sources = Sources([*FILES, *more])
    each = sources.times(sources.fitted(sources.names))
    times = each[[sources.names.index(name) for name in sources.source], np.arange(len(sources.steps))]
    is_from = {name: sources.source == name for name in sources.names}
    if picture:
        drawn = {path.stem: is_from[path.stem] for path in (*LICENSED, *more)}
        save_figure(plot_accuracy({k: (sources.seconds[at], times[at]) for k, at in drawn.items()}), picture)
    errors = abs(times / sources.seconds - 1)
    medians = {name: np.median(errors[at]) for name, at in is_from.items()}
    eight = is_from["korthikanti2022"] & [step.layout.dp == 1 for step in sources.steps]
    shipped = abs(sources.times()[0] / sources.seconds - 1)
    return [
        *(_row(f"{name}, left out: median", error, 0.2) for name, error in medians.items()),
        _row("the median source", np.median([*medians.values()]), 0.12),
        _row("Korthikanti's eight, left out: mean", errors[eight].mean(), CALCULON),
        _row("Korthikanti's eight, in the fit as shipped: mean", shipped[eight].mean(), CALCULON),
        *(row for name, at in is_from.items() for row in _regret(sources, name, np.flatnonzero(at), times)),
        *_memory(sources),
        *(
            _row(f"{name}, fitted to five runs: median on the rest", _refitted(sources, at), 0.05)
            for name, at in is_from.items()
        ),
    ]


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
    refused = int((held > [step.hardware["hbm_gib"] * 2**30 for step in sources.steps]).sum())
    yield "runs that are said not to fit", f"{refused} of {len(held)}", "0", not refused


def _refitted(sources: Sources, at: np.ndarray) -> float:
    """The median of several draws of five runs, from the source's most common machine."""
    steps = [sources.steps[k] for k in np.flatnonzero(at)]
    sheets = [step.hardware for step in steps]
    steps = [step for step in steps if step.hardware == max(sheets, key=sheets.count)]
    fitter = StepFitter(steps, machine_of(steps[0].hardware, sources.most_gpus(steps[0])), sources.engine)
    random = np.random.default_rng(0)
    chosen = np.array([random.permutation(len(steps)) < _FITTED_TO for _ in range(_DRAWS)])
    errors = abs(fitter.times(fitter.fitted(chosen)) / fitter.measured - 1)
    return float(np.median([np.median(error[~seen]) for error, seen in zip(errors, chosen, strict=True)]))


if __name__ == "__main__":
    for what, measured, target, _ in measure([*map(Path, sys.argv[2:])], sys.argv[1]):
        print(f"{what}: {measured}  (target: {target})")
