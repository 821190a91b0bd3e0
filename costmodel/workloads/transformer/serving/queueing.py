"""The results of queueing theory that the batching policies share, in a fixed count of operations."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import (
    Value,
    at_least,
    blend,
    clipped,
    exp,
    floor,
    larger,
    log,
    power,
    smaller,
    sqrt,
    where,
)

PERCENTILES = (90, 99)
TINY = 1e-12
NEARLY_FULL = 0.9999  # A utilisation at which a wait is long, but finite.
_LEAST_SPREAD = 1e-6


def mean_ceiling(value: Value, spread: Value) -> Value:
    """Of a number that is uniform within the share `spread` of `value`."""

    def integral(end: Value) -> Value:
        whole = floor(end)
        return (whole + 1) * (end - whole / 2)

    reach = value * larger(spread, _LEAST_SPREAD)
    middle = value * (1 - _LEAST_SPREAD)  # So that a whole number with no spread stays as it is.
    return larger((integral(middle + reach) - integral(middle - reach)) / (2 * reach), 1)


def largest_of(draws: Value) -> Value:
    """The mean of the largest of so many standard normal draws. The fit is within 0.06 from 1 to 1,000."""
    return sqrt(0.81 + 2.45 * log(draws)) - 0.9


def fullest_bin(balls: Value, bins: Value) -> Value:
    """The mean count in the fullest, if each ball takes a bin at random and there is at least one.

    A bin's count is about Poisson, which is normal with a correction for its skew.
    """
    deviations, mean = largest_of(bins), balls / bins
    skew = larger(deviations * deviations - 1, 0) / 6
    return smaller(larger(mean + deviations * sqrt(mean) + skew, 1), balls)


def dealt_evenly(balls: Value, bins: Value) -> Value:
    """The mean count in the fullest, if a random count of balls, at least one, is dealt out in turn.

    The first few after the first find an empty bin. Of many, the fullest has about half a ball over the mean.
    """
    others, empty = balls - 1, (bins - 1) / 2 + TINY
    return 1 + (others - empty * (1 - exp(-1 * others / empty))) / bins


def drain(requests: Value, running: Value, spread: Value) -> Value:
    """The share by which a run of so many requests outlasts its mean client, as it waits for the last.

    Whoever ends takes the next request, so the last requests end scattered. The emptying batch makes up
    about half of the wait.
    """
    rounds = larger(requests / running, 1)
    scatter = smaller(largest_of(running) * spread * sqrt(rounds / 3), smaller(spread * rounds, 0.5 + spread))
    return scatter / rounds / 2


def all_busy(utilisation: Value, servers: Value) -> Value:
    """The chance that an arrival must wait: Erlang's C formula, to about 3%.

    With N a Poisson count whose mean is the offered load, it is

        P(N = servers) / (P(N = servers) + (1 - utilisation) * P(N < servers))

    The first chance is by Stirling's series. The second is by Wilson and Hilferty's cube root, with a
    logistic curve for the normal distribution.
    """
    share = clipped(utilisation, TINY, 1)
    at_limit = exp(servers * (1 - share + log(share)) - 1 / (12 * servers)) / sqrt(2 * math.pi * servers)
    deviations = 3 * sqrt(servers) * (1 - 1 / (9 * servers) - power(share, 1 / 3))
    return at_limit / (at_limit + (1 - share) / (1 + exp(-1.7 * deviations)))


def closed_loop_randomness(scatter: Value, service: Value) -> Value:
    """From 0 for clients that keep out of each other's way, to 1 for those that come as Poisson arrivals do.

    Clients that have queued once are a `service` apart, and stay so unless their answers' lengths `scatter`.
    """
    return scatter / (scatter + 2 * service)


def open_wait(utilisation: Value, service: Value, servers: Value, spread: Value) -> Value:
    """The mean wait of Poisson arrivals. With one server it is the Pollaczek-Khinchine formula."""
    spare = 1 - smaller(utilisation, NEARLY_FULL)
    return all_busy(utilisation, servers) * service * (1 + spread * spread / 3) / (2 * servers * spare)


def cache_wait(occupancy: Value, load: Value, stay: Value, capacity: Value, spread: Value) -> Wait:
    """The wait of Poisson arrivals for one of a cache's `capacity` slots, which each holds for `stay`.

    `occupancy` is the mean share of the slots in use. A full batch is slower than the mean one, so the queue
    drains at the rate that `load`, the utilisation with a full batch, leaves spare.
    """
    spare = 1 - smaller(larger(load, occupancy), NEARLY_FULL)
    mean = open_wait(occupancy, stay, capacity, spread) * larger(1 - occupancy, TINY) / spare
    # Cosmetatos's correction for many servers whose service times are nearly equal, as in M/D/c.
    idle_for_each_busy = larger(1 - occupancy, 0) / larger(occupancy, TINY)
    mean *= 1 + idle_for_each_busy * (1 - 1 / capacity) * (sqrt(4 + 5 * capacity) - 2) / 16
    return Wait(all_busy(occupancy, capacity), mean)


def closed_wait(others: Value, service: Value, cycle: Value, randomness: Value) -> Value:
    """The mean wait at one server, in a loop that takes `cycle` without it and has `others` clients besides.

    They keep it busy for the share u = others * service / (cycle + wait). Then

        wait = randomness * service * u / (2 * (1 - u))

    as for Poisson arrivals, which is a quadratic. Past saturation it tends to the work that does not fit.
    """
    slack = cycle - others * service
    return (sqrt(slack * slack + 2 * randomness * others * service * service) - slack) / 2


class _Trial(NamedTuple):
    x: Value
    result: Value


def fixed_point(function: Callable[[Value], Value], low: Value, high: Value, at_high: Value = None) -> Value:
    """Where a positive function meets its argument, by regula falsi. Without such a point, the nearer end.

    A step's time is linear in its batch where it reads caches, and nearer a power where it reads experts. So
    the interpolation is linear and logarithmic by turns. `at_high` is the function's value there, if known.
    """
    below, above = _Trial(low, function(low)), _Trial(high, function(high) if at_high is None else at_high)
    for crossing in (_logarithmic_crossing, _linear_crossing, _logarithmic_crossing):
        x = crossing(below, above)
        trial = _Trial(x, function(x))
        is_below = at_least(trial.result, x)
        below, above = _either(is_below, trial, below), _either(is_below, above, trial)
    return _linear_crossing(below, above)


def _linear_crossing(below: _Trial, above: _Trial) -> Value:
    excess, lack = larger(below.result - below.x, 0), larger(above.x - above.result, 0)
    return below.x + (above.x - below.x) * excess / (excess + lack + TINY)


def _logarithmic_crossing(below: _Trial, above: _Trial) -> Value:
    return exp(_linear_crossing(*(_Trial(*map(log, trial)) for trial in (below, above))))


def _either(flag: Value, if_set: _Trial, otherwise: _Trial) -> _Trial:
    return _Trial(*(where(flag, *pair) for pair in zip(if_set, otherwise, strict=True)))


class Jitter(NamedTuple):
    """A part of a latency that is uniform within `reach` of its mean.

    Each kind of part has an `excess`: how far above its mean lies the value that the share `tail` exceed.
    """

    reach: Value

    def excess(self, tail: float) -> Value:
        return self.reach * (1 - 2 * tail)


class Stalls(NamedTuple):
    """A part of a latency that is a Poisson count, with the mean `count`, of delays of so many `seconds`."""

    count: Value
    seconds: Value

    def excess(self, tail: float) -> Value:
        """By the Cornish-Fisher expansion, which fades out where too few requests meet any delay."""
        z = NormalDist().inv_cdf(1 - tail)
        reached = clipped(self.count / tail - 1 / 2, 0, 1)
        above = z * sqrt(self.count) + (z * z - 1) / 6
        return self.seconds * blend(reached, above, -1 * self.count)


class Wait(NamedTuple):
    """A wait in a queue, which a request meets with some `chance`. `mean` is over all requests.

    It first waits out the `service` in progress, for a uniform time. The rest of the wait is exponential.
    """

    chance: Value
    mean: Value
    service: Value = 0

    def excess(self, tail: float) -> Value:
        chance = clipped(self.chance, TINY, 1)
        if_waiting = self.mean / chance
        residual = smaller(self.service / 2, if_waiting)
        longer = smaller(tail / chance, 1)  # The share of the waiting requests that are in the tail.
        return 2 * residual * (1 - longer) - (if_waiting - residual) * log(longer) - self.mean


def tails(*parts: Jitter | Stalls | Wait) -> dict[int, Value]:
    """How far each percentile of a sum of independent parts lies above its mean.

    The parts' excesses add in quadrature, as those of normal variables do. A part that is too rare to reach
    a percentile raises only the mean, so its excess is negative.
    """
    excesses = {}
    for percent in PERCENTILES:
        each = [part.excess(1 - percent / 100) for part in parts]
        above = [larger(excess, 0) for excess in each]
        below = sum(smaller(excess, 0) for excess in each)
        excesses[percent] = sqrt(sum(excess * excess for excess in above)) + below
    return excesses
