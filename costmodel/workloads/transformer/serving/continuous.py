"""Continuous batching with chunked prefill, as vLLM's scheduler does it.

In each step every running request decodes, and prompts take the rest of the token budget in order of arrival.
So the batches follow from counts of steps alone: a request stays for a known number of steps, and brings a
known number of prompt tokens. The policy follows one request, among others that arrive at some rate for each
step. It times four steps: one that only decodes, the mean one with prompts, its own prefill, and a full one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import (
    Value,
    at_least,
    blend,
    ceiling,
    clipped,
    exp,
    floor,
    larger,
    power,
    smaller,
    sqrt,
)
from costmodel.workloads.transformer.serving.queueing import (
    TINY,
    closed_wait,
    drain,
    fixed_point,
    fullest_bin,
    mean_ceiling,
    open_wait,
    tails,
)
from costmodel.workloads.transformer.serving.traffic import FirstToken, Pool, Service, Spent, Step, Traffic

# Against the simulator of requests, nine in ten latencies are within these. See benchmarks/serving.py.
CLOSED_LOOP_ERROR, OPEN_LOOP_ERROR = 0.02, 0.03
# Where prompts nearly always stall some group of a worker, the time of a token rests on the rare other steps.
_LOCKSTEP_ERROR = 0.7


def continuous(traffic: Traffic, pool: Pool, overhead: Spent) -> Service:
    """`overhead` is the time of a request outside the scheduler."""
    if traffic.request_rate is not None:
        return _open_loop(traffic, pool, overhead)
    return _closed_loop(traffic, pool, overhead)


class _Steps(NamedTuple):
    """The times of a step that only decodes and of one with prompts, and the `share` of the latter."""

    decode: Value
    mixed: Value
    share: Value

    @property
    def mean(self) -> Spent:
        return Spent.on(self.decode, 1 - self.share) + Spent.on(self.mixed, self.share)


@dataclass(frozen=True)
class _Worker:
    """As one request finds it: `decoding` others are in each step."""

    traffic: Traffic
    pool: Pool
    decoding: Value

    @cached_property
    def room(self) -> Value:
        """What a group's budget leaves for prompts. The requests that they start cannot take it all."""
        traffic, budget = self.traffic, self.pool.budget
        least = budget * traffic.prompt / tokens_of_a_request(traffic)
        return larger(budget - self.decoding / self.pool.groups * traffic.width, least)

    @cached_property
    def full_steps(self) -> Value:
        """How many steps' room a prompt takes."""
        return self.traffic.prompt / self.room

    @cached_property
    def chunks(self) -> Value:
        return mean_ceiling(self.full_steps, self.traffic.length_spread)

    @cached_property
    def chunk(self) -> Value:
        return self.traffic.prompt / self.chunks

    def utilisation(self, arrivals: Value) -> Value:
        """The share of the room that so many prompts for each step take."""
        return smaller(arrivals * self.full_steps / self.pool.groups, 1)

    def share_with_prompts(self, arrivals: Value, apart: Value = 1, length: Value = 1) -> Value:
        """Of the steps, if prompts come at random. Below 1, `apart` says that they tend to come together.

        Groups have prompts independently in time, of which such a step takes `length` times the mean.
        """
        full, groups = self.utilisation(arrivals), self.pool.groups
        part_full = 1 - exp(smaller(full - arrivals * self.chunks / groups, 0))
        in_one_group = larger(full + (1 - full) * part_full * apart, TINY)
        of_the_time = smaller(in_one_group * larger(length, 1), 1)
        return in_one_group * (1 - power(larger(1 - of_the_time, TINY), groups)) / of_the_time

    def busiest_tokens(self, prompt_tokens: Value, in_waves: Value = 0) -> Value:
        """Of a step's prompt tokens, those of the group that has the most. A wave is dealt out evenly."""
        chunks, groups = prompt_tokens / self.chunk, self.pool.groups
        chunks = blend(in_waves, larger(chunks / groups, 1), fullest_bin(chunks, groups))
        return smaller(chunks * self.chunk, larger(self.room, self.chunk))

    def time(self, decoding: Value, prompt_tokens: Value, busiest: Value = None) -> Value:
        """Of a step in which the whole worker has so many sequences and prompt tokens."""
        traffic, pool = self.traffic, self.pool
        return pool.time(
            Step(
                tokens=decoding * traffic.width + prompt_tokens,
                sequences=pool.busiest(decoding),
                context=traffic.context,
                prompt_tokens=self.busiest_tokens(prompt_tokens) if busiest is None else busiest,
                chunk=self.chunk,
                past=traffic.cached + (traffic.prompt - self.chunk) / 2,
            )
        )

    def tokens_with(self, arrivals: Value) -> Value:
        """The prompt tokens of a step in which the request has a chunk, and so many others arrive."""
        return self.chunk + self.utilisation(arrivals) * larger(self.room * self.pool.groups - self.chunk, 0)

    def full_time(self, arrivals: Value) -> Value:
        """Of a step that the request waits through, as its group has no room left."""
        in_other_groups = (self.pool.groups - 1) * self.utilisation(arrivals) * self.room
        return self.time(self.decoding, self.room + in_other_groups, self.room)


def tokens_of_a_request(traffic: Traffic) -> Value:
    """All that it takes of the steps' budgets."""
    return traffic.prompt + traffic.decode_steps * traffic.width


def _closed_loop(traffic: Traffic, pool: Pool, overhead: Spent) -> Service:
    """Each client asks again when it has its answer. That just misses a step, and waits it out."""
    in_all = pool.capacity * pool.workers if traffic.concurrency is None else traffic.concurrency
    clients = larger(in_all / pool.workers, 1)
    running = smaller(clients, pool.capacity)
    others, decode_steps = running - 1, traffic.decode_steps
    # Behind a queue for the cache, the next request is already there.
    missed_steps = smaller(others, 1) * clipped(1 + running - clients, 0, 1)

    least_cycle = running * tokens_of_a_request(traffic) / (pool.budget * pool.groups)
    worker = _Worker(traffic, pool, others * decode_steps / larger(decode_steps + 2, least_cycle))
    in_its_group = larger(running / pool.groups - 1, 0)
    train = (in_its_group + 1) * worker.full_steps  # The steps that all of a group's prompts would fill.
    window = _window(traffic, train, in_all)
    unqueued_cycle = window + worker.chunks + missed_steps
    # Clients that are far from random learn to keep out of each other's way.
    randomness = traffic.scatter / (traffic.scatter + 2 * worker.full_steps)
    queued_steps = closed_wait(in_its_group, worker.full_steps, unqueued_cycle, randomness)
    arrivals = others / (unqueued_cycle + queued_steps)
    meeting = _meeting(worker, running, arrivals, window, missed_steps)

    decoding = 1 + meeting.decoding
    mixed, own = (
        worker.time(sequences, tokens, worker.busiest_tokens(tokens, meeting.in_waves))
        for sequences, tokens in ((decoding, meeting.tokens), (meeting.decoding_beside, meeting.own_tokens))
    )
    steps = _Steps(pool.decode_time(traffic, decoding), mixed, meeting.share)
    prefill = Spent.on(own, worker.chunks)
    full = worker.full_time(arrivals)
    missed = steps._replace(share=meeting.missed_share).mean
    # The overhead passes while the missed step runs.
    missed = missed.times(meeting.missed_steps * larger(1 - overhead.seconds / missed.seconds, 0.5))
    queue = overhead + missed + Spent.on(full, queued_steps)

    decode = steps.mean.times(decode_steps)
    turn = queue + prefill + decode
    queue += turn.times(clients / running - 1)
    requests_per_s = running / turn.seconds
    token, first = steps.mean, FirstToken(queue, prefill)
    if traffic.requests is not None:
        # In the opening burst a request waits for half of the others' prompts, and in the last round it is
        # spared as many.
        one_round = smaller(in_all / traffic.requests, 1)
        token = steps._replace(share=steps.share * (1 - one_round / 2)).mean
        in_burst = smaller(train, (train + 1 + worker.full_steps) / 2) * full
        steady = (prefill + missed).seconds + queued_steps * full
        first = first._replace(burst=Spent.on(full).lasting(larger(in_burst - steady, 0) * one_round))
        requests_per_s /= 1 + drain(traffic.requests, running * pool.workers, traffic.length_spread)

    stall = larger(steps.mixed - steps.decode, 0)
    beside = larger(1 - worker.chunk / meeting.own_tokens, 0) * (1 - meeting.in_waves)
    lone = prefill.seconds * (1 - beside)
    delayed = prefill.seconds * beside + meeting.missed_share * stall + queued_steps * full
    delay = smaller(lone + randomness * smaller(queued_steps, worker.full_steps) * full, turn.seconds)
    # Each other client sends one prompt while the request decodes, unless their lengths differ.
    uneven_steps = meeting.share * smaller(2 / 3 * traffic.scatter, decode_steps) * (1 - meeting.share)
    tokens = larger(traffic.later_tokens, 1)
    return Service(
        first,
        token.times(traffic.steps_per_token),
        steps.decode * traffic.steps_per_token,
        requests_per_s * in_all / clients,
        (prefill + decode).times(1 / running),
        tails(lone * traffic.length_spread, delayed / delay, delay),
        tails(0, uneven_steps / worker.chunks, stall * worker.chunks / tokens),
        CLOSED_LOOP_ERROR * smaller(others + traffic.length_spread, 1),
    )


def _window(traffic: Traffic, train: Value, clients: Value) -> Value:
    """Of a request's decode steps, those in which the other clients' prompts come.

    In the long run that is all of them. But clients that began together drift apart only as a random walk
    does, so over a few rounds their prompts stay bunched.
    """
    if traffic.requests is None:
        return traffic.decode_steps
    drifted = 1.25 * traffic.scatter * sqrt(traffic.requests / clients)
    return smaller(train + drifted, traffic.decode_steps)


class _Meeting(NamedTuple):
    """What a request meets of the others' prompts in a closed loop."""

    share: Value  # Of its decode steps, those that have prompts.
    tokens: Value  # The prompt tokens in one of those.
    decoding: Value  # The other requests in its decode steps.
    own_tokens: Value  # The prompt tokens in its own prefill's steps.
    decoding_beside: Value  # The requests that decode in those.
    missed_steps: Value
    missed_share: Value  # The chance that the step which it misses has prompts.
    in_waves: Value


def _meeting(
    worker: _Worker, running: Value, arrivals: Value, window: Value, missed_steps: Value
) -> _Meeting:
    """`arrivals` are for each step of the `window`."""
    traffic = worker.traffic
    share = worker.share_with_prompts(arrivals)
    tokens = larger(arrivals * traffic.prompt / share, worker.chunk)
    at_random = _Meeting(
        share=share * larger(window, TINY) / larger(traffic.decode_steps, TINY),
        tokens=tokens,
        decoding=arrivals * window,
        own_tokens=worker.tokens_with(arrivals),
        decoding_beside=arrivals * window,
        missed_steps=missed_steps,
        missed_share=share,
        in_waves=0,
    )

    # At fixed lengths, those that start in one step end in one step. A prompt that is cut short ends a step
    # late, and joins the next wave. So waves settle at the most prompts whose last chunks fit in one step.
    chunks, in_a_group = ceiling(worker.full_steps), larger(running / worker.pool.groups, 1)
    waves = ceiling(in_a_group / floor(1 / larger(worker.full_steps + 1 - chunks, TINY)))
    span = waves + in_a_group * (chunks - 1)  # The steps of all the waves, which follow each other closely.
    behind_another = 1 - chunks / span
    share = (span - chunks - behind_another * missed_steps) / larger(traffic.decode_steps, 1)
    tokens = running * traffic.prompt / span
    in_waves = _Meeting(
        share=share,
        tokens=tokens,
        decoding=larger(running - 1 - smaller(share, 1) * running * chunks / span * 2, 0),
        own_tokens=tokens,
        decoding_beside=running * behind_another,
        missed_steps=missed_steps * smaller(span - chunks, 1),
        missed_share=behind_another,
        in_waves=1,
    )
    # Once nearly every step has prompts, the waves run into each other.
    weight = traffic.in_waves * clipped(10 * (1 - share), 0, 1) * at_least(traffic.decode_steps, 1)
    return _Meeting(*(blend(weight, *pair) for pair in zip(in_waves, at_random, strict=True)))


def _open_loop(traffic: Traffic, pool: Pool, overhead: Spent) -> Service:
    """Poisson arrivals, each to a worker at random. A step gets the rate times the mean step's time."""
    rate, decode_steps = traffic.request_rate / pool.workers, traffic.decode_steps
    empty = _Worker(traffic, pool, 0)
    lone_decode = pool.decode_time(traffic, 1)
    lone_stall = larger(empty.time(1, empty.chunk) - lone_decode, 0)

    def worker_at(arrivals: Value) -> _Worker:
        return _Worker(traffic, pool, smaller(arrivals * decode_steps, pool.capacity - 1))

    def steps_at(arrivals: Value) -> _Steps:
        worker = worker_at(arrivals)
        decode = pool.decode_time(traffic, 1 + worker.decoding)
        to_a_group, mixed = rate / pool.groups, decode + lone_stall
        apart = _apart(to_a_group * decode, to_a_group * mixed)
        share = worker.share_with_prompts(arrivals, apart, rate * mixed / arrivals)
        tokens = larger(arrivals * traffic.prompt / share, worker.chunk)
        return _Steps(decode, worker.time(1 + worker.decoding, tokens), share)

    by_budget = pool.budget * pool.groups / tokens_of_a_request(traffic)
    most = smaller(pool.capacity / (decode_steps + empty.chunks), by_budget)

    def arrivals_at(arrivals: Value) -> Value:
        return rate * steps_at(arrivals).mean.seconds

    when_full = arrivals_at(most)
    arrivals = fixed_point(arrivals_at, smaller(rate * lone_decode, most), most, when_full)
    load = when_full / most
    worker, steps = worker_at(arrivals), steps_at(arrivals)
    mean = steps.mean

    # A request arrives in a step by that step's length, and starts with all that arrived in it.
    in_mixed = steps.share * steps.mixed / mean.seconds
    is_busy = larger(1 - exp(-1 * arrivals * decode_steps), in_mixed)
    stall = larger(steps.mixed - steps.decode, 0)
    stalled = smaller(stall * steps.share / mean.seconds, 0.99)
    met = (is_busy - in_mixed) * steps.decode + in_mixed * steps.mixed
    own_tokens = worker.tokens_with(rate * met / (1 - in_mixed * stalled))
    own, full = worker.time(worker.decoding, own_tokens), worker.full_time(arrivals)
    prefill = Spent.on(own, worker.chunks)
    residual = Spent.on(steps.decode, (is_busy - in_mixed) / 2) + Spent.on(own, in_mixed / 2)

    service = worker.full_steps * full
    in_line = open_wait(rate * service / pool.groups, service, pool.groups, traffic.length_spread)
    for_room = Spent.on(full, larger(in_line - in_mixed * own / 2, 0) / full)
    stay = (prefill + mean.times(decode_steps)).seconds
    held = rate * stay / pool.capacity
    for_cache = open_wait(held, stay, pool.capacity, traffic.length_spread)
    for_cache *= larger(1 - held, TINY) / larger(1 - larger(load, smaller(held, 0.9999)), 1e-4)
    queue = overhead + residual + for_room + mean.lasting(for_cache)

    # Prompts that came during the request's own prefill are still to run, and more come during those.
    behind = prefill.seconds + for_room.seconds + residual.seconds * smaller(worker.full_steps, 1)
    backlog = larger(behind - mean.seconds, 0) / mean.seconds * steps.share / larger(decode_steps, 1)
    backlog /= 1 - stalled
    token = steps._replace(share=1 - (1 - steps.share) * exp(-1 * backlog / pool.groups)).mean

    lone = prefill.seconds * smaller(worker.chunk / own_tokens, 1)
    delayed = larger(
        queue.seconds - overhead.seconds + prefill.seconds - lone - is_busy * steps.decode / 2, 0
    )
    delay = lone / 2 + delayed
    # The prompts that stall a request are a Poisson count, and each keeps it there for more.
    tokens, met_prompts = larger(traffic.later_tokens, 1), larger(arrivals * decode_steps, TINY)
    slowed = larger(mean.seconds - lone_decode, 0) * decode_steps / met_prompts
    in_lockstep = _LOCKSTEP_ERROR * power(larger(stalled, TINY), 4) * smaller(pool.groups - 1, 1)
    unsolved = rate * mean.seconds / arrivals - 1
    return Service(
        FirstToken(queue, prefill),
        token.times(traffic.steps_per_token),
        steps.decode * traffic.steps_per_token,
        traffic.request_rate,
        (prefill + mean.times(decode_steps)).times(is_busy / larger(rate * stay, is_busy)),
        tails(lone * traffic.length_spread, delayed / delay, delay),
        tails(0, met_prompts, slowed / tokens),
        OPEN_LOOP_ERROR + sqrt(unsolved * unsolved) + in_lockstep,
        load,
    )


def _apart(after_decode: Value, after_mixed: Value) -> Value:
    """A step with a prompt is long, so the next is likelier to have one, and fewer steps have any in all.

    The arguments are the mean arrivals during each kind of step. The kinds form a Markov chain. This is the
    share of steps with prompts in that chain, over their share if as many prompts came independently.
    """
    starts = 1 - exp(-1 * after_decode)
    share = starts / (starts + exp(-1 * after_mixed))
    return share / larger(1 - exp(-1 * (after_decode + share * (after_mixed - after_decode))), TINY)
