"""`calibrate`: from measurements and a machine to a fitted machine."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from costmodel.calibration.document import error_entry, fitted_document, measured_range
from costmodel.calibration.fitter import Fitter
from costmodel.calibration.holdout import RANKS, SIZES, Error, interpolate
from costmodel.calibration.pinning import Unpinned, find_unpinned
from costmodel.calibration.plan import (
    FitPlan,
    library_plan,
    named_plan,
    protocols_plan,
    rounded_text,
    with_library,
    written_settings,
)
from costmodel.calibration.result import Calibration, HeldOut
from costmodel.calibration.rows import Rows, price, usable_rows
from costmodel.inputs.fields import read_whole
from costmodel.inputs.text import FilePath
from costmodel.inputs.units import TIME
from costmodel.machines import Machine, MachineSource, change_machine, load_machine
from costmodel.machines.library import WIRE_LATENCY
from costmodel.measurements import Measurements, plain_rows, read_measurements
from costmodel.programs.job import Engine
from costmodel.timing.engine import CompiledEngine
from schedules.arrays import Floats

_SUSPECT_RATIO = 1.25  # Of predicted to measured time, at the largest sizes.


def calibrate(
    measurements: Measurements | pd.DataFrame | FilePath | Iterable[FilePath],
    machine: MachineSource,
    free: str | Iterable[str] | None = None,
    *,
    algorithm: str | None = None,
    held_out: bool = True,
    sources: Iterable[FilePath] | None = None,
    name: str | None = None,
    seed: int = 0,
) -> Calibration:
    """Fit a machine to measurements: files, what `read_measurements` returns, or a table like its own.

    `free` names the numeric settings to fit. Without it the parameters of the machine's library are
    fitted, or else those of its protocols; a machine with neither is given NCCL. High latencies of its
    links may then be lowered too. `algorithm` is the one that was measured, if that is known.
    `held_out=False` skips the further fits that measure the error on unseen rows. `sources` are the files to
    name in the result, by default those read here, and `name` renames the machine. Raises `InputError` if no
    row can be fitted.
    """
    original, seed = load_machine(machine), read_whole(seed, "seed", 0)
    table, files, notes = _read(measurements)
    table, left_out = plain_rows(table)
    notes += left_out
    if isinstance(free, str):
        free = [free]
    names = None if free is None else list(free)
    start = original
    if names is None and not original.library and (not original.protocols or original.emulates_nccl):
        start, assumed = with_library(original)
        notes.append(assumed)
    plan = _plan(start, names)

    engine = CompiledEngine()
    rows = usable_rows(table, plan.machine(), algorithm, engine)
    fitter = Fitter(plan, rows, engine, seed)
    fit, is_fitted = fitter.fit()
    # A setting that was not fitted stays as it was, even at zero.
    settings = [setting.name for setting in plan.settings]
    idle = list(compress(settings, ~is_fitted))
    fitted = plan.machine(np.exp(fit.x), keep=idle)
    times = _times(rows, fitted, engine)
    if (
        plan.base is not start
    ):  # The fit did not set out from the machine's own times, so it may not beat them.
        unfitted = _times(rows, start, engine)
        if fitter.data_loss(unfitted) <= fitter.data_loss(times):
            fitted, times, is_fitted = start, unfitted, np.zeros_like(is_fitted)
            notes.append("no fit comes closer to the measurements than the machine does, so it is kept.")
    if names is None and fitted.library and WIRE_LATENCY not in written_settings(fitted):
        fitted = change_machine(fitted, {WIRE_LATENCY: rounded_text(fitted[WIRE_LATENCY], TIME)})

    table = rows.table.assign(predicted_us=times)
    error = Error.of(table["predicted_us"], table["time_us"])
    assert error is not None
    is_reported = np.ones(len(settings), bool) if names else is_fitted
    reported = list(compress(settings, is_reported))
    errors = np.log(table["predicted_us"] / table["time_us"]).to_numpy()
    unpinned = find_unpinned(reported, fit.slopes[:, is_reported], errors)
    unseen = _held_out(fitter, rows) if held_out else {}
    record = _record(files if sources is None else sources, rows, error, unseen, unpinned)
    if names:
        what = ", ".join(reported)
    else:
        what = f"the parameters of the {'library' if start.library else 'protocols'}"
        links = [f"{level.name}.latency" for level in start.levels]
        if lowered := [setting for setting in links if setting in reported]:
            what += f" and {', '.join(lowered)}"
    result = load_machine(fitted_document(fitted, name or original.name, what, record))
    written = written_settings(result)
    changed = {setting: str(written[setting]) for setting in reported if setting in written}
    notes += [*rows.notes, *_too_slow(table)]
    return Calibration(result, error, unseen, changed, unpinned, table, tuple(notes))


def _plan(machine: Machine, names: list[str] | None) -> FitPlan:
    if names is not None:
        return named_plan(machine, names)
    return library_plan(machine) if machine.library else protocols_plan(machine)


def _times(rows: Rows, machine: Machine, engine: Engine) -> Floats:
    """Microseconds for each row."""
    return price(rows.cases(machine, {}, engine), {}) * 1e6


def _read(measurements: Any) -> tuple[pd.DataFrame, list[FilePath], list[str]]:
    if isinstance(measurements, pd.DataFrame):
        return measurements, [], []
    if isinstance(measurements, Measurements):
        return measurements.table, [], []
    is_one = isinstance(measurements, str) or not isinstance(measurements, Iterable)
    files = [measurements] if is_one else list(measurements)
    read = read_measurements(files)
    skipped = [f"{row.file}:{row.line} was skipped: {row.reason}." for row in read.skipped]
    return read.table, files, [*skipped, *read.notes]


def _held_out(fitter: Fitter, rows: Rows) -> dict[str, HeldOut]:
    errors, measured = {}, rows.table["time_us"]
    for scheme in (SIZES, RANKS):
        if error := Error.of(fitter.held_out(scheme), measured):
            errors[scheme] = HeldOut(error, Error.of(interpolate(rows.table, scheme), measured))
    return errors


def _record(
    sources: Iterable[FilePath], rows: Rows, error: Error, unseen: dict[str, HeldOut], unpinned: Unpinned
) -> dict[str, Any]:
    """The machine's `calibration`."""
    sources = [sources] if isinstance(sources, str | os.PathLike) else sources
    settings = {key: Path(v).name if isinstance(v, str) else v for key, v in rows.settings.items()}
    record = {
        "sources": [Path(source).name for source in sources],
        "rows": len(rows.table),
        "settings": settings,
        "measured": measured_range(rows.table),
        "error": error_entry(error),
        "held_out": {scheme: error_entry(errors.model) for scheme, errors in unseen.items()},
        "unpinned": unpinned.alone,
        "pinned_only_together": unpinned.together,
    }
    return {key: value for key, value in record.items() if value}


def _too_slow(table: pd.DataFrame) -> list[str]:
    """No efficiency may pass 1, so a bandwidth that is too low shows at the largest sizes."""
    largest_size = table.groupby(["collective", "ranks", "nodes"])["bytes"].transform("max")
    largest = table[table["bytes"] == largest_size]
    ratio = (largest["predicted_us"] / largest["time_us"]).median()
    if ratio <= _SUSPECT_RATIO:
        return []
    advice = "Check the machine's bandwidths and rails."
    return [f"the largest sizes ran {ratio:.1f} times as fast as the fit. {advice}"]
