"""The results of one design at some points: the engine's, then the study's metrics and constraints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Expr, Labels, Scope, call, evaluate, name, number
from costmodel.jobs.choice import Choice
from costmodel.jobs.design import Design
from costmodel.jobs.job import Detail
from costmodel.studies import Study
from costmodel.studies.names import RESULTS
from costmodel.studies.study import Formula
from schedules.errors import InputError, located

PART_PREFIX = "time_s."  # Before the name of each part of a breakdown.


def price_points(study: Study, choice: Choice, values: Mapping[str, Any], detail: Detail) -> Scope:
    """A scope with every setting, variable, result and metric. `values` are arrays that broadcast together.

    Results that follow from others are worked out only when they are asked for.
    """
    design = choice.design
    definitions = {**design.definitions, **_derived(design), **{k: m.expr for k, m in study.metrics.items()}}
    inputs = {key: Labels.of(text) for key, text in design.labels.items() if key not in definitions} | dict(
        values
    )
    scope = Scope(definitions, inputs)
    numbers = _checked_numbers(study, design, scope, values)
    if any(uses(study, formula.expr, "bottleneck") for formula in study.constraints):
        detail = max(detail, Detail.BOTTLENECK)
    priced, winner = choice.price(numbers, detail)

    time, reason, bottleneck = priced.time, priced.reason, priced.bottleneck or Labels.of("")
    places = np.asarray(winner + 1)
    results = {
        "contended": priced.contended,
        "chosen": Labels(places, ("", *(job.algorithm for job in choice.jobs))),
        "chosen_protocol": Labels(places, ("", *(job.protocol or "" for job in choice.jobs))),
        "extrapolated": _extrapolated(design, scope),
    }
    scope.values |= results | {"time_s": time, "reason": reason, "bottleneck": bottleneck}
    parts = dict(priced.parts or {})
    for constraint in study.constraints:
        fails = ~_holds(constraint, scope)
        if fails.any() and (fails := fails & np.isfinite(time)).any():
            time = np.where(fails, np.inf, time)
            reason = _relabelled(reason, fails, f"the constraint {constraint.title} fails")
            bottleneck = _relabelled(bottleneck, fails, "")
            parts = {part: np.where(fails, np.nan, share) for part, share in parts.items()}
    results |= {"time_s": time, "reason": reason, "bottleneck": bottleneck}
    # Metrics are worked out afresh, so that they agree with the infinite time of a design ruled out.
    kept = {key: value for key, value in scope.values.items() if not uses(study, name(key), *RESULTS)}
    return Scope(definitions, kept | results | {PART_PREFIX + part: share for part, share in parts.items()})


def uses(study: Study, expr: Expr, *names: str) -> bool:
    """Whether an expression uses any of `names`, itself or through metrics."""
    seen, pending = set[str](), list(expr.names)
    while pending:
        if (found := pending.pop()) not in seen:
            seen.add(found)
            pending += study.metrics[found].expr.names if found in study.metrics else ()
    return not seen.isdisjoint(names)


def _derived(design: Design) -> dict[str, Expr]:
    """Feasibility, and the two bandwidths of nccl-tests. A program has no one size, and so has neither."""
    n = design.n_ranks
    factors = {"all_reduce": 2 * (n - 1) / n, "broadcast": 1, "reduce": 1, "send_recv": 1}
    factor = factors.get(str(design.collective), (n - 1) / n)
    size = {None: number(np.nan), "barrier": number(0)}.get(design.collective, name("size"))
    time = name("time_s")
    # No bytes in no time is no bandwidth, rather than 0 / 0.
    divisor = (time + call("==", size, 0)) * 1e9
    return {
        "feasible": call("<", time, np.inf),
        "algbw_gbps": size / divisor,
        "busbw_gbps": name("algbw_gbps") * factor if factor else 0 * size,
    }


def _extrapolated(design: Design, scope: Scope) -> Any:
    if design.machine.measured is None:
        return np.False_
    if design.borrows:
        return np.True_
    nodes = design.n_nodes if len(design.machine.levels) > 1 else None
    size = scope["size"] if design.collective else 0
    return design.machine.measured.excludes(design.collective, design.n_ranks, nodes, size)


def _checked_numbers(study: Study, design: Design, scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
    """What to give the engine: the swept numbers, and the settings that the study's expressions define.

    A value out of range is a mistake, unless a constraint on the settings alone rules its point out.
    """
    numbers = {key: value for key, value in values.items() if key in design.ranges}
    for key, allowed in design.ranges.items():
        expr = design.definitions.get(key)
        if expr is None or expr.op == "number" or key in numbers or not _is_the_studys(study, design, key):
            continue
        with located(study.places.get(key, "")):
            found = scope[key]
            if isinstance(found, Labels):
                raise InputError(f"{key} comes to text, not a number.")
            if (wrong := ~allowed.allows(found)).any():
                for constraint in study.constraints:
                    if not uses(study, constraint.expr, *RESULTS):
                        found = np.where(wrong & ~_holds(constraint, scope), 1.0, found)
                allowed.check(found, f'{key}, from "{expr}",')
        numbers[key] = found
    return numbers


def _is_the_studys(study: Study, design: Design, key: str) -> bool:
    expr = design.definitions[key]
    return (
        key in study.places
        or key.startswith("late.")
        or (key in design.machine.definitions and expr.op != "name")
    )


def _holds(constraint: Formula, scope: Scope) -> np.ndarray:
    with located(constraint.place):
        found = evaluate(constraint.expr, scope)
        if isinstance(found, Labels):
            raise InputError(f'the constraint "{constraint.title}" is text, not a condition.')
    return np.asarray(found, bool)


def _relabelled(labels: Labels, where: np.ndarray, text: str) -> Labels:
    return Labels(np.where(where, np.int16(len(labels.names)), labels.codes), (*labels.names, text))
