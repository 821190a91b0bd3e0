"""Separate workers for prefill and for decode.

A request goes to the prefill worker that has the fewest. Its cache is then sent to its decode worker, which
hands out the first token when it has room for the request. No decode step has a prompt.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import (
    Value,
    at_least,
    blend,
    clipped,
    exp,
    larger,
    smaller,
    sqrt,
)
from costmodel.workloads.transformer.serving.queueing import (
    NEARLY_FULL,
    TINY,
    Jitter,
    Stalls,
    Wait,
    all_busy,
    cache_wait,
    closed_loop_randomness,
    closed_wait,
    dealt_evenly,
    drain,
    fixed_point,
    mean_ceiling,
    open_wait,
    tails,
)
from costmodel.workloads.transformer.serving.traffic import FirstToken, Pool, Service, Spent, Step, Traffic

_ERROR = 0.03  # Against the simulator of requests, nine in ten latencies are within it.
# In a closed loop, the share of a prefill by which one request delays another. Fitted to that simulator.
_CLOSED_LOOP_DELAY = 0.75


class Prefill(NamedTuple):
    """A prefill worker, by two steps: one with a `lone` chunk, and a `full` one, which has `batch` chunks."""

    groups: Value
    chunks: Value  # Of a prompt.
    batch: Value
    lone: Value
    full: Value

    @classmethod
    def of(cls, traffic: Traffic, pool: Pool) -> Prefill:
        chunks = mean_ceiling(traffic.prompt / pool.budget, traffic.length_spread)
        chunk = traffic.prompt / chunks
        past = traffic.cached + (traffic.prompt - chunk) / 2
        batch = larger(smaller(pool.groups * pool.budget / chunk, pool.capacity), 1)
        lone = pool.time(Step(chunk, 0, 0, chunk, chunk, past))
        full = pool.time(Step(batch * chunk, 0, 0, pool.busiest(batch) * chunk, chunk, past))
        return cls(pool.groups, chunks, batch, lone, full)

    @property
    def service(self) -> Value:
        """The worker's time for each prompt, when its steps are full."""
        return self.full * self.chunks / self.batch

    @property
    def each_more(self) -> Value:
        """What one more chunk adds to a step."""
        in_a_batch = larger(self.full - self.lone, 0) / larger(self.batch - 1, 1)
        return smaller(blend(at_least(self.batch, 2), in_a_batch, self.full / self.batch), self.lone)

    def step(self, chunks: Value) -> Spent:
        """One with so many chunks on average."""
        stacked, most = (dealt_evenly(count, self.groups) - 1 for count in (chunks, self.batch))
        share = clipped(stacked / larger(most, TINY), 0, 1)
        return Spent.on(self.lone, 1 - share) + Spent.on(self.full, share)


class _Front(NamedTuple):
    """All before decode: `workers` for prefill, and `channels` that each carry one cache at a time."""

    traffic: Traffic
    prefill: Prefill
    workers: Value
    transfer: Value
    channels: Value
    overhead: Spent

    @property
    def interval(self) -> Value:
        """The least mean time between requests."""
        return larger(self.prefill.service / self.workers, self.transfer / self.channels)

    @property
    def lone(self) -> Value:
        """The time to the first token, if there is no other request."""
        return self.overhead.seconds + self.prefill.lone * self.prefill.chunks + self.transfer

    @property
    def by_length(self) -> Jitter:
        """What the spread of the prompts' lengths does to that time."""
        growing = self.prefill.each_more * self.prefill.chunks + self.transfer
        return Jitter(growing * self.traffic.length_spread)

    def busy(self, rate: Value) -> Value:
        """The chance that a Poisson arrival finds every prefill worker busy."""
        prefill = self.prefill
        chunks_per_s = rate * prefill.chunks / self.workers
        # Each chunk takes some time of its own. All that came during the last step share the rest.
        own = smaller(chunks_per_s * prefill.each_more, NEARLY_FULL)
        shared = chunks_per_s * (prefill.lone - prefill.each_more) / (1 - own)
        return all_busy(own + (1 - own) * shared / (shared + exp(-1 * shared)), self.workers)

    def unqueued(self, rate: Value, randomness: Value = 1) -> FirstToken:
        """Among others that come at `rate`. One that finds every worker busy joins a worker's next step."""
        prefill, is_busy = self.prefill, randomness * self.busy(rate)
        chunks_per_s = rate * prefill.chunks / self.workers
        joining = is_busy * chunks_per_s / sqrt(self.workers)  # Choosing the emptiest evens out arrivals.
        others = joining * prefill.lone / larger(1 - joining * prefill.each_more, TINY)
        if self.traffic.concurrency is not None:
            others = smaller(others, larger(self.traffic.concurrency / self.workers / 2 - 1, 0))
        step = prefill.step(1 + others)
        queue = self.overhead + step.times(is_busy / 2)
        return FirstToken(queue, step.times(prefill.chunks), Spent.on(self.transfer))

    def with_wait(self, first: FirstToken, wait: Value) -> FirstToken:
        """`wait` is the whole wait in line, of which that for the present step is a part."""
        prefill = self.prefill
        in_line = Spent.on(prefill.full, prefill.chunks / prefill.batch / self.workers)
        in_line += Spent.on(self.transfer, 1 / self.channels)
        more = larger(wait - (first.queue.seconds - self.overhead.seconds), 0)
        return first._replace(queue=first.queue + in_line.lasting(more))


def disaggregated(
    traffic: Traffic, decode: Pool, prefill: Prefill, workers: Value, transfer: Value, overhead: Spent
) -> Service:
    """`workers` run `prefill`, and `transfer` is the time to send a request's cache."""
    channels = smaller(workers * prefill.groups, decode.workers * decode.groups)
    front = _Front(traffic, prefill, workers, transfer, channels, overhead)
    if traffic.request_rate is not None:
        return _open_loop(traffic, decode, front)
    return _closed_loop(traffic, decode, front)


def _closed_loop(traffic: Traffic, decode: Pool, front: _Front) -> Service:
    prefill = front.prefill
    in_all = traffic.clients(decode.capacity * decode.workers + 2 * prefill.batch * front.workers)
    clients = larger(in_all / decode.workers, 1)
    interval, lone = front.interval, prefill.lone * prefill.chunks

    def joining(rate: Value, step: Value) -> Value:
        """The share of a step that a request waits, because its decode worker is in the middle of one."""
        return smaller(rate * step * traffic.decode_steps / decode.workers, 1) * smaller(clients - 1, 1) / 2

    def first_token(step: Value) -> FirstToken:
        decoding = step * traffic.decode_steps
        cycle = larger(lone + front.transfer + decoding, decoding * clients / decode.capacity)
        randomness = closed_loop_randomness(traffic.scatter * step, interval)
        busy = clipped((in_all - 1) * interval / cycle, TINY, 1)
        in_line = randomness * all_busy(busy, front.workers) / busy
        unqueued = front.lone + decoding
        wait = closed_wait(in_all - 1, interval, larger(unqueued - (1 - in_line) * interval, TINY), in_line)
        rate = (in_all - 1) / (cycle + wait)
        first = front.unqueued(rate, randomness)
        first = front.with_wait(first, wait - (first.prefill.seconds - lone))
        first = first._replace(queue=first.queue + Spent.on(step, joining(rate, step)))
        for_cache = larger(decoding * (clients / decode.capacity - 1) - first.whole.seconds, 0)
        return first._replace(queue=first.queue + Spent.on(step, for_cache / step))

    def batch_at(batch: Value) -> Value:
        step = decode.decode_time(traffic, batch)
        decoding = step * traffic.decode_steps
        share = decoding / (decoding + first_token(step).whole.seconds)
        return 1 + (clients - 1) * share

    batch = fixed_point(batch_at, 1, smaller(clients, decode.capacity))
    step = decode.decode_time(traffic, batch)
    first = first_token(step)
    turn = first.whole.seconds + step * traffic.decode_steps
    if traffic.requests is not None:  # In the opening burst, a request waits for half of the others' prompts.
        train = (in_all - 1) * interval
        in_burst = lone + front.transfer + (train + smaller(train, prefill.full)) / 2
        burst = larger(in_burst - first.whole.seconds, 0) * smaller(in_all / traffic.requests, 1)
        first = first._replace(burst=Spent.on(prefill.full).lasting(burst))
        turn = (turn + 2 * burst) * (
            1 + drain(traffic.requests, batch * decode.workers, traffic.length_spread)
        )
    rate = in_all / turn
    uneven = smaller(clients - batch, batch - 1) * (1 - traffic.in_waves)
    for_step = joining(rate, step) * step
    behind_prompts = larger(first.whole.seconds - front.lone - for_step, 0)
    delay = (
        _CLOSED_LOOP_DELAY
        * (lone + front.transfer)
        * closed_loop_randomness(traffic.scatter * step, interval)
    )
    delay += TINY
    # A request is sent at the end of a step, so where it meets a later one varies only as its prefill does.
    ttft_tails = tails(
        front.by_length,
        Jitter(smaller(for_step, front.by_length.reach / 2)),
        Stalls(behind_prompts / delay, delay),
    )
    return _service(front, first, Spent.on(step), batch, rate, uneven, decode, ttft_tails)


def _open_loop(traffic: Traffic, decode: Pool, front: _Front) -> Service:
    """Poisson arrivals, each to a decode worker at random."""
    rate, prefill, spread = traffic.request_rate, front.prefill, traffic.length_spread
    steps_per_s = rate / decode.workers * traffic.decode_steps
    batch = fixed_point(
        lambda batch: 1 + steps_per_s * decode.decode_time(traffic, batch), 1, decode.capacity
    )
    step = decode.decode_time(traffic, batch)
    decode_load = steps_per_s * decode.decode_time(traffic, decode.capacity) / decode.capacity

    wait = open_wait(rate * prefill.service / front.workers, prefill.service, front.workers, spread)
    first = front.unqueued(rate)
    first = front.with_wait(first, wait - (first.prefill.seconds - prefill.lone * prefill.chunks))
    for_channel = open_wait(rate * front.transfer / front.channels, 1, front.channels, spread)
    # Busy prefill workers space out the caches that they send.
    for_channel *= 1 - all_busy(rate * prefill.service / front.workers, front.workers)
    occupancy, stay = steps_per_s * step / decode.capacity, step * traffic.decode_steps
    for_cache = cache_wait(occupancy, decode_load, stay, decode.capacity, spread)
    joining = (1 - exp(-1 * steps_per_s * step)) / 2
    queue = (
        first.queue + Spent.on(front.transfer, for_channel) + Spent.on(step, joining + for_cache.mean / step)
    )
    behind_prompts = larger(first.whole.seconds - front.lone, 0) + for_channel * front.transfer
    ttft_tails = tails(
        front.by_length,
        Jitter(joining * step),
        Wait(front.busy(rate), behind_prompts, prefill.lone * prefill.chunks),
        for_cache,
    )
    service = _service(
        front, first._replace(queue=queue), Spent.on(step), batch, rate, batch - 1, decode, ttft_tails
    )
    return service._replace(load=larger(rate * front.interval, decode_load))


def _service(
    front: _Front,
    first: FirstToken,
    step: Spent,
    batch: Value,
    rate: Value,
    variance: Value,
    decode: Pool,
    ttft_tails: Mapping[int, Value],
) -> Service:
    """`variance` is that of the decode batch."""
    traffic = front.traffic
    token = step.times(traffic.steps_per_token)
    prefill_share = smaller(front.workers / (rate * first.prefill.seconds), 1)
    work = first.prefill.times(prefill_share) + first.transfer + step.times(traffic.decode_steps / batch)
    each_more = larger(step.seconds - decode.decode_time(traffic, 1), 0) / larger(batch - 1, 1)
    return Service(
        first,
        token,
        token.seconds,
        rate,
        work,
        ttft_tails,
        tails(Stalls(larger(variance, 0) * 2 / 3, each_more * traffic.steps_per_token)),
        _ERROR,
    )
