"""Static batching: a batch is prefilled in one step, and decodes until its longest output has ended."""

from __future__ import annotations

from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import Value, blend, ceiling, exp, larger, smaller, sqrt
from costmodel.workloads.transformer.serving.queueing import (
    Jitter,
    Stalls,
    Wait,
    fixed_point,
    largest_of,
    open_wait,
    tails,
)
from costmodel.workloads.transformer.serving.traffic import FirstToken, Pool, Service, Spent, Step, Traffic

# Against the simulator of requests, nine in ten latencies are within these. See benchmarks/serving.py.
_ERROR_OF_SPREAD, _OPEN_LOOP_ERROR = 0.1, 0.05


class _Batch(NamedTuple):
    prefill: Spent
    token: Spent
    whole: Spent


def static(traffic: Traffic, pool: Pool) -> Service:
    if traffic.request_rate is not None:
        return _open_loop(traffic, pool)
    in_all = traffic.clients(pool.capacity * pool.workers)
    clients = larger(in_all / pool.workers, 1)
    size = smaller(clients, pool.capacity)
    batch = _batch(traffic, pool, size, ceiling(size / pool.groups))
    queue = batch.whole.times(clients / size - 1)
    by_lengths = batch.prefill.seconds * traffic.length_spread / sqrt(size)
    return Service(
        FirstToken(queue, batch.prefill),
        batch.token,
        batch.token.seconds,
        size / batch.whole.seconds * in_all / clients,
        batch.whole.times(1 / size),
        tails(Jitter(by_lengths + smaller(queue.seconds, batch.whole.seconds) / 2)),
        tails(),
        _ERROR_OF_SPREAD * traffic.length_spread,
    )


def _batch(traffic: Traffic, pool: Pool, size: Value, busiest: Value) -> _Batch:
    """Sequences that have ended keep their places, and all are answered when the last has."""
    prompt = traffic.prompt
    unevenness = traffic.length_spread * sqrt(busiest / 3) * largest_of(smaller(pool.groups, size))
    step = Step(size * prompt, 0, 0, (busiest + unevenness) * prompt, prompt, traffic.cached)
    prefill = Spent.on(pool.time(step))
    longest = traffic.output_tokens * (1 + traffic.length_spread * (size - 1) / (size + 1))
    step = Step(size * traffic.width, busiest, traffic.input_tokens + longest / 2)
    token = Spent.on(pool.time(step), traffic.steps_per_token)
    return _Batch(prefill, token, prefill + token.times(longest - 1))


def _open_loop(traffic: Traffic, pool: Pool) -> Service:
    """A worker that comes free takes all that are waiting, and an idle one starts on the first to arrive."""
    rate = traffic.request_rate / pool.workers

    def batch_of(size: Value) -> _Batch:
        return _batch(traffic, pool, size, pool.busiest(size))

    def busy(arrivals: Value) -> Value:
        """The share of the time, if so many arrive during a batch. After one with none, it idles."""
        return arrivals / (arrivals + exp(-1 * arrivals))

    def size_joined(arrivals: Value) -> Value:
        return smaller(1 + busy(arrivals) * arrivals, pool.capacity)

    def size_running(size: Value) -> Value:
        """At a random moment. A large batch is the likelier, as far as it takes longer."""
        batch = batch_of(size)
        arrivals, growing = rate * batch.whole.seconds, batch.prefill.seconds / batch.whole.seconds
        return blend(growing, size_joined(arrivals), arrivals + exp(-1 * arrivals))

    seconds = batch_of(fixed_point(size_running, 1, pool.capacity)).whole.seconds
    size = size_joined(rate * seconds)
    batch = batch_of(size)
    load = rate * batch_of(pool.capacity).whole.seconds / pool.capacity
    behind_full_batches = open_wait(load, seconds, pool.capacity, 0)
    wait = larger(busy(rate * seconds) * seconds / 2, behind_full_batches)
    # A larger batch takes longer both to wait out and to prefill, so each other request counts twice.
    ttft_tails = tails(
        Wait(busy(rate * seconds), wait, seconds),
        Jitter(batch.prefill.seconds * traffic.length_spread / sqrt(size)),
        Stalls(size - 1, 2 * batch.prefill.seconds / size),
    )
    return Service(
        FirstToken(batch.whole.lasting(wait), batch.prefill),
        batch.token,
        batch.token.seconds,
        traffic.request_rate,
        batch.whole.times(busy(rate * seconds) / (rate * seconds)),
        ttft_tails,
        tails(),
        _OPEN_LOOP_ERROR,
        load,
    )
