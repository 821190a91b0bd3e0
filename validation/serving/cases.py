"""Random deployments below saturation, on which the batching policies are compared with the simulator.

Their steps follow a small roofline with random coefficients, which stand for many machines and models.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

import pandas as pd

from costmodel.workloads.transformer.serving.continuous import continuous
from costmodel.workloads.transformer.serving.disaggregated import Prefill, disaggregated
from costmodel.workloads.transformer.serving.static import static
from costmodel.workloads.transformer.serving.traffic import Pool, Service, Spent, Step, Traffic
from validation.serving.requests import System, simulate_requests

POLICIES, LOADS = ("continuous", "static", "disaggregated"), ("closed", "open")
_UTILISATIONS = 0.1, 0.75


@dataclass(frozen=True)
class _Roofline:
    """In seconds."""

    weights: float
    token: float
    cached_token: float
    pair: float

    def __call__(self, step: Step) -> float:
        gemms = self.token * (step.sequences + step.prompt_tokens)
        attention = self.pair * step.prompt_tokens * (step.past + step.chunk / 2)
        attention += self.cached_token * step.sequences * step.context
        return max(self.weights, gemms) + 0.3 * min(self.weights, gemms) + attention


class Case(NamedTuple):
    traffic: Traffic
    system: System

    @property
    def service(self) -> Service:
        """What the model's policy makes of it."""
        traffic, system, overhead = self.traffic, self.system, Spent.on(self.system.overhead)
        if system.prefill:
            prefill, transfer = Prefill.of(traffic, system.prefill), system.transfer(traffic.input_tokens)
            return disaggregated(traffic, system.decode, prefill, system.prefill.workers, transfer, overhead)
        return (
            static(traffic, system.decode)
            if system.is_static
            else continuous(traffic, system.decode, overhead)
        )

    def errors(self, requests: int) -> dict[str, float]:
        """The model's relative error in each result."""
        simulated, modelled = simulate_requests(*self, requests), self.service.results(self.traffic, 1)
        return {key: modelled[key] / simulated[key] - 1 for key in modelled if key in simulated}


def random_case(policy: str, load: str, seed: int) -> Case:
    random = Random(f"{policy} {load} {seed}")

    def between(least: float, most: float) -> float:
        return math.exp(random.uniform(math.log(least), math.log(most)))

    weights = between(3e-3, 3e-2)
    token = weights / between(100, 600)
    roofline = _Roofline(weights, token, token / between(500, 8000), token / between(1e4, 1e5))
    traffic = Traffic(
        input_tokens=round(between(128, 12000)),
        output_tokens=round(between(40, 300)),
        length_spread=random.choice((0, 0.1, 0.1, 0.3, 0.5)),
        prefix_cache_hits=random.choice((0, 0, 0, 0.5)),
    )
    if policy != "static" and random.random() < 0.15:
        traffic = replace(traffic, speculative_tokens=2, acceptance_rate=0.7)
    groups, budget = random.choice((1, 1, 1, 2, 4)), random.choice((2048, 8192, 8192))
    decode = Pool(random.choice((1, 1, 2)), groups, groups * random.choice((16, 32)), budget, roofline)
    system = System(decode, between(5e-4, 5e-3), policy == "static")
    if policy == "disaggregated":
        byte_time = token * between(0.01, 0.3)
        prefill = Pool(random.choice((1, 2, 3)), random.choice((1, 1, 2)), 64, budget, roofline)
        system = system._replace(prefill=prefill, transfer=lambda tokens: byte_time * tokens)

    if load == "closed":
        clients = round(between(1, decode.capacity)) * decode.workers
        return Case(replace(traffic, concurrency=clients), system)
    # Clients of fixed lengths move in waves, and so are served faster than Poisson arrivals can be.
    without_waves = replace(traffic, length_spread=max(traffic.length_spread, 0.1))
    most = Case(without_waves, system).service.requests_per_s
    return Case(replace(traffic, request_rate=most * random.uniform(*_UTILISATIONS)), system)


def errors_on_cases(policy: str, load: str, seeds: Iterable[int], requests: int) -> pd.DataFrame:
    """A row for each case, with the model's relative error in each result."""
    return pd.DataFrame([random_case(policy, load, seed).errors(requests) for seed in seeds])
