"""The kernels that NCCL has for a call, as built-in algorithms with their chunks and protocols."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from costmodel.machines.library import WIRES, Library
from costmodel.programs.library.spread import Spread
from schedules.algorithm import Algorithm
from schedules.algorithms import built_in
from schedules.algorithms.multi_ring import count_rings
from schedules.network import TOPOLOGIES

RING_COLLECTIVES = ("all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce")
SUMMED_IN_SWITCH = ("fp16", "bf16", "fp32", "fp64", "int32", "uint32", "int64", "uint64")
# Simple has two slices of each ring step in flight, so one's latency hides behind the other.
_SLICES = 2
_MAX_CHUNKS = 32
_MAX_MESSAGES = 500_000  # Chunks are limited so that one rail has at most about this many messages.

NCCL_NAMES = {
    "ring": "ring", "multi_ring": "ring", "multi_tree": "tree", "double_binary_tree": "tree",
    "in_network": "nvls", "nvls_sharp": "nvls", "nvls_tree": "nvls_tree", "sharp": "collnet_chain",
    "pat": "pat",
}  # fmt: skip


class KernelConfig(NamedTuple):
    """`kernel` is NCCL's algorithm, and `wire` its protocol. Unless `is_usual`, it must be named."""

    kernel: str
    wire: str
    algorithm: Algorithm
    chunks: int = 1
    is_usual: bool = True


def kernel_configs(library: Library, s: Spread) -> Iterator[KernelConfig]:
    """Every algorithm and protocol for a call. Some need in-network reduction, which the machine may lack."""
    algorithms, constants = built_in(), library.constants
    if s.collective not in RING_COLLECTIVES:
        yield from (KernelConfig("pairs", wire, algorithms["direct"]) for wire in ("ll", "simple"))
        return
    has_ll128 = (library.nvlink or s.per_node == 1) and (s.nodes == 1 or _has_near_nics(library, s))
    usual = {wire: wire != "ll128" or has_ll128 for wire in WIRES}
    ring = algorithms["multi_ring" if count_rings(s.group) > 1 else "ring"]
    for wire in WIRES:
        if s.collective in ("broadcast", "reduce"):
            yield KernelConfig("ring", wire, ring, _chunks(s.n - 1, s.n, 2 * _MAX_CHUNKS), usual[wire])
        else:
            yield KernelConfig("ring", wire, ring, _SLICES if wire == "simple" else 1, usual[wire])
    if s.collective in algorithms["pat"].collectives and s.nodes == s.n > 1:
        # RCCL's tables were not read, so there it runs only by name.
        yield KernelConfig("pat", "simple", algorithms["pat"], 1, library.name == "nccl")
    if s.collective != "all_reduce":
        return
    chunks = _chunks(2 + int(math.log2(s.nodes)), 4 * s.nodes, _MAX_CHUNKS)
    for wire in WIRES:
        yield KernelConfig("tree", wire, algorithms["multi_tree"], chunks, usual[wire] and s.nodes > 1)
    has_nvls = library.gpu in ("hopper", "blackwell") and s.dtype in SUMMED_IN_SWITCH and s.per_node > 1
    if s.nodes == 1:
        if has_nvls:
            yield KernelConfig(
                "nvls", "simple", algorithms["in_network"], 1, s.n >= constants["nvls_least_ranks"]
            )
        return
    yield KernelConfig("sharp", "simple", algorithms["sharp"], _chunks(3, s.nodes, _MAX_CHUNKS))
    if has_nvls:
        is_usual = s.per_node >= constants["nvls_tree_least_ranks"]
        yield KernelConfig("nvls_tree", "simple", algorithms["nvls_tree"], chunks, is_usual)
        yield KernelConfig(
            "nvls_sharp", "simple", algorithms["nvls_sharp"], _chunks(3, s.nodes, _MAX_CHUNKS), is_usual
        )


def _has_near_nics(library: Library, s: Spread) -> bool:
    """NCCL needs them for LL128. Its boards with no NVLink switch are taken to have no PCIe switch either."""
    if library.near_nics is not None:
        return library.near_nics
    return library.name != "nccl" or type(s.machine.levels[0].topology) is not TOPOLOGIES["full"]


def _chunks(stages: int, messages: int, most: int) -> int:
    """Four for each stage, so that filling the pipeline takes about the same share at any depth."""
    return max(1, min(4 * stages, most, _MAX_MESSAGES // messages))
