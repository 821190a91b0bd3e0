"""The data that a collective must move into and out of each part of a machine, in multiples of its size."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.programs.collective import Call
from schedules.arrays import Floats, Ints, indices_by_key
from schedules.collectives import COLLECTIVES, ROUTED, Request


class Needs(NamedTuple):
    """A value for each part. `on_average` holds only for the sum over all parts, and if no switch reduces."""

    entering: Floats
    leaving: Floats
    on_average: Floats


def needs_of(call: Call, part_of: Ints, n_parts: int) -> Needs:
    """`part_of` has the part of each of the machine's ranks."""
    total = np.zeros((3, n_parts))
    for request, groups in call.groups.items():
        if request.collective in ROUTED:
            _add_tokens(total, request, part_of[groups])
        elif request.traffic is not None or request.collective == "send_recv":
            _add_pairs(total, request, part_of[groups])
        else:
            _add_groups(total, request, part_of[groups])
    return Needs(*total)


def anchor_of(request: Request) -> int:
    """The root, or else any one rank of the group."""
    return int(request.root) if COLLECTIVES[request.collective].rooted else 0


def pairs_of(request: Request) -> tuple[Ints, Ints, Floats]:
    """Ranks of the group between which something must pass, and (for `traffic` or `send_recv`) how much."""
    ranks = np.arange(request.group.size)
    if request.traffic is not None:
        traffic = np.array(request.traffic)
        src, dst = np.nonzero(traffic)
        return src, dst, traffic[src, dst]
    is_shift = request.collective == "send_recv"
    return (
        ranks,
        np.roll(ranks, -1) if is_shift else np.full_like(ranks, anchor_of(request)),
        np.ones(len(ranks)),
    )


def _add_pairs(total: Floats, request: Request, homes: Ints) -> None:
    src, dst, share = pairs_of(request)
    crossing = share * (homes[:, src] != homes[:, dst])
    for row, end in enumerate((dst, src)):
        total[row] += np.bincount(homes[:, end].ravel(), crossing.ravel(), total.shape[1])


def _add_tokens(total: Floats, request: Request, homes: Ints) -> None:
    """A token must enter each part that has one of its experts once, and a sum for it must come back."""
    reach, n = request.reach, request.group.size
    inward, outward = (0, 1) if request.collective == "dispatch" else (1, 0)
    for parts in homes:
        for ranks in indices_by_key(parts):
            part, inside = parts[ranks[0]], ranks.tolist()
            total[inward, part] += (n - len(inside)) * reach.any_of(inside)
            total[outward, part] += len(inside) * reach.any_but(inside)


def _add_groups(total: Floats, request: Request, homes: Ints) -> None:
    n_parts, (n_groups, n) = total.shape[1], homes.shape
    cells, inside = np.unique(np.arange(n_groups)[:, None] * n_parts + homes, return_counts=True)
    group, part = np.divmod(cells, n_parts)
    local, remote = inside / n, (n - inside) / n
    is_root = homes[group, anchor_of(request)] == part
    entering, leaving = {
        "all_reduce": (1, 1),
        "reduce_scatter": (local, remote),
        "all_gather": (remote, local),
        "all_to_all": (inside * remote, inside * remote),
        "broadcast": (~is_root, is_root),
        "reduce": (is_root, ~is_root),
        "gather": (is_root * remote, ~is_root * local),
        "scatter": (~is_root * local, is_root * remote),
        "barrier": (0, 0),
    }[request.collective]
    # An element takes p - 1 crossings to be summed over p parts, and p - 1 to come back.
    mean = 2 - 2 / np.bincount(group)[group] if request.collective == "all_reduce" else 0
    for row, need in enumerate((entering, leaving, mean)):
        total[row] += np.bincount(part, (inside < n) * np.asarray(need, float), n_parts)
