"""LRAB: a local reduce in each package, an all-reduce among their roots, and a broadcast back."""

from __future__ import annotations

from schedules.algorithm import Algorithm
from schedules.algorithms._lanes import Stages
from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.network import Axis
from schedules.steps.builder import Builder


def write(b: Builder) -> None:
    b.cut(b.chunks)
    inner = [axis for axis in b.axes if not axis.outermost]
    outer = [axis for axis in b.axes if axis.outermost]
    roots = [b.ranks]  # roots[k]: the ranks still at work once k inner axes are reduced.
    for axis in inner:
        roots.append(roots[-1][axis.position(roots[-1]) == _root(b, axis)])

    for chunk in range(b.chunks):
        stages = Stages(b)
        for axis, ranks in zip(inner, roots, strict=False):
            stages.start(f"reduce along {axis.name}")
            _sum_toward(b, axis, ranks, _root(b, axis), chunk)
        for axis in outer:
            stages.start(f"exchange along {axis.name}")
            if axis.wraps:
                _pass_round(b, axis, roots[-1], chunk)
            else:
                _sum_toward(b, axis, roots[-1], axis.size - 1, chunk)
                stages.start(f"exchange along {axis.name}")
                _spread_from(b, axis, roots[-1], axis.size - 1, chunk)
        for axis, ranks in reversed(list(zip(inner, roots, strict=False))):
            stages.start(f"broadcast along {axis.name}")
            _spread_from(b, axis, ranks, _root(b, axis), chunk)


def _root(b: Builder, axis: Axis) -> int:
    if isinstance(b.root, int):
        return b.root // axis.stride % axis.size
    return axis.size - 1 if b.root == "corner" else axis.size // 2


def _inward(axis: Axis, ranks: Ints, root: int) -> list[tuple[Ints, Ints]]:
    """The hops from both ends of an axis to its root, the lower side first."""
    first = ranks[axis.position(ranks) == 0]
    hops = [(k, k + 1) for k in range(root)] + [(k, k - 1) for k in range(axis.size - 1, root, -1)]
    return [(first + outer * axis.stride, first + inner * axis.stride) for outer, inner in hops]


def _sum_toward(b: Builder, axis: Axis, ranks: Ints, root: int, chunk: int) -> None:
    for outer, inner in _inward(axis, ranks, root):
        b.transfer(outer, inner, chunk, reduce=True)


def _spread_from(b: Builder, axis: Axis, ranks: Ints, root: int, chunk: int) -> None:
    for outer, inner in reversed(_inward(axis, ranks, root)):
        b.transfer(inner, outer, chunk)


def _pass_round(b: Builder, axis: Axis, ranks: Ints, chunk: int) -> None:
    """Every rank's whole contribution goes round the ring, and each rank adds it as it passes."""
    passing = b.scratch + axis.stride * b.chunks + chunk
    for step in range(axis.size - 1):
        b.transfer(ranks, axis.shift(ranks, 1), passing if step else chunk, into=passing)
        b.reduce(ranks, passing, into=chunk)


def messages(request: Request) -> int:
    outer = [axis for axis in request.group.axes if axis.outermost]
    packages = request.group.size // outer[0].stride if outer else 1
    exchanges = sum((packages if a.wraps else 2 * packages // a.size) * (a.size - 1) for a in outer)
    return request.chunks * (2 * (request.group.size - packages) + exchanges)


ALGORITHM = Algorithm(
    "lrab",
    "Local reduce, all-reduce among the packages' roots, broadcast; always the whole buffer",
    write,
    ("all_reduce", "barrier"),
    messages,
    pipelined=True,
    follows_axes=True,
    aliases=("lrab_hierarchical_allreduce",),
)
