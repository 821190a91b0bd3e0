"""NCCL's own estimate of a call's time, in microseconds. It decides what runs, not how long that takes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from costmodel.inputs.expressions import Expr, call, number
from costmodel.machines.library import WIRES
from costmodel.programs.library.spread import Spread

_GB = 1e9
# NCCL's topology search splits a rail into two paths above these GB/s: the first with up to four rails.
_SPLIT_PATH, _WIDE_PATH = 25, 50


class Estimates:
    """Latency plus size over bandwidth, as in NCCL's graph/tuning.cc. Bandwidths are in GB/s."""

    def __init__(self, spread: Spread, constants: Mapping[str, Any]) -> None:
        self.s, self.c = spread, constants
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
        models = {
            "ring": self._ring, "tree": self._tree, "sharp": self._sharp,
            "nvls": self._nvls, "nvls_tree": self._nvls_tree, "nvls_sharp": self._nvls_sharp,
        }  # fmt: skip
        latency, bandwidth = models[kernel](WIRES.index(wire))
        time = latency + self.s.size / (1000 * bandwidth)
        loses_precision = (
            kernel == "ring" and self.s.dtype.startswith("fp8") and self.s.n > self.c["fp8_ring_ranks"]
        )
        return time * self.c["fp8_ring_penalty"] if loses_precision else time

    def _ring(self, wire: int) -> tuple[float, Expr]:
        s, c = self.s, self.c
        passes = 2 if s.collective == "all_reduce" else 1
        steps = s.n if s.collective in ("broadcast", "reduce") else passes * (s.n - 1)
        crossings, hop = passes * (s.nodes - 1), c["ring_hop"][wire]
        if s.nodes > 1:
            hop = max(hop, c["ring_proxy"][wire])
        network = c["tree_network_hop" if s.per_node == 1 else "ring_network_hop"][wire]
        latency = c["ring_base"][wire] + (steps - crossings) * hop + crossings * network
        if s.nodes == 1 and s.collective in ("broadcast", "reduce"):
            latency = c["ring_base"][wire] + hop
        if passes == 2 and s.nodes > 1:
            latency *= c["ring_plateau"][wire]
        cap = (c["ll_cap"][self.scale], self.paths * c["ring_ll128_cap"], math.inf)[wire]
        bus = call("min", self.inside, self.rail * s.rails) * c["ring_share"][wire]
        return latency, call("min", bus, cap) * (s.n / max(steps, 1))

    def _tree(self, wire: int) -> tuple[float, Expr]:
        s, c = self.s, self.c
        hops = (s.per_node - 1) * c["tree_hop"][wire] + self._depth * c["tree_network_hop"][wire]
        reach = self.rail * s.rails * (2 if s.nodes == 2 and s.per_node > 1 else 1)
        bus = call(
            "min", c["tree_loss"] * call("min", self.inside, reach), self.paths * c["tree_cap"][self.scale]
        )
        cap = (c["ll_cap"][self.scale], self.paths * c["tree_ll128_cap"][self.scale], math.inf)[wire]
        # In place of NCCL's correction table, which lowers a tree's bandwidth at medium sizes.
        power = call("floor", call("log2", call("max", s.size, 1)))
        octaves_from_dip = call("max", 0, c["tree_dip_from"][wire] - power, power - c["tree_dip_to"][wire])
        factor = call("min", 1, c["tree_dip"][wire] + c["tree_dip_slope"] * octaves_from_dip)
        return c["tree_base"][wire] + 2 * hops, call("min", bus * c["tree_share"][wire], cap) * factor / 2

    def _nvls(self, wire: int) -> tuple[float, Expr]:
        return self.c["nvls_base"], self._through_switch(number(math.inf))

    def _nvls_tree(self, wire: int) -> tuple[float, Expr]:
        s, c = self.s, self.c
        head = call("min", self.rail * (2 if s.nodes == 2 else 1), c["nvls_tree_cap"][self.scale])
        latency = c["nvls_base"] + 2 * self._depth * c["nvls_tree_network_hop"]
        return latency, self._through_switch(head * s.rails)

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
