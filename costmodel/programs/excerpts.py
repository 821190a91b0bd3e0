"""Pricing a large collective that has no symmetry by a few excerpts of its schedule, each of which is small.

- **Axis by axis.** `hierarchical` on a mesh works along one axis at a time, and alike in every line. A rank's
  time is then a sum of one term for each of its coordinates, and so the longest is the sum of the longest
  along each axis. That is exact, and each axis is one line's work. On a grid with holes, each axis takes the
  few lines that those disturb. That leaves out the messages of two axes that meet on a bypass.
- **Line by line.** `multi_port` on a square mesh loads all lines alike. One line takes the place of each axis
  in turn, and at each position it is as busy as the busiest line of the mesh is there. With messages of one
  size, a line's time is in proportion to its length, so a short one stands for a long one. That leaves out
  how the lines hold one another up, and the further hops of a bypass.
- **Round irregular links.** A direct exchange through switches loads each link on its own. So it takes as
  long as the same on a healthy machine, or as the messages of the members whose links differ, whichever is
  longer. Only the other members' traffic on the uplinks that a detour takes is left out.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from costmodel.machines import Machine
from costmodel.programs.collective import Call
from schedules.algorithm import Algorithm
from schedules.arrays import Ints
from schedules.collectives import Request, SquareMesh
from schedules.errors import InputError
from schedules.network import Axis, Group, Network, group_of
from schedules.network.direct import Torus
from schedules.network.holes import filling_of
from schedules.network.switched import Switched
from schedules.steps.placing import Frame

# Below these, the whole schedule compiles in about a second.
_RANKS_BY_AXIS, _MESSAGES_ROUND_LINKS = 4096, 300_000
_MESSAGES_BY_LINE = 300_000  # With more, the whole schedule is too large for `auto`.
_LONGEST_LINE = 16  # For a deep all-reduce it is within 1% of a line of 64, with a 17th of the steps.
_STEPS_A_MESSAGE = 4  # At most about so many: a send, a receive, and waits between the stages.
_LEAST_ERROR_ROUND_LINKS = 0.01
_ERROR_ROUND_HOLES = 0.07  # The most on 32x32 and 65x65 grids with up to four holes, at any size.
_ERROR_BY_LINE, _ERROR_OF_BYPASSES = 0.12, 0.2  # The most on a 12x12 mesh: where sums are as slow as links.


class Excerpt(NamedTuple):
    """Some of the steps of a collective.

    Its bytes count for so many `copies`, and its time for so many `repeats`. Its reductions are `sum_weight`
    times their true size, so that they take as long as those that they share a rank with.
    """

    algorithm: Algorithm
    call: Call
    frame: Frame
    copies: float = 1
    repeats: float = 1
    sum_weight: float = 1


class Split(NamedTuple):
    """The collective takes the sum of its excerpts' times if they run `in_turn`, and else the longest.

    The last of those that do not run in turn has all the collective's bytes. `error` is relative.
    """

    excerpts: list[Excerpt]
    in_turn: bool
    error: float = 0.0


def split_of(algorithm: Algorithm, call: Call, frame: Frame, most_steps: float) -> Split | None:
    """None for a collective that is best compiled whole, by a caller that can afford `most_steps`."""
    (request, members), *others = call.groups.items()
    if others or len(members) > 1 or frame.late:  # Only one group is split, and it must start together.
        return None
    if algorithm.splits_by_line and algorithm.splits_by_line(request):
        most_messages = min(_MESSAGES_BY_LINE, most_steps / _STEPS_A_MESSAGE)
        return _by_line(algorithm, call, frame) if call.messages(algorithm) > most_messages else None
    splits_by_axis = algorithm.splits_by_axis and algorithm.splits_by_axis(request)
    if splits_by_axis and request.group.filled:
        return _by_axis_round_holes(algorithm, call, frame)
    if call.machine.network.has_dead_members:
        return None
    if splits_by_axis:
        return _by_axis(algorithm, call, frame)
    if algorithm.splits_by_rank and algorithm.splits_by_rank(request):
        return _round_irregular_links(algorithm, call, frame)
    return None


def _by_axis(algorithm: Algorithm, call: Call, frame: Frame) -> Split | None:
    machine, ((request, members),) = call.machine, call.groups.items()
    group = request.group
    if not _is_a_large_grid(group) or all(axis.wraps for axis in group.axes):
        return None
    if not _lines_are_independent(machine):
        return None
    calls = [replace(call, groups={replace(request, only_axis=axis): members}) for axis in group.axes]
    frames = [frame, *[Frame(launches=False)] * (len(calls) - 1)]
    return Split([Excerpt(algorithm, *pair) for pair in zip(calls, frames, strict=True)], in_turn=True)


def _by_axis_round_holes(algorithm: Algorithm, call: Call, frame: Frame) -> Split | None:
    machine, ((request, members),) = call.machine, call.groups.items()
    written = algorithm.as_written(request)
    if not written.holes or not _is_a_large_grid(written.group):
        return None
    if not _lines_are_independent(_without_failures(machine)):
        return None
    players, excerpts = algorithm.players(request, members)[0], list[Excerpt]()
    for axis in written.group.axes:
        try:
            cells = _on_disturbed_lines(machine.network, axis, players)
        except InputError:  # Such as a missing route. The whole schedule says so again, in its place.
            return None
        along = replace(call, groups={replace(request, only_axis=axis): members})
        ranks = tuple(np.unique(players[cells]).tolist())
        its_frame = replace(Frame(launches=False) if excerpts else frame, only_ranks=ranks)
        excerpts.append(Excerpt(algorithm, along, its_frame, len(players) / len(cells)))
    return Split(excerpts, in_turn=True, error=_ERROR_ROUND_HOLES)


def _is_a_large_grid(group: Group) -> bool:
    return group.size > _RANKS_BY_AXIS and len(group.axes) > 1 and group.grid == (group.axes, ())


def _on_disturbed_lines(network: Network, axis: Axis, players: Ints) -> Ints:
    """The positions on the lines whose rings have a hole, a host, a detour or a shared link, and one other.

    `players` has the machine's rank that plays each position of the grid.
    """
    cells = np.arange(len(players))
    line = cells - axis.position(cells) * axis.stride  # By its first position.
    routes = network.routes(players, players[axis.shift(cells, 1)])
    lengths = routes.lengths
    is_disturbed = (np.bincount(players)[players] > 1) | (
        (lengths > 1) & (axis.position(cells) < axis.size - 1)
    )
    is_disturbed[routes.owners[np.bincount(routes.values)[routes.values] > 1]] = True
    disturbed = np.unique(line[is_disturbed])
    return np.flatnonzero(np.isin(line, np.append(disturbed, np.setdiff1d(line, disturbed)[:1])))


def _by_line(algorithm: Algorithm, call: Call, frame: Frame) -> Split | None:
    ((request, members),) = call.groups.items()
    written = algorithm.as_written(request)
    if written.group.grid is None or written.group.grid.ranks or request.axis_bandwidths:
        return None
    axes = written.group.grid.axes
    side, healthy = axes[0].size, _without_failures(call.machine)
    is_square = len(axes) > 1 and all(axis.size == side and not axis.wraps for axis in axes)
    if not is_square or not _lines_are_independent(healthy):
        return None
    players = algorithm.players(request, members)[0]
    levels = [k for k in range(len(healthy.levels)) if np.ptp(healthy.network.position(players, k))]
    if len(levels) > 1:  # Their latencies may differ.
        return None
    filling = filling_of(call.machine.network, members[0], levels) if written.holes else None
    cells = filling.ranks if filling else members[0]
    if (healthy.network.route_lengths(cells[[0] * len(axes)], cells[[a.stride for a in axes]]) > 1).any():
        return None
    is_regular = not (written.holes or call.machine.network.has_failures)
    try:
        loads = np.ones(side, int) if is_regular else _loads_by_position(call.machine.network, axes, players)
    except InputError:  # Such as a missing route. The whole schedule says so again, in its place.
        return None

    length = min(side, _LONGEST_LINE)
    loads = np.maximum.reduceat(loads, np.arange(length) * side // length)
    mesh = SquareMesh(len(axes), side, request.group.size, tuple(loads.tolist()))

    def call_on(ranks: Ints) -> Call:
        shortened = replace(request, group=group_of(healthy.network, ranks), root=0, mesh=mesh)
        return replace(call, machine=healthy, groups={shortened: ranks[None]})

    n_lines = len(axes) * len(cells) // side
    line = Excerpt(
        algorithm,
        call_on(cells[:length]),
        Frame(launches=False),
        copies=n_lines * side * (side - 1) / (length * (length - 1)) / loads.mean(),
        repeats=_shares_in_a_row(request, side) / _shares_in_a_row(request, length),
        sum_weight=len(axes),
    )
    launch_load_and_store = Excerpt(algorithm, call_on(cells[:1]), frame, copies=request.group.size)
    error = _ERROR_OF_BYPASSES if loads.max() > 1 else _ERROR_BY_LINE
    return Split([line, launch_load_and_store], in_turn=True, error=error)


def _shares_in_a_row(request: Request, length: int) -> int:
    """The time of `multi_port` on a line of so many ranks, in units of one rank's share of a chunk.

    In a reduce-scatter or an all-gather, the busiest link carries `length - 1` shares of each chunk. In an
    all-reduce the first chunk does both in turn. Later ones overlap, and each adds `length` to every link.
    """
    if request.collective == "all_reduce":
        return 2 * (length - 1) + (request.chunks - 1) * length
    return request.chunks * (length - 1)


def _loads_by_position(network: Network, axes: Sequence[Axis], players: Ints) -> Ints:
    """For each position along an axis, the most messages that share a link with one that is sent from there.

    `players` has the machine's rank that plays each position of the mesh.
    """
    cells, by_direction = np.arange(len(players)), []
    for axis, way in itertools.product(axes, (1, -1)):
        position = axis.position(cells)
        sends = (position + way >= 0) & (position + way < axis.size)
        by_direction.append((position[sends], cells[sends], cells[sends] + way * axis.stride))
    position, src, dst = map(np.concatenate, zip(*by_direction, strict=True))
    routes = network.routes(players[src], players[dst])
    loads = np.ones(axes[0].size, np.int64)
    np.maximum.at(loads, position[routes.owners], np.bincount(routes.values)[routes.values])
    return loads


def _without_failures(machine: Machine) -> Machine:
    """With its dead members alive, and without the links of any level that names only failed ones."""
    levels = []
    for level in machine.levels:
        topology, links = replace(level.topology, failed=()), level.links
        if isinstance(topology, Torus) and all(link.failed and link.rail is None for link in links):
            topology, links = replace(topology, named_links=()), ()
        levels.append(level._replace(topology=topology, links=links))
    return replace(machine, levels=tuple(levels))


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
    if call.messages(algorithm) <= _MESSAGES_ROUND_LINKS:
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
    calls = []
    if len(ranks):
        calls.append(replace(call, groups={replace(request, only_ranks=tuple(ranks.tolist())): members}))
    calls.append(replace(call, machine=replace(machine, levels=(*inner, regular))))
    # A failed link's traffic goes to the other rails, where it adds this share to what one leaf sends. That
    # traffic holds up the detours in turn, so the error is up to twice the share.
    n_failed = sum(link.failed for link in outermost.links) if topology.n_tiers else 0
    detoured = n_failed / (topology.axes[0] * max(1, outermost.rails - 1))
    error = max(_LEAST_ERROR_ROUND_LINKS, 2 * detoured)
    return Split([Excerpt(algorithm, each, frame) for each in calls], in_turn=False, error=error)
