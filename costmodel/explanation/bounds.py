"""A time that no algorithm can beat for one collective on one machine.

It is the launch plus the larger of two times. One is that of the bytes that must enter or leave a rank, or a
member of an outer level, at the total bandwidth of its links. The other is the latency to the farthest rank
that must be reached. Memories and reductions count as free, and the best protocol is assumed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from costmodel.explanation.figures import PointValues
from costmodel.inputs.expressions import name
from costmodel.inputs.units import format_bandwidth, format_size
from costmodel.jobs.collective import Call, read_call
from costmodel.jobs.design import Design
from costmodel.jobs.job import Job
from costmodel.machines.machine import Level
from costmodel.model.compiler.features import Term
from schedules.arrays import Floats, Ints
from schedules.collectives import COLLECTIVES, Request
from schedules.network import SWITCH
from schedules.network.direct import Full
from schedules.steps.schedule import SIZE

_ROUTE_WORK = 2**22  # In a large group, only a sample of routes is searched for the longest.


class Bound(NamedTuple):
    """Seconds, and what takes them."""

    time_s: float
    why: str


def collective_bound(design: Design, job: Job) -> Bound:
    assert design.collective is not None
    call = read_call(
        design.machine, design.collective, design.groups, design.labels["dtype"], design.settings
    )
    bounds = []
    for transports in dict.fromkeys(other.transports for other in (job, *design.jobs)):
        figures = PointValues(replace(job, transports=transports))
        time, why = max(Bound(0.0, "no message is needed"), *_cuts(call, figures), _farthest(call, figures))
        bounds.append(Bound(figures.launch + time, why))
    return min(bounds)


def _cuts(call: Call, figures: PointValues) -> Iterator[Bound]:
    machine, network, size = call.machine, call.machine.network, figures.value(name(SIZE))
    everyone = np.concatenate([groups.ravel() for groups in call.groups.values()])
    # Only a level along which some group lies can carry its messages, unless they must go round a failure.
    ports = {
        k: _port_bandwidths(level, figures)
        for k, level in enumerate(machine.levels)
        if network.has_failures
        or any(np.ptp(network.position(groups, k), axis=1).any() for groups in call.groups.values())
    }
    for k in ports:
        stride = network.strides[k]
        needs = np.zeros((3, network.n_ranks // stride))
        for request, groups in call.groups.items():
            _add_needs(needs, request, groups // stride)
        members = np.flatnonzero(needs.any(axis=0))
        if not len(members):
            continue
        bandwidth, first, positions = (
            np.zeros(len(members)),
            members * stride,
            stride if network.has_failures else len(np.unique(everyone % stride)),
        )
        for outer in (outer for outer in ports if outer >= k):
            inner, rails = network.strides[outer], network.fabrics[outer].planes
            spanned = (first % inner + stride - 1) * rails // inner - first % inner * rails // inner + 1
            used = spanned.clip(max=positions) * network.rails[outer] / rails
            bandwidth += used * ports[outer][network.position(first, outer)]

        entering, leaving, mean = size * needs[:, members]
        member = "rank" if stride == 1 else machine.levels[k].name
        for verb, needed in (("enter", entering), ("leave", leaving)):
            at = int(np.argmax(needed / bandwidth))
            yield _cut(needed[at], f"{verb} {member} {members[at]}", bandwidth[at])
        if mean.any() and not any(machine.levels[level].in_network for level in ports):
            yield _cut(mean.mean(), f"enter the average {member}", bandwidth.mean())


def _cut(needed: float, where: str, bandwidth: float) -> Bound:
    return Bound(
        float(needed / bandwidth),
        f"{format_size(round(needed))} must {where} at {format_bandwidth(bandwidth)}",
    )


def _add_needs(needs: Floats, request: Request, homes: Ints) -> None:
    """Add, in sizes, what must enter and leave each member of a level, and what must enter one on average.

    `homes` has a row for each group, with the member that each of its ranks is in.
    """
    n_members, (n_groups, n) = needs.shape[1], homes.shape
    if request.traffic is not None or request.collective == "send_recv":
        src, dst, share = _pairs(request)
        crossing = share * (homes[:, src] != homes[:, dst])
        for row, end in enumerate((dst, src)):
            needs[row] += np.bincount(homes[:, end].ravel(), crossing.ravel(), n_members)
        return
    cells, inside = np.unique(np.arange(n_groups)[:, None] * n_members + homes, return_counts=True)
    group, member = np.divmod(cells, n_members)
    own, others = inside / n, 1 - inside / n
    is_root = homes[group, _anchor(request)] == member
    entering, leaving = {
        "all_reduce": (1, 1),
        "reduce_scatter": (own, others),
        "all_gather": (others, own),
        "all_to_all": (inside * others, inside * others),
        "broadcast": (~is_root, is_root),
        "reduce": (is_root, ~is_root),
        "gather": (is_root * others, ~is_root * own),
        "scatter": (~is_root * own, is_root * others),
        "barrier": (0, 0),
    }[request.collective]
    # Unless a switch reduces, an element takes p - 1 crossings to be summed over p members, and p - 1 back.
    mean = (2 - 2 / np.bincount(group)[group]) * (request.collective == "all_reduce")
    for row, need in enumerate((entering, leaving, mean)):
        needs[row] += np.bincount(member, (inside < n) * np.asarray(need, float), n_members)


def _anchor(request: Request) -> int:
    return int(request.root) if COLLECTIVES[request.collective].rooted else 0


def _pairs(request: Request) -> tuple[Ints, Ints, Floats]:
    """Ranks of the group between which something must pass, and (for `traffic` or `send_recv`) how much."""
    ranks = np.arange(request.group.size)
    if request.traffic is not None:
        traffic = np.array(request.traffic)
        src, dst = np.nonzero(traffic)
        return src, dst, traffic[src, dst]
    others = (
        np.roll(ranks, -1) if request.collective == "send_recv" else np.full_like(ranks, _anchor(request))
    )
    return ranks, others, np.ones(len(ranks))


def _port_bandwidths(level: Level, figures: PointValues) -> Floats:
    """For each member: the total bandwidth, one way, of its links on one rail."""
    topology = level.topology
    if isinstance(topology, Full):
        usual = np.full(level.size, level.size - 1)  # Its links that have the level's bandwidth.
    else:
        usual = np.bincount(topology.ends(topology.links())[0], minlength=level.size)[: level.size]
    total = np.zeros(level.size)
    for link in level.links:  # A link of one rail is counted on top, which is never too little.
        if link.bandwidth is not None:
            ends = [end for end in link.ends if end != SWITCH]
            usual[ends] -= link.rail is None
            total[ends] += link.bandwidth / figures.term(Term(level.name, "fixed bandwidth"))
    if usual.any():
        per_byte = figures.term(Term(level.name, "bandwidth"))
        total[usual > 0] += usual[usual > 0] / per_byte if per_byte else np.inf
    return total


def _farthest(call: Call, figures: PointValues) -> Bound:
    """Routes have the fewest hops of each level, so none can be beaten by relaying."""
    network, found = call.machine.network, Bound(0.0, "")
    least = np.array([_least_latency(level, figures) for level in call.machine.levels])
    for request, groups in call.groups.items():
        src, dst, _ = _pairs(request)
        apart = np.flatnonzero(src != dst)[::-1]
        if not len(apart):
            continue
        chosen = apart[:: 1 + len(apart) * request.group.size // _ROUTE_WORK]
        src, dst = groups[0, src[chosen]], groups[0, dst[chosen]]
        latencies = np.zeros(len(src))
        for k, fabric in enumerate(network.fabrics):
            a, b = fabric.position(src), fabric.position(dst)
            hops = fabric.topology.lengths(a[a != b], b[a != b])
            spared = np.zeros(len(src), bool)  # A shared spine takes the place of the levels inside it.
            for outer in network.fabrics[k + 1 :]:
                spared |= outer.joins_rails & (outer.position(src) != outer.position(dst))
            latencies[a != b] += least[k] * hops * ~spared[a != b]
        at = int(latencies.argmax())
        time = float(latencies[at]) + figures.term(Term("step", "latency"))
        found = max(
            found, Bound(time, "the latency between ranks {} and {}".format(*sorted((src[at], dst[at]))))
        )
    return found


def _least_latency(level: Level, figures: PointValues) -> float:
    added = figures.term(Term(level.name, "protocol latency"))
    latencies = [link.latency + added for link in level.links if link.latency is not None]
    if sum(link.latency is not None and link.rail is None for link in level.links) < level.topology.n_links:
        latencies.append(figures.term(Term(level.name, "latency")))
    return min(latencies, default=0.0)
