"""The model against the simulator of requests, on the points of a study."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from costmodel.inputs.fields import read_whole
from costmodel.programs.design import Design
from costmodel.studies import Study, StudySource, load_study
from costmodel.studies.serving import SERVING
from costmodel.sweeps.pricing import Results
from costmodel.sweeps.serving import Curves, TimedDeployment
from costmodel.sweeps.sweeper import Sweeper
from costmodel.timing.engine import CompiledEngine
from costmodel.workloads.transformer.serving.design import REQUEST_OVERHEAD, ranks_of
from schedules.errors import InputError, TooLarge
from validation.points import design_of, point_name
from validation.serving.requests import System, simulate_requests

BOUNDS = {"tpot_s": 0.05, "tokens_per_s": 0.05, "ttft_s": 0.2}  # On the 95th percentile of the errors.
REQUESTS = 400
_MOST_TOKENS = 1e8  # Simulated for one point, which takes about a minute.


def simulate_serving(
    study: StudySource, overrides: Mapping[str, Any] | None = None, *, requests: int = REQUESTS, seed: int = 0
) -> dict[str, float]:
    """The latencies and the throughput of a study of one point, from at least so many simulated requests."""
    point = load_study(study, overrides)
    if SERVING not in point.fields:
        raise InputError(f"{point.name} has no serving block.")
    design, engine = design_of(point), CompiledEngine()
    if reason := _priced(point, engine)["reason"].item():
        raise InputError(f"{reason}.")
    return _simulated(design, engine, read_whole(requests, "requests", 1), seed)


def _priced(point: Study, engine: CompiledEngine) -> Results:
    sweeper = Sweeper(point, engine)
    (key,) = sweeper.structures.designs
    return sweeper.price(key, {})


def _simulated(design: Design, engine: CompiledEngine, requests: int, seed: int) -> dict[str, float]:
    timed = TimedDeployment(design, Curves(engine))
    deployment, traffic = timed.deployment, timed.traffic
    ranks = ranks_of(design.machine, deployment)
    decode, overhead = timed.pool(deployment.decode, ranks[0]), timed.number(REQUEST_OVERHEAD)
    system = System(decode, overhead, deployment.is_static)
    if deployment.prefill:
        transfer = timed.transfer(ranks[1][-1], ranks[0][0])
        system = system._replace(prefill=timed.pool(deployment.prefill, ranks[1]), transfer=transfer)
    if traffic.request_rate is not None:
        requests *= 4  # Random arrivals average out more slowly.
    clients = (
        0 if traffic.request_rate is not None else traffic.concurrency or decode.capacity * decode.workers
    )
    if (tokens := max(requests, 20 * clients) * traffic.output_tokens) > _MOST_TOKENS:
        raise TooLarge(f"it would simulate {tokens:,.0f} tokens, and the limit is {_MOST_TOKENS:,.0f}.")
    return simulate_requests(traffic, system, requests, seed)


@dataclass(frozen=True, eq=False)
class ServingAgreement:
    """`errors` has a row for each compared point, with the model's relative error in each result."""

    n_points: int
    errors: pd.DataFrame
    skipped: tuple[str, ...]

    @property
    def failures(self) -> list[str]:
        if self.errors.empty:
            return ["no sampled point could be simulated, so nothing was checked."]
        errors = self.errors.abs().quantile(0.95)
        return [
            f"{key} is off by {errors[key]:.1%} at the 95th percentile; the bound is {bound:.0%}."
            for key, bound in BOUNDS.items()
            if not errors[key] <= bound
        ]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def lines(self) -> list[str]:
        lines = [f"{len(self.errors):,} of {self.n_points:,} points compared with the simulator of requests"]
        for key, errors in self.errors.abs().items() if len(self.errors) else ():
            worst = f"worst {errors.max():.1%} ({errors.idxmax()})"
            lines.append(
                f"  {key:13} median {errors.median():.1%}, 95th percentile {errors.quantile(0.95):.1%} "
                f"(bound {BOUNDS[str(key)]:.0%}), {worst}"
            )
        lines += [f"skipped: {text}" for text in self.skipped]
        return lines + ([f"FAILED: {failure}" for failure in self.failures] or ["passed"])

    def __str__(self) -> str:
        return "\n".join(self.lines)


def validate_serving(
    study: StudySource, samples: int = 32, seed: int = 0, progress: Callable[[int], object] = int
) -> ServingAgreement:
    """Compare the two on so many of a study's points, which `seed` chooses."""
    loaded, engine = load_study(study), CompiledEngine()
    count = min(read_whole(samples, "samples", 1), loaded.n_points)
    rows = np.random.default_rng(read_whole(seed, "seed", 0)).choice(loaded.n_points, count, replace=False)
    errors, skipped = {}, []
    for row in sorted(rows.tolist()):
        point = loaded.point(row)
        results, title = _priced(point, engine), f"row {row}: {point_name(point)}"
        try:
            if reason := results["reason"].item():
                skipped.append(f"{title}: {reason}")
            else:
                simulated = _simulated(design_of(point), engine, REQUESTS, seed)
                errors[title] = [float(results[k]) / simulated[k] - 1 if simulated[k] else 0 for k in BOUNDS]
        except TooLarge as error:
            skipped.append(f"{title}: {error}")
        progress(1)
    table = pd.DataFrame.from_dict(errors, "index", columns=list(BOUNDS))
    return ServingAgreement(loaded.n_points, table, tuple(skipped))
