"""The results of queueing theory that the batching policies share, in a fixed count of operations."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import (
    Value,
    at_least,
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


def open_wait(utilisation: Value, service: Value, servers: Value, spread: Value) -> Value:
    """The mean wait of Poisson arrivals. With one server it is the Pollaczek-Khinchine formula."""
    spare = 1 - smaller(utilisation, NEARLY_FULL)
    return all_busy(utilisation, servers) * service * (1 + spread * spread / 3) / (2 * servers * spare)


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


def tails(even: Value = 0, delays: Value = 0, delay: Value = 0) -> dict[int, Value]:
    """How far each percentile lies above the mean, for a sum of two independent parts.

    One is uniform within `even` of its mean. The other is a Poisson count, with the mean `delays`, of equal
    delays. Its quantile is by the Cornish-Fisher expansion, and fades where fewer than the tail meet any.
    """
    excesses = {}
    for percent in PERCENTILES:
        share = percent / 100
        z = NormalDist().inv_cdf(share)
        reached = smaller(delays / (1 - share), 1)
        counted = reached * delay * (z * sqrt(delays) + (z * z - 1) / 6)
        uniform = even * (2 * share - 1)
        excesses[percent] = sqrt(counted * counted + uniform * uniform)
    return excesses
