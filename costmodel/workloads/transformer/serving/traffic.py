"""What a batching policy is given, and what it gives back.

Each value is a number, an array or an expression, so that one policy serves both a study and a search.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import Value, exp, larger, log, smaller

_NEARLY_ALL = 1 - 1e-6  # At an acceptance rate of 1, the geometric sum would be 0 / 0.


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """The requests of a whole deployment. The fields are the keys of a `serving` block.

    With neither `concurrency` nor `request_rate`, there are always enough requests to fill the deployment.
    """

    input_tokens: Value
    output_tokens: Value
    length_spread: Value = 0
    prefix_cache_hits: Value = 0
    speculative_tokens: Value = 0
    acceptance_rate: Value = 0
    concurrency: Value = None
    request_rate: Value = None
    requests: Value = None
    skew: Value = None

    def clients(self, enough_to_fill: Value) -> Value:
        """Of a closed loop. A run has no more clients than requests."""
        clients = enough_to_fill if self.concurrency is None else self.concurrency
        return clients if self.requests is None else smaller(clients, self.requests)

    @cached_property
    def prompt(self) -> Value:
        """The tokens that prefill must compute."""
        return larger(self.input_tokens * (1 - self.prefix_cache_hits), 1)

    @cached_property
    def cached(self) -> Value:
        return self.input_tokens - self.prompt

    @cached_property
    def context(self) -> Value:
        """The mean over all decode steps. A longer output takes more of them, and so counts for more."""
        spread = self.length_spread
        return self.input_tokens + self.output_tokens * (1 + spread * spread / 3) / 2

    @cached_property
    def width(self) -> Value:
        """A sequence's tokens in a decode step: its last one, and the guesses that follow."""
        return 1 + self.speculative_tokens

    @cached_property
    def later_tokens(self) -> Value:
        """Prefill gives the first token, and decode these."""
        return self.output_tokens - 1

    @cached_property
    def steps_per_token(self) -> Value:
        """A step yields its guesses up to the first wrong one, and one token more. The last overshoots."""
        if isinstance(self.speculative_tokens, int) and not self.speculative_tokens:
            return 1
        rate = smaller(larger(self.acceptance_rate, 1e-9), _NEARLY_ALL)
        tokens_a_step = (1 - exp(log(rate) * self.width)) / (1 - rate)
        tokens = larger(self.later_tokens, 1)
        return larger(1 + (tokens_a_step - 1) / (2 * tokens), tokens_a_step / tokens) / tokens_a_step

    @cached_property
    def decode_steps(self) -> Value:
        return self.later_tokens * self.steps_per_token

    @cached_property
    def scatter(self) -> Value:
        """About how many steps apart two requests end, if they start together."""
        guesses = self.speculative_tokens * self.acceptance_rate * (1 - self.acceptance_rate)
        return self.decode_steps * (self.length_spread + smaller(guesses, 0.1))

    @cached_property
    def in_waves(self) -> Value:
        """1 if requests that start together stay together, and 0 if they drift apart."""
        return larger(1 - self.scatter, 0)


class Step(NamedTuple):
    """One pass of a worker through the model. Its attention groups run in lockstep, so the busiest counts.

    That group decodes `sequences` of `context` tokens. It also has `prompt_tokens`, in chunks of `chunk` that
    each follow `past` cached tokens. All the groups together have `tokens`.
    """

    tokens: Value
    sequences: Value = 0
    context: Value = 0
    prompt_tokens: Value = 0
    chunk: Value = 1
    past: Value = 0


class Pool(NamedTuple):
    """Alike workers, as a scheduler sees them. `time` gives the seconds of a step."""

    workers: Value
    groups: Value  # The batches that a worker runs in lockstep: attention_dp x pp.
    capacity: Value  # The most requests that a worker runs at once.
    budget: Value  # The most tokens of a group in a step.
    time: Callable[[Step], Value]

    def busiest(self, requests: Value) -> Value:
        """Of a worker's requests, those in its busiest group. Each new one goes to the emptiest."""
        return larger(requests / self.groups, smaller(requests, 1))

    def decode_time(self, traffic: Traffic, requests: Value) -> Value:
        return self.time(Step(requests * traffic.width, self.busiest(requests), traffic.context))


@dataclass(frozen=True)
class Spent:
    """A time as a sum of steps: pairs of a count and the seconds of one."""

    steps: tuple[tuple[Value, Value], ...] = ()

    @classmethod
    def on(cls, step: Value, count: Value = 1) -> Spent:
        return cls(((count, step),))

    def __add__(self, other: Spent) -> Spent:
        return Spent(self.steps + other.steps)

    def times(self, factor: Value) -> Spent:
        return Spent(tuple((count * factor, step) for count, step in self.steps))

    def lasting(self, seconds: Value) -> Spent:
        """The same steps in the same proportions, such as those that a request waits through."""
        return self.times(seconds / self.seconds)

    @cached_property
    def seconds(self) -> Value:
        return sum(count * step for count, step in self.steps)


class FirstToken(NamedTuple):
    """The parts of the mean time to the first token."""

    queue: Spent
    prefill: Spent
    transfer: Spent = Spent()
    burst: Spent = Spent()

    @property
    def whole(self) -> Spent:
        return self.queue + self.prefill + self.transfer + self.burst


class Service(NamedTuple):
    """What requests get. `ttft_tails` and `tpot_tails` have each percentile's excess over the mean."""

    first_token: FirstToken
    token: Spent  # The mean time of each later token.
    unstalled: Value  # What that would be, if no step had a prompt.
    requests_per_s: Value
    work: Spent  # The steps that workers run, for each request that they serve.
    ttft_tails: Mapping[int, Value]
    tpot_tails: Mapping[int, Value]
    error: Value  # The relative error to expect of the policy's formulas.
    load: Value = 0  # The rate of Poisson arrivals, over the most that can be served.

    def latency(self, traffic: Traffic) -> Spent:
        return self.first_token.whole + self.token.times(traffic.later_tokens)

    def results(self, traffic: Traffic, gpus: Value) -> dict[str, Value]:
        """By the names of their columns."""
        ttft, tpot = self.first_token.whole.seconds, self.token.seconds
        tokens_per_s = self.requests_per_s * traffic.output_tokens
        return {
            "ttft_s": ttft,
            **{f"ttft_p{percent}_s": ttft + tail for percent, tail in self.ttft_tails.items()},
            "tpot_s": tpot,
            **{f"tpot_p{percent}_s": tpot + tail for percent, tail in self.tpot_tails.items()},
            "tokens_per_s": tokens_per_s,
            "tokens_per_s_per_gpu": tokens_per_s / gpus,
            **{f"ttft_s.{part}": spent.seconds for part, spent in self.first_token._asdict().items()},
            "tpot_s.decode": self.unstalled,
            "tpot_s.prefill": tpot - self.unstalled,
        }
