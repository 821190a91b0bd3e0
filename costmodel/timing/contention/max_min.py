"""Max-min fair rates for flows that share resources. It knows nothing of time.

A byte of flow f takes use[f, r] seconds of resource r. The rates x[f], in bytes a second, are those for which

    sum over f of use[f, r] * x[f] <= 1     on every resource r,
    x[f] <= limit[f]                        for every flow f,

and no flow can go faster without slowing one that is no faster. So each flow is either at its limit or has a
*bottleneck*: a full resource on which no other flow is faster.

*Progressive filling* finds them. All rates rise together. When a resource fills, its flows are fixed at that
level, and the rest rise on (Bertsekas and Gallager, Data Networks, 6.5.2).

Flows come and go, and most rates then stay as they were. So `update_rates` fills again only the flows that a
change can reach: from a resource to the flows whose bottleneck it is, and from those to their other
resources.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.timing.jit import inlined, wide
from schedules.arrays import Ragged

# Values this close count as equal, or rounding would break the ties of a symmetric schedule.
TOGETHER = 1 + 1e-11
_CLEARLY = 1 + 1e-10
_UNFIXED = _GONE = -1
# Indices into `Sharing.tally`. The stamp tells this update's marks from those of earlier ones.
_N_RESOURCES, _N_FLOWS, _STAMP, _NO_RESOURCE, WORK = range(5)

Array = np.ndarray


class Sharing(NamedTuple):
    """The solver's state. A hop is one flow's use of one resource. The caller fills `use` and `limit`."""

    # For each flow:
    first_hop: Array
    limit: Array  # Its rate when it is alone.
    rate: Array
    new_rate: Array
    bottleneck: Array
    flow_stamp: Array
    # For each hop:
    flow: Array
    resource: Array
    use: Array
    # For each resource: its hops that are active, which start at `first_user` in `users`.
    first_user: Array
    n_users: Array
    users: Array
    total_use: Array
    utilization: Array  # The share of its time that its flows take.
    n_bottlenecked: Array
    resource_stamp: Array
    # For each resource, during filling: the time that it has left, and the level at which it will be full.
    spare: Array
    n_unfixed: Array
    unfixed_use: Array
    full_at: Array
    # What the next update must look at, and the rate of the slowest flow that has come or gone.
    changed_flows: Array
    changed_resources: Array
    slowest_change: Array
    tally: Array


def new_sharing(crossed: Ragged) -> Sharing:
    """For flows that each cross some resources. Call `clear` before use."""
    n_hops_on = np.bincount(crossed.values)
    # One more resource than there are stands for "none", as the bottleneck of a flow that is at its limit.
    flows, hops, resources = len(crossed.lengths) + 1, len(crossed.values), len(n_hops_on) + 1

    def whole(length: int) -> Array:
        return np.zeros(length, np.int32)

    return Sharing(
        first_hop=crossed.starts.astype(np.int32),
        limit=np.zeros(flows),
        rate=np.zeros(flows),
        new_rate=np.zeros(flows),
        bottleneck=whole(flows),
        flow_stamp=whole(flows),
        flow=crossed.owners.astype(np.int32),
        resource=crossed.values.astype(np.int32, copy=False),
        use=np.zeros(hops),
        first_user=(np.cumsum(n_hops_on) - n_hops_on).astype(np.int32),
        n_users=whole(resources),
        users=whole(hops),
        total_use=np.zeros(resources),
        utilization=np.zeros(resources),
        n_bottlenecked=whole(resources),
        resource_stamp=whole(resources),
        spare=np.zeros(resources),
        n_unfixed=whole(resources),
        unfixed_use=np.zeros(resources),
        full_at=np.zeros(resources),
        changed_flows=whole(flows),
        changed_resources=whole(resources),
        slowest_change=np.zeros(1),
        tally=np.array([0, 0, 1, resources - 1, 0]),
    )


@inlined
def clear(s: Sharing, n_flows: int) -> None:
    """No flow is active."""
    for flow in range(n_flows):
        s.new_rate[flow], s.flow_stamp[flow], s.bottleneck[flow] = 0.0, 0, s.tally[_NO_RESOURCE]
    for r in range(s.tally[_NO_RESOURCE] + 1):
        s.n_users[r] = s.resource_stamp[r] = s.n_bottlenecked[r] = 0
        s.total_use[r] = s.utilization[r] = 0.0
    s.tally[_N_RESOURCES], s.tally[_N_FLOWS], s.tally[_STAMP], s.tally[WORK] = 0, 0, 1, 0
    s.slowest_change[0] = np.inf


@inlined
def needs_update(s: Sharing) -> bool:
    return bool(s.tally[_N_RESOURCES] > 0)


@inlined
def add_flow(s: Sharing, flow: int) -> None:
    """Until the next update it has an equal share of its resources, which is the least that it can get."""
    rate, is_shared = s.limit[flow], False
    for hop in range(s.first_hop[flow], s.first_hop[flow + 1]):
        r = wide(s.resource[hop])
        if s.use[hop] > 0:
            s.users[s.first_user[r] + s.n_users[r]] = hop
            s.n_users[r] += 1
            s.total_use[r] += s.use[hop]
            rate = min(rate, 1 / s.total_use[r])
            if s.n_users[r] > 1:
                is_shared = True
                _mark_resource(s, r)
    s.rate[flow] = rate
    s.n_bottlenecked[s.bottleneck[flow]] += 1
    for hop in range(s.first_hop[flow], s.first_hop[flow + 1]):
        s.utilization[s.resource[hop]] += s.use[hop] * rate
    if is_shared:
        _mark_flow(s, flow)
        s.slowest_change[0] = min(s.slowest_change[0], rate)


@inlined
def remove_flow(s: Sharing, flow: int) -> None:
    s.n_bottlenecked[s.bottleneck[flow]] -= 1
    s.flow_stamp[flow] = _GONE
    for hop in range(s.first_hop[flow], s.first_hop[flow + 1]):
        r = wide(s.resource[hop])
        if s.use[hop] > 0:
            user = s.first_user[r]
            while s.users[user] != hop:
                user += 1
            s.n_users[r] -= 1
            s.users[user] = s.users[s.first_user[r] + s.n_users[r]]
            if s.n_users[r]:
                s.total_use[r] -= s.use[hop]
                s.utilization[r] -= s.use[hop] * s.rate[flow]
            else:  # So that rounding errors do not pile up.
                s.total_use[r] = s.utilization[r] = 0.0
            if s.n_bottlenecked[r]:
                _mark_resource(s, r)
                s.slowest_change[0] = min(s.slowest_change[0], s.rate[flow])


@inlined
def update_rates(s: Sharing) -> int:
    """Find the `new_rate` of the first few `changed_flows`, and return their count.

    The caller then gives each to `accept_rate`, before anything else changes.
    """
    n_active = 0
    for k in range(s.tally[_N_FLOWS]):
        if s.flow_stamp[s.changed_flows[k]] != _GONE:
            s.changed_flows[n_active] = s.changed_flows[k]
            n_active += 1
    s.tally[_N_FLOWS], n_filled = n_active, wide(-1)
    while s.tally[_N_FLOWS] > n_filled:  # Filling may show that a further flow must slow down.
        _spread_changes(s)
        n_filled = s.tally[_N_FLOWS]
        _fill(s)
    s.tally[_N_RESOURCES], s.tally[_N_FLOWS], s.slowest_change[0] = 0, 0, np.inf
    s.tally[_STAMP] += 1
    return n_filled


@inlined
def accept_rate(s: Sharing, flow: int) -> None:
    for hop in range(s.first_hop[flow], s.first_hop[flow + 1]):
        s.utilization[s.resource[hop]] += s.use[hop] * (s.new_rate[flow] - s.rate[flow])
    s.rate[flow] = s.new_rate[flow]


@inlined
def _mark_resource(s: Sharing, r: int) -> None:
    if s.resource_stamp[r] != s.tally[_STAMP]:
        s.resource_stamp[r], s.changed_resources[s.tally[_N_RESOURCES]] = s.tally[_STAMP], r
        s.tally[_N_RESOURCES] += 1


@inlined
def _mark_flow(s: Sharing, flow: int) -> None:
    s.flow_stamp[flow], s.changed_flows[s.tally[_N_FLOWS]] = s.tally[_STAMP], flow
    s.tally[_N_FLOWS] += 1


@inlined
def _spread_changes(s: Sharing) -> None:
    """Mark all that the changes can reach, and give the marked flows' time back to the marked resources.

    A flow that is slower than any that came or went keeps its rate: filling is the same up to its level.
    """
    stamp, slowest = s.tally[_STAMP], s.slowest_change[0] / _CLEARLY
    n_flows_seen = n_resources_seen = work = 0
    while n_flows_seen < s.tally[_N_FLOWS] or n_resources_seen < s.tally[_N_RESOURCES]:
        if n_resources_seen == s.tally[_N_RESOURCES]:
            flow = wide(s.changed_flows[n_flows_seen])
            n_flows_seen += 1
            for hop in range(s.first_hop[flow], s.first_hop[flow + 1]):
                if s.n_users[s.resource[hop]] > 1:
                    _mark_resource(s, wide(s.resource[hop]))
            continue
        r = wide(s.changed_resources[n_resources_seen])
        n_resources_seen += 1
        s.spare[r], s.unfixed_use[r], s.n_unfixed[r] = 1 - s.utilization[r], 0.0, 0
        is_overfull = s.utilization[r] > TOGETHER
        if is_overfull or s.n_bottlenecked[r]:
            equal_share = 1 / s.total_use[r] if is_overfull else np.inf
            work += s.n_users[r]
            for user in range(s.first_user[r], s.first_user[r] + s.n_users[r]):
                flow = wide(s.flow[s.users[user]])
                may_change = s.flow_stamp[flow] != stamp and s.rate[flow] >= slowest
                if may_change and (s.bottleneck[flow] == r or s.rate[flow] > equal_share):
                    _mark_flow(s, flow)

    for k in range(n_flows_seen):
        flow = wide(s.changed_flows[k])
        s.new_rate[flow] = _UNFIXED
        work += 3 * (s.first_hop[flow + 1] - s.first_hop[flow])
        for hop in range(s.first_hop[flow], s.first_hop[flow + 1]):
            r = wide(s.resource[hop])
            if s.resource_stamp[r] == stamp and s.use[hop] > 0:
                s.spare[r] += s.use[hop] * s.rate[flow]
                s.unfixed_use[r] += s.use[hop]
                s.n_unfixed[r] += 1
    for k in range(n_resources_seen):
        r = wide(s.changed_resources[k])
        s.full_at[r] = s.spare[r] / s.unfixed_use[r]
    s.tally[WORK] += work + 2 * n_resources_seen


@inlined
def _fill(s: Sharing) -> None:
    """Progressive filling of the marked flows. The lists keep what is still open at their fronts."""
    stamp, n_open_resources, n_open_flows = s.tally[_STAMP], s.tally[_N_RESOURCES], s.tally[_N_FLOWS]
    resources, flows, lowest_limit, work = s.changed_resources, s.changed_flows, 0.0, 0
    while True:
        level, kept = np.inf, 0  # The level at which the next resource fills.
        for k in range(n_open_resources):
            r = resources[k]
            if s.n_unfixed[r]:
                level = min(level, s.full_at[r])
                resources[k], resources[kept] = resources[kept], r
                kept += 1
        n_open_resources = kept
        work += kept

        if lowest_limit < level:
            # Fixing a flow lowers no resource's level, so all whose limit is below this one stop there.
            kept, lowest_limit, has_fixed_any = 0, np.inf, False
            for k in range(n_open_flows):
                flow = wide(flows[k])
                if s.new_rate[flow] == _UNFIXED and s.limit[flow] < level:
                    has_fixed_any = True
                    _fix(s, flow, s.limit[flow], s.tally[_NO_RESOURCE])
                elif s.new_rate[flow] == _UNFIXED:
                    lowest_limit = min(lowest_limit, s.limit[flow])
                    flows[k], flows[kept] = flows[kept], flow
                    kept += 1
            work += n_open_flows
            n_open_flows = kept
            if has_fixed_any:
                continue
        if not n_open_resources:
            s.tally[WORK] += work
            return

        for k in range(n_open_resources):
            full = wide(resources[k])
            if s.n_unfixed[full] and s.full_at[full] <= level * TOGETHER:
                work += s.n_users[full]
                for user in range(s.first_user[full], s.first_user[full] + s.n_users[full]):
                    flow = wide(s.flow[s.users[user]])
                    if s.new_rate[flow] == _UNFIXED:
                        _fix(s, flow, max(level, 0.0), full)
                    elif s.flow_stamp[flow] != stamp and s.rate[flow] > level * _CLEARLY:
                        _mark_flow(s, flow)  # It was left out, but is faster than this bottleneck allows.


@inlined
def _fix(s: Sharing, flow: int, rate: float, bottleneck: int) -> None:
    s.n_bottlenecked[s.bottleneck[flow]] -= 1
    s.n_bottlenecked[bottleneck] += 1
    s.new_rate[flow], s.bottleneck[flow] = rate, bottleneck
    stamp = s.tally[_STAMP]
    for hop in range(s.first_hop[flow], s.first_hop[flow + 1]):
        r = s.resource[hop]
        if s.resource_stamp[r] == stamp and s.use[hop] > 0:
            s.spare[r] -= s.use[hop] * rate
            s.unfixed_use[r] -= s.use[hop]
            s.n_unfixed[r] -= 1
            s.full_at[r] = max(s.spare[r] / s.unfixed_use[r], rate)
