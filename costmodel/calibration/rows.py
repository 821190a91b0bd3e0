"""The measured rows that a machine can price, gathered into cases that each share one design."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from costmodel.inputs.dtypes import dtype_name
from costmodel.inputs.expressions import Expr, Scope, evaluate, number
from costmodel.inputs.units import SIZE
from costmodel.machines import Machine
from costmodel.outputs.wording import counted
from costmodel.programs.choice import Choice
from costmodel.programs.design import Design, start_design
from costmodel.programs.job import Engine
from costmodel.programs.ranks import node_size, read_groups
from costmodel.studies.work import read_collective
from costmodel.workloads.collective import collective_design
from schedules.arrays import Floats, Ints
from schedules.errors import InputError

COLUMNS = ("collective", "ranks", "nodes", "dtype", "bytes", "time_us")
_CASE = ["collective", "ranks", "nodes", "dtype"]


class Case(NamedTuple):
    """Rows that differ only in their size, with the jobs that compete for them.

    Where a library chooses by an estimate that no parameter moves, `chosen` has each row's job.
    """

    choice: Choice
    rows: Ints
    sizes: Floats
    chosen: Ints | None = None


@dataclass(frozen=True, eq=False)
class Rows:
    """`table` has `COLUMNS`, with nothing missing. `settings` are those that a study needs to price them."""

    table: pd.DataFrame
    settings: Mapping[str, Any]
    notes: tuple[str, ...]

    def cases(self, machine: Machine, definitions: Mapping[str, Expr], engine: Engine) -> list[Case]:
        sizes = self.table["bytes"].to_numpy(float)
        return [
            _case(_design(machine, key, self.settings, definitions), definitions, engine, rows, sizes[rows])
            for key, rows in self.table.groupby(_CASE, sort=False).indices.items()
        ]


def _case(design: Design, fitted: Mapping[str, Expr], engine: Engine, rows: Ints, sizes: Floats) -> Case:
    choice, scope = Choice(design, engine), Scope(design.definitions, {"size": sizes})
    estimates = [evaluate(job.estimate, scope) for job in design.jobs if job.estimate is not None]
    # Evaluating the estimates has filled the scope with every name that they depend on.
    if not estimates or not fitted.keys().isdisjoint(scope.values):
        return Case(choice, rows, sizes)
    _, chosen = choice.fastest({"size": sizes})
    return Case(choice, rows, sizes, chosen)


def price(cases: list[Case], values: Mapping[str, Any]) -> Floats:
    """Seconds for every row, just as a sweep with the same engine finds them."""
    times = np.empty(sum(len(case.rows) for case in cases))
    for case in cases:
        times[case.rows] = case.choice.fastest({**values, "size": case.sizes})[0]
    return times


def usable_rows(table: pd.DataFrame, machine: Machine, algorithm: Any, engine: Engine) -> Rows:
    """Leave out, with a note for each reason, what the machine cannot price. Refuses if that is all."""
    left_out: Counter[str] = Counter()
    notes, kept = [], []
    table = _checked(table)
    for key, group in table.groupby(_CASE, sort=False, dropna=False):
        try:
            kept.append(group.assign(**_read_case(machine, *(None if pd.isna(k) else k for k in key))))
        except InputError as error:
            left_out[str(error)] += len(group)
    for column, assumed in (("nodes", "the ranks fill one node after another"), ("dtype", "it is fp16")):
        if unknown := sum(table.loc[group.index, column].isna().sum() for group in kept):
            notes.append(f"{column} is unknown in {counted(unknown, 'row')}. It is assumed that {assumed}.")
    table = pd.concat(kept).sort_index() if kept else table[:0]
    if len(machine.levels) == 1 and (table["nodes"] > 1).any():
        notes.append("rows span several nodes, and the machine has one network for all ranks.")

    no_time = ~(np.isfinite(table["time_us"]) & (table["time_us"] > 0))
    no_size = ~(table["bytes"] > 0) & (table["collective"] != "barrier") & ~no_time
    left_out["the time is not above zero."] += int(no_time.sum())
    left_out["libraries return at once from a size of zero."] += int(no_size.sum())
    table = table[~no_time & ~no_size].astype({"ranks": int, "nodes": int}).reset_index(drop=True)

    settings = {} if algorithm is None else {"algorithm": algorithm}
    feasible = np.ones(len(table), bool)
    for case in Rows(table, settings, ()).cases(machine, {}, engine):
        feasible[case.rows], reason = _feasible(case)
        left_out[f"{reason.rstrip('.')}."] += int((~feasible[case.rows]).sum())
    reasons = [f"{counted(count, 'row')} left out: {reason}" for reason, count in left_out.items() if count]
    if not feasible.any():
        raise InputError(" ".join(["There is no measurement to fit.", *reasons[:3]]))
    return Rows(table[feasible].reset_index(drop=True), settings, (*reasons, *notes))


def _checked(table: pd.DataFrame) -> pd.DataFrame:
    for column in ("bytes", "time_us"):
        if column not in table:
            raise InputError(f"the measurements have no column {column}. They need {', '.join(COLUMNS)}.")
    table = table.reindex(columns=list(COLUMNS)).reset_index(drop=True)
    for column in ("ranks", "nodes", "bytes", "time_us"):
        try:
            table[column] = table[column].astype("Float64").to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError):
            raise InputError(
                f"the measurements' column {column} holds something that is no number."
            ) from None
    if not (np.isfinite(table["bytes"]) & (table["bytes"] >= 0)).all():
        raise InputError("the measurements' column bytes has a value that is missing, negative or infinite.")
    return table


def _read_case(machine: Machine, collective: Any, ranks: Any, nodes: Any, dtype: Any) -> dict[str, Any]:
    for column, value in (("collective", collective), ("ranks", ranks)):
        if value is None:
            raise InputError(f"{column} is unknown. Give --{column} to fill it in.")
    if ranks == 1:
        raise InputError("one rank sends nothing.")
    (group,) = read_groups(machine, {"ranks": _whole(ranks), "nodes": _whole(nodes)})
    return {
        "collective": read_collective(collective),
        "nodes": nodes or len(np.unique(group // node_size(machine))),
        "dtype": dtype_name(dtype or "fp16"),
    }


def _whole(value: float | None) -> float | None:
    return int(value) if value is not None and float(value).is_integer() else value


def _design(
    machine: Machine, key: Any, settings: Mapping[str, Any], definitions: Mapping[str, Expr]
) -> Design:
    collective, ranks, nodes, dtype = key
    case = {"collective": collective, "ranks": int(ranks), "nodes": int(nodes), "dtype": dtype}
    started = start_design({"machine": machine, **settings, **case}, {**definitions, "size": number(1, SIZE)})
    return collective_design(started)


def _feasible(case: Case) -> tuple[np.ndarray, str]:
    """Only a lack of memory makes a job fail at some sizes and not at others."""
    feasible = np.isfinite(case.choice.fastest({"size": case.sizes})[0])
    return feasible, case.choice.reason if case.choice.has_no_job else "the slots do not fit in their memory"
