"""Finding the axes and settings that change no result, for a warning."""

from __future__ import annotations

import numpy as np

from costmodel.inputs.expressions import Labels, number
from costmodel.machines.numbers import RATIOS
from costmodel.sweeps.frames import Table
from costmodel.sweeps.sweeper import Sweeper, axis_titles

PAIRS = 2048  # Pairs of rows compared for each axis. A grid of at most this many points is checked in full.


def idle_ratios(sweeper: Sweeper) -> list[str]:
    """Warnings for an oversubscription set on a level that has no uplinks in any design."""
    given: dict[str, str] = {}
    used = {column.name for _, column in sweeper.study.swept()}
    for design in sweeper.structures.designs.values():
        for level in design.machine.levels:
            key = f"{level.name}.{RATIOS[0]}"
            if level.topology.n_tiers:
                used.add(key)
            elif design.definitions.get(key, number(1)) != number(1):
                given[key] = level.name
    return [
        f"{key} changes no result, as {level} has no uplinks. Give it topology: fat_tree."
        for key, level in given.items()
        if key not in used
    ]


def idle_in_table(sweeper: Sweeper, table: Table) -> list[str]:
    study, axes = sweeper.study, axis_titles(sweeper)
    results = [
        o for o in sweeper.layout if o.title not in axes and not isinstance(table.columns[o.title], Labels)
    ]
    timed = [o for o in results if "time_s" in study.results_in(o.expr)]
    if not timed or not np.isfinite(table[timed[0].title]).any():
        return []
    grids = [table[output.title].reshape(study.shape) for output in results]

    def changes(grid: np.ndarray, axis: int) -> bool:
        along = np.moveaxis(grid, axis, 0)  # Most axes show their effect at once, in their last entry.
        return any(
            not np.array_equal(part, np.broadcast_to(along[:1], part.shape), equal_nan=True)
            for part in (along[-1:], along)
        )

    return [
        f"the axis {axis.name} changes no result."
        for k, axis in enumerate(study.axes)
        if len(axis) > 1 and not any(changes(grid, k) for grid in grids)
    ]


def idle_in_sample(sweeper: Sweeper, seed: int = 0) -> list[str]:
    """Compares rows with others that differ from them along one axis only."""
    study, generator = sweeper.study, np.random.default_rng(seed)
    axes = axis_titles(sweeper)
    outputs = [output for output in sweeper.layout if output.title not in axes]
    timed = [output.title for output in outputs if "time_s" in study.results_in(output.expr)]
    suspects = [k for k, length in enumerate(study.shape) if length > 1] if timed else []
    is_whole = study.n_points <= PAIRS
    any_feasible = False
    for count in (16, PAIRS):  # Most axes show their effect in the first few.
        if not suspects:
            return []
        rows = generator.integers(study.n_points, size=count)
        if is_whole and count == PAIRS:
            rows = np.arange(study.n_points)
        lines = [rows]
        for k in suspects:
            entries, length = list(np.unravel_index(rows, study.shape)), study.shape[k]
            steps = 1 if is_whole else generator.integers(1, length, size=len(rows))
            entries[k] = (entries[k] + steps) % length
            lines.append(np.asarray(np.ravel_multi_index(entries, study.shape)))
        distinct, inverse = np.unique(lines, return_inverse=True)
        results = {
            title: np.broadcast_to(values, distinct.shape)[inverse.reshape(len(lines), -1)]
            for title, values in sweeper.rows(distinct, outputs).items()
            if not isinstance(values, Labels)
        }
        any_feasible = timed[0] in results and bool(np.isfinite(results[timed[0]]).any())
        suspects = [
            k
            for line, k in enumerate(suspects, 1)
            if all(np.array_equal(values[0], values[line], equal_nan=True) for values in results.values())
        ]
    finding = "changes no result" if is_whole else f"changed no result in a sample of {PAIRS:,} pairs of rows"
    return [f"the axis {study.axes[k].name} {finding}." for k in suspects if any_feasible]
