"""A ring for each axis: reduce-scatter from the innermost axis outward, and all-gather back."""

from __future__ import annotations

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import HALVES, count_halves
from schedules.algorithms._lanes import Stages
from schedules.algorithms._rings import AxisRing
from schedules.algorithms._trees import Tree, root_of, tree_messages
from schedules.collectives import Request
from schedules.network import Axis
from schedules.steps.builder import Builder, Span


def write(b: Builder) -> None:
    if b.collective in HALVES:
        _rings(b)
    elif b.collective == "all_to_all":
        _all_to_all(b)
    else:
        _chains(b)


def _rings(b: Builder) -> None:
    b.cut(b.n * b.chunks)
    rings = [AxisRing(b, axis) for axis in b.axes if b.request.only_axis in (None, axis)]
    for chunk in range(b.chunks):
        stages = Stages(b)
        for half in HALVES[b.collective]:
            for ring in rings if half == "reduce-scatter" else reversed(rings):
                along = f" along {ring.axis.name}"
                stages.start(half + along)
                ring.run([half], [chunk], along)


def _chains(b: Builder) -> None:
    """A reduce goes along each axis from the innermost outward, and a broadcast the other way."""
    b.cut(b.chunks)
    chains = [(axis, _chains_along(b, axis)) for axis in b.axes]
    for chunk in range(b.chunks):
        stages = Stages(b)
        for axis, tree in chains if b.collective == "reduce" else reversed(chains):
            stages.start(f"{b.collective} along {axis.name}")
            if b.collective == "reduce":
                tree.up(b, Span(chunk), reduce=True)
            else:
                tree.down(b, Span(chunk))


def _chains_along(b: Builder, axis: Axis) -> Tree:
    """A chain from each rank with the root's coordinates on this axis and on those inside it."""
    period = axis.stride * axis.size
    heads = b.ranks[root_of(b) % period :: period]
    rows = np.array([axis.shift(heads, hop) for hop in range(axis.size)])
    return Tree(rows[:-1].ravel(), rows[1:].ravel())


def _all_to_all(b: Builder) -> None:
    """Pairwise exchanges along each axis in turn, of all the blocks bound for the partner's position.

    Blocks leave by the lowest digit of their number and are stored by the sender's position as the highest,
    so that after the last axis they stand in the order of their sources.
    """
    b.cut(b.n * b.chunks)
    buffers = [0, *(b.scratch + k * b.pieces for k in range(len(b.axes) - 1)), b.output]
    for chunk in range(b.chunks):
        stages = Stages(b)
        for axis, source, target in zip(b.axes, buffers, buffers[1:], strict=False):
            stages.start(f"all-to-all along {axis.name}")
            count = b.n // axis.size
            into = Span(target + axis.position(b.ranks) * count * b.chunks + chunk, count, b.chunks)
            for distance in range(axis.size):
                partners = axis.shift(b.ranks, distance)
                blocks = Span(
                    source + axis.position(partners) * b.chunks + chunk, count, axis.size * b.chunks
                )
                if distance in _rounds_in_step(b.request, axis):
                    _barrier(b, axis)
                if distance:
                    b.transfer(b.ranks, partners, blocks, into)
                else:
                    b.copy(b.ranks, blocks, into)


def _rounds_in_step(request: Request, axis: Axis) -> range:
    """The rounds of an all-to-all that start with a barrier. Those add about half as many rounds again.

    Ranks that a bypass holds up fall behind, and exchanges that are out of step leave links idle.
    """
    return range(1, axis.size, 2 * _barrier_rounds(axis)) if request.holes else range(0)


def _barrier(b: Builder, axis: Axis) -> None:
    """By dissemination, in messages of no bytes."""
    for k in range(_barrier_rounds(axis)):
        b.transfer(b.ranks, axis.shift(b.ranks, 1 << k), Span(0, 0))


def _barrier_rounds(axis: Axis) -> int:
    return (axis.size - 1).bit_length()


def messages(request: Request) -> int:
    if request.collective in ("broadcast", "reduce"):
        return tree_messages(request)
    rounds = sum(axis.size - 1 for axis in request.group.axes)
    if request.collective == "all_to_all":
        rounds += sum(
            len(_rounds_in_step(request, axis)) * _barrier_rounds(axis) for axis in request.group.axes
        )
    return count_halves(request) * rounds * request.group.size * request.chunks


def _is_one_ring_after_another(request: Request) -> bool:
    return request.collective in HALVES and request.chunks == 1


ALGORITHM = Algorithm(
    "hierarchical",
    "A ring for each axis: reduce-scatter from the innermost outward, all-gather back",
    write,
    (*HALVES, "all_to_all", "broadcast", "reduce"),
    messages,
    pipelined=True,
    follows_axes=True,
    splits_by_axis=_is_one_ring_after_another,
)
