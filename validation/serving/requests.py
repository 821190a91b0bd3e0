"""Clients that send requests to workers, and the statistics of what they get."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import chain, repeat
from random import Random
from typing import NamedTuple

import numpy as np
import simpy

from costmodel.workloads.transformer.serving.traffic import Pool, Traffic
from validation.serving.workers import Guessing, Process, Request, StaticWorker, Worker

_ROUNDS, _WARM_UP_ROUNDS = 8, 12  # The requests of each client that count, and those that come before.


class System(NamedTuple):
    """`transfer` gives the seconds to send the cache of so many tokens from `prefill` to `decode`."""

    decode: Pool
    overhead: float = 0  # For each request, before a worker sees it.
    is_static: bool = False
    prefill: Pool | None = None
    transfer: Callable[[float], float] = lambda _: 0.0


def simulate_requests(
    traffic: Traffic, system: System, requests: int = 1000, seed: int = 0
) -> dict[str, float]:
    """The latencies and the throughput, by the names of their columns, over at least so many `requests`.

    They follow a warm-up, unless the traffic says how many requests a run has.
    """
    return _Simulation(traffic, system, seed).run(requests)


class _Simulation:
    def __init__(self, traffic: Traffic, system: System, seed: int) -> None:
        self._traffic, self._system, self._random = traffic, system, Random(seed)
        self._env = env = simpy.Environment()
        guessing = Guessing(round(traffic.speculative_tokens), traffic.acceptance_rate, self._random)
        decode, prefill = system.decode, system.prefill
        kind = StaticWorker if system.is_static else Worker
        self._decode = [kind(env, decode, guessing) for _ in range(int(decode.workers))]
        self._prefill = []
        if prefill:
            self._prefill = [Worker(env, prefill, guessing, True) for _ in range(int(prefill.workers))]
            channels = min(prefill.workers * prefill.groups, decode.workers * decode.groups)
            self._channels = simpy.Resource(env, int(channels))
        self._sent: list[Request] = []
        self._counted, self._n_pending, self._done = range(0), 0, env.event()

    def run(self, n_requests: int) -> dict[str, float]:
        traffic = self._traffic
        if traffic.request_rate is not None:
            first, n_clients = n_requests // 4, 0
            self._env.process(self._poisson_arrivals(chain([first], repeat(n_requests))))
        else:
            n_clients = round(traffic.concurrency or self._enough_clients())
            for client in range(n_clients):
                self._env.process(self._client(self._decode[client % len(self._decode)]))
            n_requests = n_clients * max(-(-n_requests // n_clients), _ROUNDS)
            first = n_clients * _WARM_UP_ROUNDS
            if traffic.requests is not None:
                first, n_requests = 0, round(traffic.requests)
        self._counted, self._n_pending = range(first, first + n_requests), n_requests
        self._env.run(self._done)
        return self._statistics(self._sent[first : first + n_requests], n_clients)

    def _enough_clients(self) -> int:
        """To fill every worker, with a batch in line for each that prefills."""
        decode, prefill = self._system.decode, self._system.prefill
        clients = int(decode.capacity) * decode.workers
        if prefill:
            batch = min(
                prefill.groups * max(prefill.budget / self._traffic.input_tokens, 1), prefill.capacity
            )
            clients += 2 * batch * prefill.workers
        return int(clients)

    def _client(self, worker: Worker) -> Process:
        while len(self._sent) < (self._traffic.requests or math.inf):
            yield from self._request(worker)

    def _poisson_arrivals(self, counts: Iterable[int]) -> Process:
        """Each worker gets just its expected count in each span, so that the load is the one asked for.

        Given their count, Poisson arrivals are uniform.
        """
        env = self._env
        for count in counts:
            start, span = env.now, count / self._traffic.request_rate
            arrivals = sorted((self._random.uniform(0, span), k % len(self._decode)) for k in range(count))
            for time, worker in arrivals:
                yield env.timeout(max(start + time - env.now, 0))
                env.process(self._request(self._decode[worker]))

    def _request(self, worker: Worker) -> Process:
        env, traffic, system = self._env, self._traffic, self._system
        n_in, n_out = self._length(traffic.input_tokens), self._length(traffic.output_tokens)
        request = Request(n_in, n_out, min(round(n_in * traffic.prefix_cache_hits), n_in - 1), env.now)
        is_counted = len(self._sent) in self._counted
        self._sent.append(request)
        if not system.is_static:
            yield env.timeout(system.overhead)
        if self._prefill:
            yield min(self._prefill, key=len).serve(request)
            with self._channels.request() as turn:
                yield turn
                yield env.timeout(float(system.transfer(n_in)))
        yield worker.serve(request)
        self._n_pending -= is_counted
        if is_counted and not self._n_pending:
            self._done.succeed()

    def _length(self, mean: float) -> int:
        spread = self._traffic.length_spread
        return max(round(mean * self._random.uniform(1 - spread, 1 + spread)), 1)

    def _statistics(self, requests: list[Request], n_clients: int) -> dict[str, float]:
        ttft = np.array([each.first_token - each.arrived for each in requests])
        decoding = np.array([each.ended - each.first_token for each in requests])
        outputs = np.array([each.output_tokens for each in requests])
        if self._system.is_static:  # Each keeps its place until its batch ends, but has its tokens before.
            tpot = decoding / np.maximum([each.generated - 1 for each in requests], 1)
        else:
            tpot = decoding / np.maximum(outputs - 1, 1)
        # Little's law, which unlike a count in a window has no edges. Open arrivals are all served.
        rate = n_clients / np.mean(ttft + decoding) if n_clients else self._traffic.request_rate
        if n_clients and self._traffic.requests is not None:
            rate = len(requests) / self._env.now
        results = {"time_s": np.mean(ttft + decoding), "tokens_per_s": rate * outputs.mean()}
        for title, times in (("ttft", ttft), ("tpot", tpot)):
            results[f"{title}_s"] = times.mean()
            results |= {f"{title}_p{percent}_s": np.percentile(times, percent) for percent in (90, 99)}
        return {key: float(value) for key, value in results.items()}
