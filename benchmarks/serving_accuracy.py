"""Predictions of measured serving runs: from the data sheet, and after a fit to five runs.

`python -m benchmarks.serving_accuracy FILE` also draws the first of those.
"""

from __future__ import annotations

import sys

import numpy as np
import pandas as pd

from benchmarks.timing import Row, report
from costmodel.calibration.serving.calibrating import ServingFitter
from costmodel.deploying.pictures import plot_predictions
from costmodel.outputs.figures import save_figure
from measured.serving_runs import FILES, Sources, machine_of

FROM_THE_SHEET = {"tpot_s": 0.18, "tokens_per_s": 0.18, "ttft_s": 0.35}
AFTER_FIVE_RUNS = {"tpot_s": 0.1, "tokens_per_s": 0.1, "ttft_s": 0.25}
_FITTED_RUNS, _LEAST_RUNS, _DRAWS = 5, 15, 3


def median_errors(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A column for each result."""
    errors = table.assign(error=(table.predicted / table.measured - 1).abs())
    return errors.pivot_table("error", by, "result", "median")


def after_five_runs(sources: Sources) -> pd.DataFrame:
    """For each GPU and framework of a source, the other runs as fits to five random ones predict them."""
    tables, random = [], np.random.default_rng(0)
    for group, (_, rows) in enumerate(sources.about.groupby(["source", "gpu", "framework"]).indices.items()):
        if len(rows) < _LEAST_RUNS:
            continue
        runs = [sources.runs[row] for row in rows]
        fitter = ServingFitter(runs, machine_of(runs[0].hardware), sources.engine)
        chosen = np.array([random.permutation(len(runs)) < _FITTED_RUNS for _ in range(_DRAWS)])
        for is_fitted, predicted in zip(chosen, fitter.predicted(fitter.fitted(chosen)), strict=True):
            table = pd.DataFrame(
                {"result": fitter.result, "measured": fitter.measured, "predicted": predicted}
            )
            tables.append(table.assign(group=group)[~is_fitted[fitter.run]])
    return pd.concat(tables)


def measure(picture: str | None = None) -> list[Row]:
    sources = Sources(FILES)
    held_out = sources.held_out()
    if picture:
        save_figure(plot_predictions(dict(list(held_out.groupby("source")))), picture)  # type: ignore[arg-type]
    by_source, rows = median_errors(held_out, ["source"]), []
    for source, errors in by_source.iterrows():
        text = ", ".join(f"{key} {error:.1%}" for key, error in errors.dropna().items())
        rows.append((f"{source}, left out of the fit", text, "none", True))
    calibrated = median_errors(after_five_runs(sources), ["group"])
    for what, table, targets in (
        (f"the median of {len(by_source)} sources", by_source, FROM_THE_SHEET),
        (
            f"after five runs, the median of {len(calibrated)} GPUs and frameworks",
            calibrated,
            AFTER_FIVE_RUNS,
        ),
    ):
        for key, target in targets.items():
            error = table[key].median()
            rows.append((f"{what}: {key}", f"{error:.1%}", f"{target:.0%}", error <= target))
    return rows


if __name__ == "__main__":
    report(measure(*sys.argv[1:2]))
