"""Forwarding on a grid, such as a torus: a token spreads along one axis after another, outermost first.

It goes once to each slice of the grid that has one of its experts, and spreads in that slice from the rank
that is in line with its source. A combine goes the other way, and adds up the outputs where they meet.
"""

from __future__ import annotations

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._lanes import Stages
from schedules.arrays import Floats, Ints
from schedules.collectives import ROUTED, Request
from schedules.network import Axis
from schedules.steps.builder import Builder, Span
from schedules.steps.table import check_batches


def write(b: Builder) -> None:
    check_batches(4 * b.chunks * sum(axis.size for axis in b.axes))
    b.cut(b.n * b.chunks)
    if b.collective == "dispatch":
        _dispatch(b)
    else:
        _combine(b)


def _dispatch(b: Builder) -> None:
    """After the last axis, the blocks stand in the order of their sources.

    For that they leave by the highest digit of their number, and take the sender's position as the lowest.
    """
    axes, weights = b.axes[::-1], [_weights(b, axis) for axis in b.axes[::-1]]
    buffers = [0, *(b.scratch + k * b.pieces for k in range(len(axes) - 1)), b.output]
    for chunk in range(b.chunks):
        stages = Stages(b)
        for axis, weight, source, target in zip(axes, weights, buffers, buffers[1:], strict=False):
            stages.start(f"dispatch along {axis.name}")
            count, position = b.n // axis.size, axis.position(b.ranks)
            firsts = source + position * count * b.chunks + chunk  # Of the blocks for each rank's slice.
            into = Span(target + position * b.chunks + chunk, count, axis.size * b.chunks)
            b.copy(b.ranks, Span(firsts, count, b.chunks), into)
            for dst in _partners(b, axis):
                b.send(b.ranks, dst, Span(firsts[dst], count, b.chunks), fraction=weight[dst])
            for dst in _partners(b, axis):
                b.receive(dst, b.ranks, into, fraction=weight[dst])


def _combine(b: Builder) -> None:
    """A reduce-scatter along each axis, of the blocks of the ranks that are in line on the axes inside it."""
    weights = [_weights(b, axis) for axis in b.axes]
    for chunk in range(b.chunks):
        stages = Stages(b)
        for axis, weight in zip(b.axes, weights, strict=True):
            stages.start(f"combine along {axis.name}")
            period = axis.stride * axis.size
            sums = [
                (dst, Span(dst % period * b.chunks + chunk, b.n // period, period * b.chunks))
                for dst in _partners(b, axis)
            ]
            for dst, blocks in sums:
                b.send(b.ranks, dst, blocks, fraction=weight)
            for dst, blocks in sums:
                b.receive(dst, b.ranks, blocks, reduce=True, fraction=weight)


def _partners(b: Builder, axis: Axis) -> list[Ints]:
    return [axis.shift(b.ranks, distance) for distance in range(1, axis.size)]


def _weights(b: Builder, axis: Axis) -> Floats:
    """For each rank, a chunk's message to or from its slice. It serves all that are in line further out."""
    reach, n_sources = b.request.reach, b.n // (axis.stride * axis.size)
    shares = [reach.any_of(range(first, first + axis.stride)) for first in range(0, b.n, axis.stride)]
    return np.repeat(shares, axis.stride) * n_sources / b.chunks


def messages(request: Request) -> int:
    return sum(axis.size - 1 for axis in request.group.axes) * request.group.size * request.chunks


def _is_plain_forwarding(request: Request) -> bool:
    """Whether the group is one row of ranks, or one row of nodes."""
    axes, nodes = request.group.axes, request.group.nodes
    return len(axes) < 2 or (len(axes) == 2 and len(nodes) == axes[1].size)


ALGORITHM = Algorithm(
    "axis_forwarding",
    "A token spreads along one axis after another, once to each slice that has one of its experts",
    write,
    ROUTED,
    messages,
    pipelined=True,
    is_redundant=_is_plain_forwarding,
)
