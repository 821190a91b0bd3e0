"""NCCL's own estimate of a call's time, in microseconds. It decides what runs, not how long that takes."""

from __future__ import annotations

import math
from itertools import pairwise

from costmodel.inputs.expressions import Expr, call, number
from costmodel.machines.library import WIRES, Library
from costmodel.programs.library.spread import Spread
from schedules.algorithms.multi_ring import count_rings
from schedules.collectives import COLLECTIVES

_GB = 1e9
# NCCL's topology search splits a rail into two paths above these GB/s: the first with up to four rails.
_SPLIT_PATH, _WIDE_PATH = 25, 50
_FIRST_FACTOR_SIZE = 64  # The bytes at which the tables of a tree's factors start.


def ll_cap(library: Library, nodes: int) -> float:
    """The most GB/s that LL reaches. In a node that depends on the GPU, and across nodes on the CPU."""
    constants = library.constants
    return float(constants["ll_cap"] if nodes == 1 else constants["host_ll_cap"][min(nodes, 3) - 2])


def is_lossy_for_fp8(library: Library, collective: str, ranks: int) -> bool:
    """Whether a ring rounds a sum of fp8 so often that NCCL prefers any other algorithm."""
    return COLLECTIVES[collective].reduces and ranks > library.constants["fp8_ring_ranks"]


class Estimates:
    """Latency plus size over bandwidth, as in NCCL's graph/tuning.cc. Bandwidths are in GB/s."""

    def __init__(self, spread: Spread, library: Library) -> None:
        constants = library.constants
        self.s, self.c, self.library = spread, constants, library
        self.ll_cap = ll_cap(library, spread.nodes)
        self.scale = min(spread.nodes, 3) - 1  # Index into the constants given for 1, 2 and more nodes.
        self.inside = (
            spread.inside * (constants["link_share"] / _GB) if spread.per_node > 1 else number(math.inf)
        )
        self.paths = number(constants["paths"][spread.n > 8])
        self.rail = number(math.inf)
        if spread.nodes > 1:
            self.rail = spread.across * (constants["nic_share"] / _GB)
            threshold = _WIDE_PATH if spread.rails > 4 else _SPLIT_PATH
            self.paths = spread.rails * (1 + call(">", self.rail, threshold))

    def of(self, kernel: str, wire: str) -> Expr:
        if kernel == "pairs":  # For send and receive NCCL has only a threshold: LL wins below it.
            return self.s.to_a_peer / self.c["pair_ll_bytes"] if wire == "ll" else number(1)
        latency, bandwidth = self.latency_and_bandwidth(kernel, wire)
        time = latency + self.s.size / (1000 * bandwidth)
        is_fp8_ring = kernel == "ring" and self.s.dtype.startswith("fp8")
        if is_fp8_ring and is_lossy_for_fp8(self.library, self.s.collective, self.s.n):
            return time * self.c["fp8_ring_penalty"]
        return time

    def latency_and_bandwidth(self, kernel: str, wire: str) -> tuple[float | Expr, Expr]:
        """What NCCL prints with NCCL_DEBUG_SUBSYS=TUNING, times its factors for the size."""
        models = {
            "ring": self._ring, "tree": self._tree, "pat": self._pat, "sharp": self._sharp,
            "nvls": self._nvls, "nvls_tree": self._nvls_tree, "nvls_sharp": self._nvls_sharp,
        }  # fmt: skip
        return models[kernel](WIRES.index(wire))

    def _ring(self, wire: int) -> tuple[float | Expr, Expr]:
        s, c = self.s, self.c
        latency: float | Expr
        if s.collective in ("broadcast", "reduce"):
            steps, latency = s.n, self._chain_latency(wire)
        else:
            passes = 2 if s.collective == "all_reduce" else 1
            steps, crossings, hop = passes * (s.n - 1), passes * (s.nodes - 1), c["ring_hop"][wire]
            if s.nodes > 1:
                hop = max(hop, c["ring_proxy"][wire])
            network = c["tree_network_hop" if s.per_node == 1 else "ring_network_hop"][wire]
            latency = c["ring_base"][wire] + (steps - crossings) * hop + crossings * network
        if s.collective == "all_reduce" and s.nodes > 1:
            channels = 2 * self.paths
            is_past = call(">=", s.size, c["ring_plateau_bytes"] * s.n * channels)
            latency = latency * (1 + (c["ring_plateau"][wire] - 1) * is_past)
        cap = (self.ll_cap, self.paths * c["ring_ll128_cap"], math.inf)[wire]
        bus = call("min", self.inside, self.rail * s.rails) * c["ring_share"][wire]
        return latency, call("min", bus, cap) * (s.n / max(steps, 1))

    def _chain_latency(self, wire: int) -> float:
        """Calls overlap if all channels take the ranks in one order, so NCCL then counts a single hop."""
        s, c = self.s, self.c
        kind = "network_hop" if s.nodes > 1 else "hop"
        if count_rings(s.group) == 1:
            return float(c["ring_base"][wire] + c[f"ring_{kind}"][wire])
        hop = c[f"tree_{kind}" if WIRES[wire] == "simple" else f"ring_{kind}"][wire]
        return float(c["ring_base"][wire] + s.n * hop)

    def _tree(self, wire: int) -> tuple[float, Expr]:
        s, c = self.s, self.c
        hops = (s.per_node - 1) * c["tree_hop"][wire] + self._depth * c["tree_network_hop"][wire]
        bus = call("min", c["tree_loss"] * self._tree_paths, self.paths * c["tree_cap"][self.scale])
        cap = (self.ll_cap, self.paths * c["tree_ll128_cap"][self.scale], math.inf)[wire]
        bus = call("min", bus * c["tree_share"][wire], cap)
        if s.per_node == 1:
            bus *= c["lone_tree_loss"]
        return c["tree_base"][wire] + 2 * hops, bus * self._tree_factor(wire) / 2

    def _pat(self, wire: int) -> tuple[float, Expr]:
        c = self.c
        rounds = self._depth * c["tree_network_hop"][wire] / c["pat_hop_divisor"]
        return c["pat_base"] + rounds + self.s.n * c["pat_rank"], self._tree_paths * c["pat_share"]

    @property
    def _tree_paths(self) -> Expr:
        """The bandwidth of all the paths that NCCL finds for trees. On two nodes a NIC counts twice."""
        return call("min", self.inside, self.rail * self.s.rails * (2 if self.s.nodes == 2 else 1))

    def _tree_factor(self, wire: int) -> Expr:
        """NCCL's correction for medium sizes, as a sum of steps. It is 1 outside its table."""
        factor = number(1)
        for power, (below, above) in enumerate(pairwise([1, *self.c[f"{WIRES[wire]}_tree_factors"], 1])):
            if above != below:
                factor += (above - below) * call(">=", self.s.size, _FIRST_FACTOR_SIZE * 2**power)
        return factor

    def _nvls(self, wire: int) -> tuple[float, Expr]:
        return self.c["nvls_base"], self._through_switch(number(math.inf))

    def _nvls_tree(self, wire: int) -> tuple[float, Expr]:
        s, c = self.s, self.c
        head = call("min", self.rail * (2 if s.nodes == 2 else 1), c["nvls_tree_cap"][self.scale])
        latency = c["nvls_base"] + 2 * self._depth * c["nvls_tree_network_hop"]
        bandwidth = self._through_switch(head * s.rails)
        if self.library.gpu == "blackwell" and self.library.cpu != "arm":
            bandwidth *= self._tree_factor(wire)
        return latency, bandwidth

    def _nvls_sharp(self, wire: int) -> tuple[float, Expr]:
        latency = self.c["nvls_base"] + self.c["nvls_network_hop"]
        return latency, self._through_switch(2 * self.rail * self.s.rails)

    def _sharp(self, wire: int) -> tuple[float, Expr]:
        """NCCL's tables for this were not read. It is taken as a tree one deep that sends each byte once."""
        s, c = self.s, self.c
        latency = c["tree_base"][wire] + 2 * (s.per_node - 1) * c["tree_hop"][wire] + c["nvls_network_hop"]
        return latency, call("min", self.inside / 2, self.rail * s.rails) * c["tree_loss"]

    def _through_switch(self, out: Expr) -> Expr:
        s = self.s
        inside = self.inside * (2 * self.c["nvls_share"] * (s.per_node - 1) / s.per_node)
        return call("min", inside, out) * (s.n / (2 * (s.n - 1)))

    @property
    def _depth(self) -> int:
        return int(math.log2(self.s.nodes))
