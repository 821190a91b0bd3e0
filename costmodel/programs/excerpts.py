"""Pricing a large collective that has no symmetry by a few excerpts of its schedule, each of which is small.

- **Axis by axis.** `hierarchical` on a mesh works along one axis at a time, and alike in every line. A rank's
  time is then a sum of one term for each of its coordinates, and so the longest is the sum of the longest
  along each axis. That is exact, and each axis is one line's work.
- **Round irregular links.** A direct exchange through switches loads each link on its own. So it takes as
  long as the same on a healthy machine, or as the messages of the members whose links differ, whichever is
  longer. Only the other members' traffic on the uplinks that a detour takes is left out.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from costmodel.machines import Machine
from costmodel.programs.collective import Call
from schedules.algorithm import Algorithm
from schedules.network.direct import Torus
from schedules.network.switched import Switched
from schedules.steps.placing import Frame

# Below these, the whole schedule compiles in about a second.
_RANKS_BY_AXIS, _MESSAGES_ROUND_LINKS = 4096, 300_000
_LEAST_ERROR = 0.01


class Excerpt(NamedTuple):
    """Some of the steps of a collective."""

    algorithm: Algorithm
    call: Call
    frame: Frame


class Split(NamedTuple):
    """The collective takes the sum of its excerpts' times if they run `in_turn`, and else the longest.

    The last of those that do not run in turn has all the collective's bytes. `error` is relative.
    """

    excerpts: list[Excerpt]
    in_turn: bool
    error: float = 0.0


def split_of(algorithm: Algorithm, call: Call, frame: Frame) -> Split | None:
    """None for a collective that is best compiled whole."""
    if len(call.groups) > 1 or frame.late or call.machine.network.has_dead_members:
        return None
    (request,) = call.groups
    if algorithm.splits_by_axis and algorithm.splits_by_axis(request):
        return _by_axis(algorithm, call, frame)
    if algorithm.splits_by_rank and algorithm.splits_by_rank(request):
        return _round_irregular_links(algorithm, call, frame)
    return None


def _by_axis(algorithm: Algorithm, call: Call, frame: Frame) -> Split | None:
    machine, ((request, members),) = call.machine, call.groups.items()
    group = request.group
    is_plain_mesh = group.grid == (group.axes, ()) and not all(axis.wraps for axis in group.axes)
    if (
        group.size <= _RANKS_BY_AXIS
        or len(group.axes) < 2
        or len(members) > 1
        or not is_plain_mesh
        or group.filled
    ):
        return None
    if not _lines_are_independent(machine):
        return None
    calls = [replace(call, groups={replace(request, only_axis=axis): members}) for axis in group.axes]
    frames = [frame, *[Frame(launches=False)] * (len(calls) - 1)]
    return Split([Excerpt(algorithm, *pair) for pair in zip(calls, frames, strict=True)], in_turn=True)


def _lines_are_independent(machine: Machine) -> bool:
    """Whether each has links of its own, all alike, and no message can wait for one of an earlier phase."""
    has_own_links = all(
        isinstance(fabric.topology, Torus)
        and not fabric.topology.named_links
        and fabric.planes == fabric.inner
        for fabric in machine.network.fabrics
    )
    return (
        has_own_links and not machine.slots and not any(memory.shared for memory in machine.memories.values())
    )


def _round_irregular_links(algorithm: Algorithm, call: Call, frame: Frame) -> Split | None:
    machine, ((request, members),) = call.machine, call.groups.items()
    *inner, outermost = machine.levels
    topology = outermost.topology
    if len(members) > 1 or call.messages(algorithm) <= _MESSAGES_ROUND_LINKS:
        return None
    if not outermost.links or not isinstance(topology, Switched) or any(level.links for level in inner):
        return None
    if topology.n_tiers and any(link.latency is not None for link in outermost.links):
        return None  # Its latency would add to the wait for the uplinks, which neither excerpt has.
    irregular = [max(link.ends) for link in outermost.links]
    ranks = np.flatnonzero(np.isin(machine.network.position(members[0], len(inner)), irregular))
    if 4 * len(ranks) > request.group.size:
        return None

    regular = outermost._replace(topology=replace(topology, named_links=()), links=())
    calls = (
        [replace(call, groups={replace(request, only_ranks=tuple(ranks.tolist())): members})]
        if len(ranks)
        else []
    )
    calls.append(replace(call, machine=replace(machine, levels=(*inner, regular))))
    # A failed link's traffic goes to the other rails, where it adds this share to what one leaf sends. That
    # traffic holds up the detours in turn, so the error is up to twice the share.
    n_failed = sum(link.failed for link in outermost.links) if topology.n_tiers else 0
    detoured = n_failed / (topology.axes[0] * max(1, outermost.rails - 1))
    error = max(_LEAST_ERROR, 2 * detoured)
    return Split([Excerpt(algorithm, each, frame) for each in calls], in_turn=False, error=error)
