"""`calibrate`: from measurements and a machine to a fitted machine."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from costmodel.calibration.document import error_entry, fitted_document, measured_range
from costmodel.calibration.fitter import Fitter
from costmodel.calibration.holdout import RANKS, SIZES, Error, interpolate
from costmodel.calibration.nccl import nccl_plan, return_latencies
from costmodel.calibration.pinning import Unpinned, find_unpinned
from costmodel.calibration.plan import named_plan, protocols_plan, written_settings
from costmodel.calibration.result import Calibration, HeldOut
from costmodel.calibration.rows import Rows, price, usable_rows
from costmodel.inputs.fields import read_whole
from costmodel.inputs.text import FilePath
from costmodel.machines import MachineSource, load_machine
from costmodel.measurements import Measurements, plain_rows, read_measurements
from costmodel.model.job_model import CompiledEngine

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

    `free` names the numeric settings to fit. Without it the machine's protocols are fitted, and a machine
    that has none is given a set like NCCL's. `algorithm` is the one that was measured, if that is known.
    `held_out=False` skips the further fits that measure the error on unseen rows. `sources` are the files to
    name in the result, by default those read here, and `name` renames the machine. Raises `InputError` if no
    row can be fitted.
    """
    original, seed = load_machine(machine), read_whole(seed, "seed", 0)
    table, files, notes = _read(measurements)
    table, left_out = plain_rows(table)
    notes += left_out
    names = [free] if isinstance(free, str) else None if free is None else list(free)
    adds_protocols = names is None and not original.protocols
    if names is not None:
        plan = named_plan(original, names)
    else:
        plan = nccl_plan(original) if adds_protocols else protocols_plan(original)

    engine = CompiledEngine()
    rows = usable_rows(table, plan.machine(), algorithm, engine)
    fitter = Fitter(plan, rows, engine, seed)
    values = fitter.fit()
    slopes = fitter.slopes(values)
    if adds_protocols:
        fitted = return_latencies(plan.machine(values), original)
    else:  # A setting that no row depends on stays as it was, even at zero.
        idle = [p.name for p, column in zip(plan.parameters, slopes.T, strict=True) if not column.any()]
        fitted = plan.machine(values, keep=idle)

    table = rows.table.assign(predicted_us=price(rows.cases(fitted, {}, engine), {}) * 1e6)
    error = Error.of(table["predicted_us"], table["time_us"])
    assert error is not None
    shown = np.ones(len(values), bool) if names else fitter.active
    unpinned = find_unpinned(
        [p.name for p, show in zip(plan.parameters, shown, strict=True) if show],
        slopes[:, shown],
        np.log(table["predicted_us"] / table["time_us"]).to_numpy(),
    )
    unseen = _held_out(fitter, rows) if held_out else {}
    record = _record(files if sources is None else sources, rows, error, unseen, unpinned)
    what = ", ".join(plan.formulas) if names else "the protocols"
    if adds_protocols:
        others = [setting for setting in plan.formulas if setting.split(".")[0] not in fitted.protocols]
        what = ", ".join(
            [what, *others, "and the machine's latencies where the measurements need them lower"]
        )
    result = load_machine(fitted_document(fitted, name or original.name, what, record))
    written = written_settings(result)
    changed = {setting: str(written[setting]) for setting in plan.formulas if setting in written}
    notes += [*rows.notes, *_too_slow(table)]
    return Calibration(result, error, unseen, changed, unpinned, table, tuple(notes))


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
