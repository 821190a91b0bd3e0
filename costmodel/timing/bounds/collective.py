"""The lower bound of one collective.

bound = launch + load and store in `home` + max(slowest cut, latency of the farthest pair, reduction time)
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from costmodel.inputs.display import UnitsOf
from costmodel.inputs.expressions import Expr, Scope, balanced, evaluate_number, name, number
from costmodel.inputs.units import BANDWIDTH, SIZE, format_time
from costmodel.programs.collective import Call
from costmodel.timing.bounds.cuts import Cut
from costmodel.timing.bounds.limits import FASTEST, limits_of
from costmodel.timing.bounds.links import BestParameters
from schedules.arrays import Floats
from schedules.collectives import COLLECTIVES, ROUTED, Request
from schedules.steps.schedule import LAUNCH

_USUAL_BANDWIDTH = 1e11  # A bandwidth that varies is searched for many powers of ten either side of this.


class Bound(NamedTuple):
    """A lower bound in seconds, and a description of what sets it."""

    time_s: float
    why: str


class Limit(NamedTuple):
    """One lower bound as a formula. `words` describes it, with {size} and {rate} as placeholders."""

    time: Expr
    words: str
    size: Expr = number(0)
    rate: Expr = number(0)

    @classmethod
    def of_bytes(cls, size: Expr, rate: Expr, action: str) -> Limit:
        return cls(size / rate, f"{{size}} must {action} at {{rate}}", size, rate)

    def at(self, scope: Scope, units_of: UnitsOf) -> Bound:
        time, size, rate = (evaluate_number(expr, scope) for expr in (self.time, self.size, self.rate))
        words = self.words.replace("{size}", units_of(self.size, SIZE).text(round(size)))
        return Bound(time, words.replace("{rate}", units_of(self.rate, BANDWIDTH).text(rate)))


class CollectiveBound:
    def __init__(
        self, work: Call, size: Expr, home: str | None, best: BestParameters, definitions: Mapping[str, Expr]
    ) -> None:
        self.work, self.size, self.home, self.best = work, size, home, best
        self.definitions, self._limits = definitions, limits_of(work)
        self.launch = best.time(LAUNCH)

    @cached_property
    def accesses(self) -> list[Expr]:
        """The load of an input and the store of a result."""
        home, request = self.home, max(self.work.requests, key=lambda request: request.group.size)
        if home is None or request.traffic is not None:
            return []
        if request.collective in ROUTED:
            least = np.min([np.min(each.held or 0, axis=1) for each in self.work.requests], axis=0)
            sizes = [self.size * float(share) for share in least]
        else:
            held = [holding for holding in COLLECTIVES[request.collective][:2] if holding != "nothing"]
            sizes = [self.size / (request.group.size if holding == "block" else 1) for holding in held]
        return [name(f"{home}.latency") + size / name(f"{home}.bandwidth") for size in sizes]

    def limits(self, given: Collection[str], search: bool) -> Iterator[Limit]:
        limits, links, best = self._limits, self._limits.links, self.best
        rates = [best.rate(kind) for kind in links.kinds]
        yield Limit(number(0), "no message is needed")
        cuts = limits.cuts(self._directions(rates, given)) if search and rates else limits.plain_cuts
        for cut in cuts:
            yield cut_limit(cut, self.size, rates)
        for hops, ranks in limits.distances:
            waits = (int(count) * best.latency(level) for level, count in enumerate(hops) if count)
            time = reduce(add, waits, best.time("step_latency"))
            yield Limit(time, "the latency between ranks {} and {}".format(*ranks))
        if COLLECTIVES[self.work.requests[0].collective].reduces and links.levels and not links.reduces:
            # At best all the ranks share the additions.
            sums = sum(_additions(r) * len(rows) for r, rows in self.work.groups.items()) / len(links.ranks)
            yield Limit.of_bytes(sums * self.size, name("reduce_bandwidth"), "be added by the average rank")

    def expr(self, given: Collection[str], search: bool) -> Expr:
        middle = balanced("max", [limit.time for limit in self.limits(given, search)])
        return reduce(add, self.accesses, self.launch) + middle

    def at(self, scope: Scope, units_of: UnitsOf) -> Bound:
        bounds = (limit.at(scope, units_of) for limit in self.limits((), True))
        time, why = max(bounds, key=lambda bound: bound.time_s)
        if in_memory := sum(evaluate_number(access, scope) for access in self.accesses):
            why += f", and {self.home} takes {format_time(in_memory)} to load and store"
        return Bound(evaluate_number(self.launch, scope) + in_memory + time, why)

    def for_any_rank(self) -> Expr:
        """A bound on the time from the first rank's start to the first finish: it must receive a result."""
        (request, *others), links = self.work.requests, self._limits.links
        n, collective = request.group.size, request.collective
        shares = {"all_reduce": 1, "reduce_scatter": 1 / n, "all_gather": 1 - 1 / n, "all_to_all": 1 - 1 / n}
        if others or n == 1 or request.traffic is not None or collective not in shares:
            return self.launch
        widest = Cut(shares[collective], self._limits.widest_rank, "enter a rank")
        receiving = cut_limit(widest, self.size, [self.best.rate(kind) for kind in links.kinds])
        return reduce(add, self.accesses, self.launch) + receiving.time

    def _directions(self, rates: list[Expr], given: Collection[str]) -> Floats:
        """Basis vectors of link bandwidths: one for each swept kind of link, and one for the fixed kinds."""
        definitions, scope = self.definitions, Scope(self.definitions)
        is_swept = dict.fromkeys(given, True)

        def varies(expr: Expr) -> bool:
            for key in expr.names:
                if key not in is_swept:
                    is_swept[key] = varies(definitions[key])
            return any(is_swept[key] for key in expr.names)

        rows = np.zeros((len(rates) + 1, len(rates)))
        for k, (kind, rate) in enumerate(zip(self._limits.links.kinds, rates, strict=True)):
            if not set(rate.names) <= definitions.keys():  # A graph may set bandwidths per link only.
                continue
            if varies(rate):
                rows[k, k] = _USUAL_BANDWIDTH if kind.bandwidth.names else 1
            else:
                rows[-1, k] = min(evaluate_number(rate, scope), FASTEST)
        return rows[rows.any(axis=1)]


def _additions(request: Request) -> float:
    """In multiples of the size. A sum of n terms takes n - 1, and a token has one on each of its ranks."""
    n = request.group.size
    return n * max(float(request.reach.of_rank.sum()) - 1, 0) if request.collective in ROUTED else n - 1


def cut_limit(cut: Cut, size: Expr, rates: list[Expr]) -> Limit:
    """The time to move the cut's bytes. `rates` has the bandwidth of each kind of link."""
    if not cut.widths.any():
        return Limit(number(math.inf), f"failed links leave nothing a way to {cut.where.rstrip(',')}")
    parts = [float(width) * rate for width, rate in zip(cut.widths, rates, strict=True) if width]
    return Limit.of_bytes(cut.need * size, balanced("+", parts), cut.where)
