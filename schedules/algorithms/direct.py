"""Every message goes straight to its destination, and all are sent at once."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import HALVES
from schedules.algorithms._exchanges import EXCHANGES, Shift, exchange_messages, write_exchanges, write_routed
from schedules.collectives import COLLECTIVES, ROUTED, Request
from schedules.steps.builder import Builder, Span

# Up to this many ranks, each posts its sends to rank + 1, rank + 2 and so on. A larger group promises no
# order, so every symmetry of the network is one of the schedule too, and far fewer ranks are compiled.
IN_ORDER = 2047


def write(b: Builder) -> None:
    if b.collective in EXCHANGES:
        write_exchanges(b, _all_at_once)
        return
    if b.collective in ROUTED:
        write_routed(b, _all_at_once)
        return
    root, has_blocks = int(b.root), b.collective in ("gather", "scatter")
    b.cut(b.n if has_blocks else 1)
    if COLLECTIVES[b.collective].input == "root":
        others = (root + b.ranks[1:]) % b.n
        b.transfer(root, others, Span(others if has_blocks else 0))
    else:
        others = (root - b.ranks[1:]) % b.n
        b.transfer(others, root, Span(others if has_blocks else 0), reduce=not has_blocks)


def _all_at_once(b: Builder, shifts: Iterator[Shift]) -> None:
    posted = [_of_some_ranks(b, shifts)] if b.request.only_ranks else list(shifts)
    for shift in posted:
        shift.send(b)
    for shift in posted:
        shift.receive(b)


def _of_some_ranks(b: Builder, shifts: Iterator[Shift]) -> Shift:
    """The messages to and from `only_ranks`, in their order."""
    is_wanted = np.isin(b.ranks, b.request.only_ranks)
    kept = []
    for shift in shifts:
        chosen = np.flatnonzero(is_wanted[shift.src] | is_wanted[shift.dst])
        kept.append([column[chosen] for column in shift[:4]])
    src, dst, block, into = np.concatenate(kept, axis=1)
    return shift._replace(src=src, dst=dst, block=block, into=into)


def _is_one_even_exchange(request: Request) -> bool:
    return request.collective in ("all_to_all", "all_gather", "reduce_scatter") and request.traffic is None


def messages(request: Request) -> int:
    n = request.group.size
    if request.collective in ROUTED:
        return n * (n - 1)
    return exchange_messages(request) if request.collective in EXCHANGES else n - 1


def _all_to_alls(request: Request) -> int:
    if request.collective in HALVES:
        return len(HALVES[request.collective])
    return int(request.collective == "all_to_all" and request.traffic is None)


def _is_fully_symmetric(request: Request) -> bool:
    if request.collective in ROUTED:
        is_uniform = len(set(request.group.nodes)) == 1
    else:
        is_uniform = request.collective in EXCHANGES and request.collective != "send_recv"
    return is_uniform and request.traffic is None and request.group.size > IN_ORDER


ALGORITHM = Algorithm(
    "direct",
    "Every message straight to its destination, all at once",
    write,
    tuple(COLLECTIVES),
    messages,
    takes_traffic=True,
    splits_by_rank=_is_one_even_exchange,
    all_to_alls=_all_to_alls,
    is_fully_symmetric=_is_fully_symmetric,
)
