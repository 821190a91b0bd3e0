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
    NEARLY_FULL,
    TINY,
    Jitter,
    Stalls,
    Wait,
    cache_wait,
    closed_loop_randomness,
    closed_wait,
    dealt_evenly,
    drain,
    fixed_point,
    fullest_bin,
    mean_ceiling,
    open_wait,
    tails,
)
from costmodel.workloads.transformer.serving.traffic import FirstToken, Pool, Service, Spent, Step, Traffic

# Against the simulator of requests, nine in ten latencies are within these. See benchmarks/serving.py.
# Under Poisson arrivals the error grows with the square of the share of a token's time that prompts take.
_ERROR, _ERROR_OF_STALLS = 0.02, 0.1

# Corrections for Poisson arrivals, fitted to simulations of seeds 0 to 359 in validation/serving/cases.py.
_DEALT_EVENLY = 0.8  # Sending each request to the emptiest group is this much like dealing them out in turn.
_LOCKSTEP_POWER = 0.1  # A step with prompts outlasts that of a lone one by this power of the count of groups.
_BACKLOG = 1.3  # A factor on the prompts that a request finds still waiting when it starts to decode.
_CLUMP = 1.7  # At a light load, the prompts that stall a request vary as if they came so many at a time.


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
    """A worker as one request finds it: `decoding` other requests are in each step.

    In its methods, `arrivals` is the mean count of other requests that arrive during one step.
    """

    traffic: Traffic
    pool: Pool
    decoding: Value

    @cached_property
    def room(self) -> Value:
        """The tokens of a group's budget that decoding leaves for prompts.

        Each decoding request was a prompt once, so prompts get at least their share of all tokens.
        """
        traffic, budget = self.traffic, self.pool.budget
        least = budget * traffic.prompt / tokens_of_a_request(traffic)
        return larger(budget - self.decoding / self.pool.groups * traffic.width, least)

    @cached_property
    def full_steps(self) -> Value:
        """How many steps a prompt would fill."""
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

    def share_with_prompts(self, arrivals: Value) -> Value:
        """Of the steps, if so many prompts for each step come at random, and to each group independently."""
        full, groups = self.utilisation(arrivals), self.pool.groups
        part_full = 1 - exp(smaller(full - arrivals * self.chunks / groups, 0))
        in_one_group = full + (1 - full) * part_full
        return larger(1 - power(larger(1 - in_one_group, TINY), groups), TINY)

    def share_in_busy_periods(self, in_decode: Value, in_mixed: Value) -> Value:
        """Of the steps, those with prompts, if so many Poisson arrivals come during a step of each kind.

        A step with prompts is long, so the next is likely to have some too. Such a busy period starts when a
        prompt arrives in a decode step. It ends with the chance that no group has a chunk left, and lasts

            (1 / chance - 1) / (1 - exp(-in_mixed))

        steps. A prompt's full steps queue in its group, as in M/D/1. Its part-full step delays no other.
        """
        groups = self.pool.groups
        spare = 1 - smaller(in_mixed * self.full_steps / groups, NEARLY_FULL)
        ends = exp(-1 * in_mixed * (self.chunks - self.full_steps)) * power(spare, groups)
        starts = (1 - exp(-1 * in_decode)) * (1 - ends) / larger(1 - exp(-1 * in_mixed), TINY)
        return larger(starts / (starts + ends + TINY), TINY)

    def busiest_of_arrivals(self, prompt_tokens: Value) -> Value:
        """As `busiest_tokens`, under Poisson arrivals. Of the groups' prompts, the longest sets the pace."""
        chunks, groups = prompt_tokens / self.chunk, self.pool.groups
        most = blend(_DEALT_EVENLY, dealt_evenly(chunks, groups), fullest_bin(chunks, groups))
        rivals = chunks / most  # The groups that have about as many.
        most += self.traffic.length_spread * sqrt(most / 3) * (rivals - 1) / (rivals + 1)
        return smaller(most * self.chunk, larger(self.room, self.chunk))

    def busiest_tokens(self, prompt_tokens: Value, evenness: Value = 0) -> Value:
        """Of a step's prompt tokens, those of the group that has the most.

        `evenness` is 0 if each chunk takes a group at random, and 1 if they are shared equally, as a wave is.
        """
        chunks, groups = prompt_tokens / self.chunk, self.pool.groups
        chunks = blend(evenness, larger(chunks / groups, 1), fullest_bin(chunks, groups))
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
    in_all = traffic.clients(pool.capacity * pool.workers)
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
    randomness = closed_loop_randomness(traffic.scatter, worker.full_steps)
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
    stall_of_a_chunk = stall * worker.chunk / worker.busiest_tokens(meeting.tokens, meeting.in_waves)
    lone_prefill = smaller(steps.decode + stall_of_a_chunk, own) * worker.chunks
    prompt_time = larger(lone_prefill - steps.decode * worker.chunks, 0)  # What a prompt adds to its steps.
    behind_prompts = prefill.seconds - lone_prefill + meeting.missed_share * stall + queued_steps * full
    delay = prompt_time * randomness * (1 - traffic.in_waves) + TINY
    # Each other client sends one prompt while the request decodes, unless their lengths differ.
    uneven_steps = meeting.share * smaller(2 / 3 * traffic.scatter, decode_steps) * (1 - meeting.share)
    tokens = larger(traffic.later_tokens, 1)
    return Service(
        first,
        token.times(traffic.steps_per_token),
        steps.decode * traffic.steps_per_token,
        requests_per_s * in_all / clients,
        (prefill + decode).times(1 / running),
        tails(Jitter(prompt_time * traffic.length_spread), Stalls(behind_prompts / delay, delay)),
        tails(Stalls(uneven_steps / worker.chunks, stall * worker.chunks / tokens)),
        _ERROR * smaller(others + traffic.length_spread, 1),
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
    missed_steps: Value  # The steps that it waits out before its prefill can start.
    missed_share: Value  # The chance that the step which it misses has prompts.
    in_waves: Value  # 1 if the prompts come in waves, and 0 if at random.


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
        mixed = (decode + lone_stall) * power(pool.groups, _LOCKSTEP_POWER)
        share = larger(
            worker.share_in_busy_periods(rate * decode, rate * mixed), worker.utilisation(arrivals)
        )
        tokens = larger(arrivals * traffic.prompt / share, worker.chunk)
        busiest = worker.busiest_of_arrivals(tokens)
        return _Steps(decode, worker.time(1 + worker.decoding, tokens, busiest), share)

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
    own = worker.time(worker.decoding, own_tokens, worker.busiest_tokens(own_tokens, evenness=1 / 2))
    full = worker.full_time(arrivals)
    prefill = Spent.on(own, worker.chunks)
    residual = Spent.on(steps.decode, (is_busy - in_mixed) / 2) + Spent.on(own, in_mixed / 2)

    service = worker.full_steps * full
    in_line = open_wait(rate * service / pool.groups, service, pool.groups, traffic.length_spread)
    for_room = Spent.on(full, larger(in_line - in_mixed * own / 2, 0) / full)
    stay = (prefill + mean.times(decode_steps)).seconds
    for_cache = cache_wait(rate * stay / pool.capacity, load, stay, pool.capacity, traffic.length_spread)
    queue = overhead + residual + for_room + mean.lasting(for_cache.mean)

    # Prompts that came during the request's own prefill are still to run, and more come during those.
    behind = prefill.seconds + for_room.seconds + residual.seconds * smaller(worker.full_steps, 1)
    backlog = larger(behind - mean.seconds, 0) / mean.seconds * steps.share / larger(decode_steps, 1)
    backlog *= _BACKLOG / sqrt(pool.groups * (1 - stalled))
    token = steps._replace(share=1 - (1 - steps.share) * exp(-1 * backlog)).mean

    lone_prefill = smaller((steps.decode + lone_stall) * worker.chunks, prefill.seconds)
    for_decode_step = is_busy * steps.decode / 2
    behind_prompts = (residual + for_room + prefill).seconds - for_decode_step - lone_prefill
    ttft_tails = tails(
        Jitter(lone_stall * worker.chunks * traffic.length_spread),
        Jitter(for_decode_step),
        Wait(in_mixed, larger(behind_prompts, 0), lone_prefill / 2),
        for_cache,
    )
    # The prompts that stall a request are a Poisson count of clumps, since each keeps it there for more.
    clumps = larger(arrivals * decode_steps, TINY) * (1 - stalled) / _CLUMP
    slowed = larger(mean.seconds - lone_decode, 0) * traffic.steps_per_token
    unsolved = rate * mean.seconds / arrivals - 1  # What the search for the fixed point has left.
    stall_share = 1 - steps.decode / token.seconds
    return Service(
        FirstToken(queue, prefill),
        token.times(traffic.steps_per_token),
        steps.decode * traffic.steps_per_token,
        traffic.request_rate,
        (prefill + mean.times(decode_steps)).times(is_busy / larger(rate * stay, is_busy)),
        ttft_tails,
        tails(Stalls(clumps, slowed / clumps)),
        _ERROR + _ERROR_OF_STALLS * stall_share * stall_share + sqrt(unsolved * unsolved),
        load,
    )
