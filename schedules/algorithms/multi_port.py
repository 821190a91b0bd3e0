"""The multi-port bucket algorithm for tori and meshes, which keeps every link of a rank busy.

The buffer is split into parts, and each part takes the axes in another order: xyz, yzx, zxy. It is
reduce-scattered along each axis in turn, and all-gathered in the opposite order. Along an axis, blocks
travel both ways at once: half way round a ring, or to the ends of a line. See Jain and Sabharwal, "Optimal
bucket algorithms for large MPI collectives on torus interconnects" (ICS 2010).

A broadcast or a reduce sends a part along each of some spanning trees that share no link. They extend to
tori those of Johnsson and Ho, "Optimum broadcasting and personalized communication in hypercubes" (1989).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import HALVES, count_halves
from schedules.algorithms._grids import (
    DIRECTIONS,
    GRID_COLLECTIVES,
    Positions,
    axis_bandwidths,
    balance,
    grid_of,
    is_a_pair,
    rotations,
)
from schedules.algorithms._trees import Tree, root_of, write_chunk
from schedules.arrays import Floats, Ints
from schedules.collectives import COLLECTIVES, Request, SquareMesh
from schedules.network import Axis
from schedules.steps.builder import Builder, Span
from schedules.steps.pieces import Pieces
from schedules.steps.table import check_steps

_TOLERANCE = 0.01  # How much longer than with ideal parts the busiest axis may take.
_DEEP_CHUNKS = 8  # On 4x4 and 6x6 meshes, favouring a bypass gains from this depth on.
_MOST_PERMUTED_AXES = 6  # Past 720 orders, only the rotations are considered.


class Part(NamedTuple):
    """The order in which a part takes the axes, and how many pieces of a block each of its messages has."""

    order: tuple[int, ...]
    width: int


def write(b: Builder) -> None:
    if not all(axis.wraps for axis in grid_of(b.request).axes):  # Only rings are stored as loops.
        check_steps(2 * messages(b.request))
    if b.request.mesh:
        _buckets_on_one_line(b, b.request.mesh)
    elif b.collective in HALVES:
        _buckets(b)
    else:
        _trees(b)


def _buckets(b: Builder) -> None:
    grid, parts, n_messages = Positions(b), _parts(b.request), _messages_of_a_chunk(b.request)
    b.cut(b.n * b.chunks * n_messages * sum(part.width for part in parts))
    neighbours = [{way: grid.moved(axis, way) for way in DIRECTIONS} for axis in range(len(grid.axes))]
    lanes = itertools.count(0, len(DIRECTIONS))
    pipelines = [
        [
            _Stage(grid, half, order[k], order[:k], neighbours[order[k]], next(lanes))
            for half in HALVES[b.collective]
            for k in (range(len(order)) if half == "reduce-scatter" else reversed(range(len(order))))
        ]
        for order, _ in parts
    ]
    _in_chunks(b, parts, pipelines, n_messages)


def _in_chunks(b: Builder, parts: Sequence[Part], pipelines: list[list[_Stage]], n_messages: int) -> None:
    """Send each chunk of each part through that part's stages, in `n_messages` a share."""
    # Parts share a link equally, whatever their sizes. Where bandwidths differ, a small part would run ahead
    # and hold up those that feed other axes. So a chunk starts only once an earlier one is done in all parts.
    # The window is one chunk for each stage: any less, and stages stand idle.
    is_uneven = b.request.axis_bandwidths or _favours_bypasses(b.request)
    window = len(pipelines[0]) if is_uneven else b.chunks
    ends: list[list[range]] = []
    first = 0
    for k in range(b.chunks):
        for part, stages in zip(parts, pipelines, strict=True):
            chunk = [range(first + i * part.width, first + (i + 1) * part.width) for i in range(n_messages)]
            first = chunk[-1].stop
            _through_stages(b, stages, chunk, ends[k - window] if k >= window else [])
        if k + window < b.chunks:
            ends.append([b.wait(b.ranks, lane=lane) for stages in pipelines for lane in stages[-1].lanes])


def _buckets_on_one_line(b: Builder, mesh: SquareMesh) -> None:
    """An excerpt for timing: one part takes the same line in place of each axis.

    Each link then carries what it does in the mesh, where every part has one of its stages on each axis. The
    line may be shorter than the mesh's side. Its messages are still as large as the mesh's.
    """
    has_blocks = COLLECTIVES[b.collective].has_blocks
    b.cut((mesh.n_ranks if has_blocks else mesh.side**mesh.n_axes) * b.chunks * mesh.n_axes)
    line, lanes = Positions(b), itertools.count(0, len(DIRECTIONS))
    neighbours, n_axes = {way: line.moved(0, way) for way in DIRECTIONS}, mesh.n_axes
    stages: list[_Stage] = [
        _StageOfAllLines(line, half, 0, (), neighbours, next(lanes), mesh, mesh.side ** (n_axes - 1 - k))
        for half in HALVES[b.collective]
        for k in (range(n_axes) if half == "reduce-scatter" else reversed(range(n_axes)))
    ]
    _in_chunks(b, [Part((0,) * n_axes, width=1)], [stages], n_messages=1)


def _through_stages(b: Builder, stages: list[_Stage], chunk: list[range], after: list[range]) -> None:
    """Write one chunk of a part, which starts `after` some steps. A stage has a lane for each direction."""
    for lane, steps in itertools.product(stages[0].lanes, after):
        b.wait(b.ranks, steps, lane=lane)
    lanes_before = range(0)
    for stage in stages:
        axis = stage.grid.axes[stage.axis]
        along = _round_a_ring if axis.wraps else _along_a_line
        for way, lane in zip(DIRECTIONS, stage.lanes, strict=True):
            b.phase(f"{stage.half} along {axis.name}", lane, after=lanes_before)
            along(b, stage, way, chunk)
        lanes_before = stage.lanes


def _messages_of_a_chunk(request: Request) -> int:
    """In a pipeline on rings there are two, so that a link carries one while the other is stored and added.

    A line needs no such help: its first rank sends without waiting.
    """
    return 2 if request.chunks > 1 and any(axis.wraps for axis in grid_of(request).axes) else 1


def _favours_bypasses(request: Request) -> bool:
    """Whether a message to or from a hole in a line goes as two flows, and no line may run far ahead.

    A bypass crosses many links, and goes at the pace of whichever is busiest at the moment. With one flow,
    it would get about a third of the bandwidth and not half.
    """
    mesh, has_lines = request.mesh, not all(axis.wraps for axis in grid_of(request).axes)
    has_holes = mesh.n_ranks < mesh.side**mesh.n_axes if mesh else bool(request.holes)
    return has_holes and request.chunks >= _DEEP_CHUNKS and has_lines


def _second_flows(request: Request) -> int:
    """For one share in one half. Both ways together, as many shares cross a hop as its line has ranks."""
    if not _favours_bypasses(request):
        return 0
    grid, cells = grid_of(request), np.arange(request.group.size)
    is_hole, total = np.isin(grid.ranks or cells, request.holes), 0
    for axis in grid.axes:
        if not axis.wraps:
            starts = cells[axis.position(cells) < axis.size - 1]
            total += axis.size * int(np.count_nonzero(is_hole[starts] | is_hole[starts + axis.stride]))
    return total


@dataclass(frozen=True)
class _Stage:
    """A reduce-scatter or an all-gather along `axis`, of a part that is scattered along some other axes."""

    grid: Positions
    half: str
    axis: int
    scattered: tuple[int, ...]
    neighbours: dict[int, Ints]
    first_lane: int

    @property
    def lanes(self) -> range:
        return range(self.first_lane, self.first_lane + len(DIRECTIONS))

    def share(self, ranks: Ints, offset: int, within: range) -> Pieces:
        """For each of `ranks`, the share of the rank that is `offset` positions further along the axis."""
        offsets = [np.arange(1 if k in self.scattered else a.size) for k, a in enumerate(self.grid.axes)]
        offsets[self.axis] = np.array([offset])
        return self.grid.pieces(ranks, offsets, within)

    def pass_on(self, b: Builder, src: Ints, way: int, offset: int, within: range) -> None:
        """Each of `src` sends a share to its neighbour."""
        dst, reduce = self.neighbours[way][src], self.half == "reduce-scatter"
        if not _favours_bypasses(b.request):
            b.transfer(src, dst, self.share(src, offset, within), reduce=reduce)
            return
        is_bypass = np.isin(src, b.request.holes) | np.isin(dst, b.request.holes)
        flows = [(~is_bypass, within, 0), (is_bypass, within[::2], 0), (is_bypass, within[1::2], 1)]
        posted = [
            (src[chosen], dst[chosen], self.share(src[chosen], offset, pieces), 2 * b.present_lane + flow)
            for chosen, pieces, flow in flows
            if chosen.any()
        ]
        for senders, receivers, share, channel in posted:
            b.send(senders, receivers, share, channel=channel)
        for senders, receivers, share, channel in posted:
            b.receive(receivers, senders, share, reduce=reduce, channel=channel)


@dataclass(frozen=True)
class _StageOfAllLines(_Stage):
    """On a line that stands for a `mesh`. A share has a piece of each of `n_blocks`."""

    mesh: SquareMesh
    n_blocks: int

    @cached_property
    def _loads(self) -> Ints | None:
        """None if all are 1, as steps of one size are quicker to write."""
        return np.array(self.mesh.loads) if max(self.mesh.loads) > 1 else None

    def pass_on(self, b: Builder, src: Ints, way: int, offset: int, within: range) -> None:
        """A message also weighs for those that share its link, and a sum for those of the other parts."""
        dst = self.neighbours[way][src]
        counts = self.n_blocks * (1 if self._loads is None else self._loads[src])
        b.transfer(src, dst, Span(0, counts))
        if self.half == "reduce-scatter":
            summed = Span(0, counts * self.mesh.n_axes)
            b.reduce(dst, summed, summed)


def _round_a_ring(b: Builder, stage: _Stage, way: int, chunk: Sequence[range]) -> None:
    """Shares go half way round. On an even ring, half of the farthest rank's goes each way."""
    size, reduce = stage.grid.axes[stage.axis].size, stage.half == "reduce-scatter"
    behind, ahead, n_rounds = stage.neighbours[-way], stage.neighbours[way], size // 2
    farthest_round = 0 if reduce else n_rounds - 1
    halved_round = farthest_round if size % 2 == 0 else None

    def share(k: int, within: range, arriving: bool = False) -> Pieces:
        if k == halved_round:
            within = within[::2] if way == 1 else within[1::2]
        hops_to_owner = (n_rounds if reduce else 0) - k - arriving
        return stage.share(b.ranks, way * hops_to_owner, within)

    def pass_on(k: int) -> None:
        for within in chunk:
            b.receive(b.ranks, behind, share(k, within, arriving=True), reduce=reduce)
            if k + 1 < n_rounds:
                b.send(b.ranks, ahead, share(k + 1, within))

    def middle(index: int) -> Pieces:
        k, message = divmod(index, len(chunk))
        return share(k + 1, chunk[message], arriving=True)

    for within in chunk:
        b.send(b.ranks, ahead, share(0, within))
    pass_on(0)
    b.forward(behind, ahead, (n_rounds - 3) * len(chunk), middle, reduce=reduce)
    for k in range(max(1, n_rounds - 2), n_rounds):
        pass_on(k)


def _along_a_line(b: Builder, stage: _Stage, way: int, chunk: Sequence[range]) -> None:
    """Sums start at one end, the farthest owner's first. Gathered shares go from each owner to the end."""
    last, reduce = stage.grid.axes[stage.axis].size - 1, stage.half == "reduce-scatter"
    from_start = stage.grid.of[stage.axis] if way == 1 else last - stage.grid.of[stage.axis]
    for k in range(last):
        src = np.flatnonzero(from_start <= k if reduce else (k <= from_start) & (from_start < last))
        for within in chunk:
            stage.pass_on(b, src, way, way * (last - k if reduce else -k), within)


def _parts(request: Request) -> tuple[Part, ...]:
    bandwidths = tuple(axis_bandwidths(request).tolist())
    parts = _balanced_parts(grid_of(request).axes, bandwidths, request.collective == "all_reduce")
    return tuple(Part(order, 2 * width) for order, width in parts) if _favours_bypasses(request) else parts


@lru_cache(maxsize=256)
def _balanced_parts(
    axes: tuple[Axis, ...], bandwidths: tuple[float, ...], is_all_reduce: bool
) -> tuple[Part, ...]:
    """Parts whose sizes keep all axes equally busy."""

    def times(order: tuple[int, ...]) -> Floats:
        load, held = np.zeros(len(axes)), 1.0
        for k in order:
            size = axes[k].size
            sent = held * (size - 1) / size  # By each rank, in a reduce-scatter or an all-gather.
            if axes[k].wraps:  # Half goes each way.
                load[k] = sent if is_all_reduce else sent / 2
            else:  # A line's busiest link in the reduce-scatter is its idlest in the all-gather.
                load[k] = held if is_all_reduce else sent
            held /= size
        return load / bandwidths

    orders = rotations(len(axes))
    split = balance(np.array([times(order) for order in orders]), _TOLERANCE)
    if 0 in split.slices and 2 < len(axes) <= _MOST_PERMUTED_AXES:  # An axis is too slow to come first.
        orders = list(itertools.permutations(range(len(axes))))
        split = balance(np.array([times(order) for order in orders]), _TOLERANCE)
    halves = 2 if any(axis.wraps and axis.size % 2 == 0 for axis in axes) else 1
    return tuple(Part(order, halves * n) for order, n in zip(orders, split.slices, strict=True) if n)


def _trees(b: Builder) -> None:
    trees = list(_spanning_trees(Positions(b), root_of(b)))
    b.cut(len(trees) * b.chunks)
    for lane, tree in enumerate(trees):
        for chunk in range(b.chunks):
            write_chunk(b, tree, Span(lane * b.chunks + chunk), lane)


def _tree_ways(axes: Sequence[Axis]) -> tuple[int, ...]:
    """Trees go each way round rings. On lines they can only lead away from the root."""
    return DIRECTIONS if any(axis.wraps for axis in axes) else (1,)


def _spanning_trees(grid: Positions, root: int) -> Iterator[Tree]:
    """A tree leaves the root along its first axis, and spreads from that line along each other axis in turn.

    The ranks that are level with the root on the first axis come last, each from its neighbour on that axis.
    So every rank is entered by another link in each tree.
    """
    for order, way in itertools.product(rotations(len(grid.axes)), _tree_ways(grid.axes)):
        parents: Ints = np.zeros(grid.b.n, np.int64)
        depth = np.zeros(grid.b.n, np.int64)
        for k in order:
            axis, offset = grid.axes[k], grid.of[k] - grid.of[k][root]
            if axis.wraps:
                hops, back = way * offset % axis.size, grid.moved(k, -way)
            else:
                inward = 1 if grid.of[k][root] < axis.size - 1 else -1
                hops, back = np.abs(offset), grid.moved(k, np.where(offset, -np.sign(offset), inward))
            if k == order[0]:
                is_level, parents = hops == 0, back
            else:
                parents = np.where((hops > 0) & ~is_level, back, parents)
            depth += hops
        depth[is_level] = depth[parents[is_level]] + 1
        children = np.argsort(depth, kind="stable")
        children = children[children != root]
        yield Tree(parents[children], children)


def _axes_taken(request: Request) -> tuple[Axis, ...]:
    return grid_of(request).axes * (request.mesh.n_axes if request.mesh else 1)


def messages(request: Request) -> int:
    axes, n = _axes_taken(request), request.group.size
    if request.collective not in HALVES:
        return len(axes) * len(_tree_ways(axes)) * (n - 1) * request.chunks
    of_a_rank = sum(axis.size // 2 * 2 if axis.wraps else axis.size - 1 for axis in axes)
    of_a_share = request.chunks * _messages_of_a_chunk(request)
    return (
        count_halves(request) * len(_parts(request)) * (of_a_rank * n + _second_flows(request)) * of_a_share
    )


def rounds(request: Request) -> int:
    """Data crosses the grid hop by hop, and from a root at least half of it."""
    axes = _axes_taken(request) if request.group.size > 1 else ()
    if request.collective not in HALVES:
        return sum(axis.size // 2 for axis in axes)
    return count_halves(request) * sum(axis.size // 2 if axis.wraps else axis.size - 1 for axis in axes)


def _is_alike_in_every_line(request: Request) -> bool:
    return request.collective in HALVES


ALGORITHM = Algorithm(
    "multi_port",
    "Every link of a torus or a mesh: parts of the buffer take the axes in different orders",
    write,
    GRID_COLLECTIVES,
    messages,
    pipelined=True,
    is_redundant=is_a_pair,
    rounds=rounds,
    splits_by_line=_is_alike_in_every_line,
    needs_grid=True,
    follows_axes=True,
)
