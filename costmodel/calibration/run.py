"""`calibrate`: from measurements and a machine to a fitted machine."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from costmodel.calibration.adopting import with_library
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
from costmodel.timing.engine import CompiledEngine

_SUSPECT = 1.25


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

    `free` names the numeric settings to fit. Without it the figures of the machine's library are fitted,
    or else those of its protocols; a machine with neither is given NCCL. `algorithm` is the one that was
    measured, if that is known.
    `held_out=False` skips the further fits that measure the error on unseen rows. `sources` are the files to
    name in the result, by default those read here, and `name` renames the machine. Raises `InputError` if no
    row can be fitted.
    """
    original, seed = load_machine(machine), read_whole(seed, "seed", 0)
    table, files, notes = _read(measurements)
    table, left_out = plain_rows(table)
    notes += left_out
    names = [free] if isinstance(free, str) else None if free is None else list(free)
    start = original
    if names is None and not original.library and (not original.protocols or original.emulates_nccl):
        start, assumed = with_library(original)
        notes.append(assumed)
    plan = _plan(start, names)

    engine = CompiledEngine()
    rows = usable_rows(table, plan.machine(), algorithm, engine)
    fitter = Fitter(plan, rows, engine, seed)
    fit, moving = fitter.fit()
    # A setting that was not fitted stays as it was, even at zero.
    idle = [p.name for p, moves in zip(plan.parameters, moving, strict=True) if not moves]
    fitted = plan.machine(np.exp(fit.x), keep=idle)
    if names is None and fitted.library and WIRE_LATENCY not in written_settings(fitted):
        fitted = change_machine(fitted, {WIRE_LATENCY: rounded_text(fitted[WIRE_LATENCY], TIME)})

    table = rows.table.assign(predicted_us=price(rows.cases(fitted, {}, engine), {}) * 1e6)
    error = Error.of(table["predicted_us"], table["time_us"])
    assert error is not None
    shown = np.ones(len(fit.x), bool) if names else moving
    moved = [p.name for p, show in zip(plan.parameters, shown, strict=True) if show]
    errors = np.log(table["predicted_us"] / table["time_us"]).to_numpy()
    unpinned = find_unpinned(moved, fit.slopes[:, shown], errors)
    unseen = _held_out(fitter, rows) if held_out else {}
    record = _record(files if sources is None else sources, rows, error, unseen, unpinned)
    what = ", ".join(moved) if names else f"the figures of the {'library' if start.library else 'protocols'}"
    result = load_machine(fitted_document(fitted, name or original.name, what, record))
    written = written_settings(result)
    changed = {setting: str(written[setting]) for setting in moved if setting in written}
    notes += [*rows.notes, *_too_slow(table)]
    return Calibration(result, error, unseen, changed, unpinned, table, tuple(notes))


def _plan(machine: Machine, names: list[str] | None) -> FitPlan:
    if names is not None:
        return named_plan(machine, names)
    return library_plan(machine) if machine.library else protocols_plan(machine)


def _read(measurements: Any) -> tuple[pd.DataFrame, list[FilePath], list[str]]:
    if isinstance(measurements, pd.DataFrame):
        return measurements, [], []
    if isinstance(measurements, Measurements):
        return measurements.table, [], []
    is_one = isinstance(measurements, str) or not isinstance(measurements, Iterable)
    files = [measurements] if is_one else list(measurements)
    found = read_measurements(files)
    skipped = [f"{row.file}:{row.line} was skipped: {row.reason}." for row in found.skipped]
    return found.table, files, [*skipped, *found.notes]


def _held_out(fitter: Fitter, rows: Rows) -> dict[str, HeldOut]:
    found, measured = {}, rows.table["time_us"]
    for scheme in (SIZES, RANKS):
        if error := Error.of(fitter.held_out(scheme), measured):
            found[scheme] = HeldOut(error, Error.of(interpolate(rows.table, scheme), measured))
    return found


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
    largest = table[
        table["bytes"] == table.groupby(["collective", "ranks", "nodes"])["bytes"].transform("max")
    ]
    ratio = (largest["predicted_us"] / largest["time_us"]).median()
    advice = "Check the machine's bandwidths and rails."
    return (
        [f"the largest sizes ran {ratio:.1f} times as fast as the fit. {advice}"] if ratio > _SUSPECT else []
    )
