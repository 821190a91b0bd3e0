"""The kernels that NCCL has for a call, as built-in algorithms with their chunks and protocols."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from costmodel.jobs.library.spread import Spread
from costmodel.machines.library import WIRES, Library
from schedules.algorithm import Algorithm
from schedules.algorithms import built_in
from schedules.algorithms.multi_ring import count_rings

RING_COLLECTIVES = ("all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce")
SUMMED_IN_SWITCH = ("fp16", "bf16", "fp32", "fp64", "int32", "uint32", "int64", "uint64")
_SLICES = (
    2  # Simple has two slices of each step of a ring in flight, so one's latency hides behind the other.
)
_DEEPEST = 32
_MESSAGES = 500_000  # A pipeline has no more chunks than keep one rail within about this many messages.

NCCL_NAMES = {
    "ring": "ring", "multi_ring": "ring", "multi_tree": "tree", "double_binary_tree": "tree",
    "in_network": "nvls", "nvls_sharp": "nvls", "nvls_tree": "nvls_tree", "sharp": "collnet_chain",
}  # fmt: skip


class Way(NamedTuple):
    """`kernel` is NCCL's kind of algorithm, and `wire` its protocol."""

    kernel: str
    wire: str
    algorithm: Algorithm
    chunks: int = 1


def ways_of(library: Library, s: Spread, dtype: str) -> Iterator[Way]:
    """Some may need a switch that the machine does not have."""
    algorithms = built_in()
    if s.collective not in RING_COLLECTIVES:
        yield from (Way("pairs", wire, algorithms["direct"]) for wire in ("ll", "simple"))
        return
    ring = algorithms["multi_ring" if count_rings(s.group) > 1 else "ring"]
    for wire in WIRES:
        if s.collective in ("broadcast", "reduce"):
            yield Way("ring", wire, ring, _chunks(s.n - 1, s.n, 2 * _DEEPEST))
        else:
            yield Way("ring", wire, ring, _SLICES if wire == "simple" else 1)
    if s.collective != "all_reduce":
        return
    has_nvls = library.gpu in ("hopper", "blackwell") and dtype in SUMMED_IN_SWITCH and s.per_node > 1
    if s.nodes == 1:
        if has_nvls and s.n >= library.constants["nvls_least_ranks"]:
            yield Way("nvls", "simple", algorithms["in_network"])
        return
    chunks = _chunks(2 + int(math.log2(s.nodes)), 4 * s.nodes, _DEEPEST)
    yield from (Way("tree", wire, algorithms["multi_tree"], chunks) for wire in WIRES)
    yield Way("sharp", "simple", algorithms["sharp"], _chunks(3, s.nodes, _DEEPEST))
    if has_nvls:
        yield Way("nvls_tree", "simple", algorithms["nvls_tree"], chunks)
        yield Way("nvls_sharp", "simple", algorithms["nvls_sharp"], _chunks(3, s.nodes, _DEEPEST))


def _chunks(stages: int, messages: int, most: int) -> int:
    """Four for each stage, so that filling the pipeline takes about the same share at any depth."""
    return max(1, min(4 * stages, most, _MESSAGES // messages))
