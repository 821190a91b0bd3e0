"""The latencies and efficiencies of one NCCL algorithm and protocol, from the library's fitted parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from costmodel.inputs.dtypes import dtype_itemsize
from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.machines.library import WIRE_LATENCY, WIRES, Library, parameter
from costmodel.programs.library.estimates import ll_cap
from costmodel.programs.library.spread import Spread
from schedules.collectives import COLLECTIVES

_PATTERNS = {"ring": "ring", "tree": "tree", "nvls_tree": "tree", "pat": "tree"}
_PAYLOAD = {"ll": 1 / 2, "ll128": 120 / 128, "simple": 1}  # The rest of each line is flags.
_CHANNELS_PER_NIC = 4  # NCCL doubles the channels of a NIC's path twice.


def kernel_parameters(s: Spread, kernel: str, wire: str, library: Library) -> dict[str, Expr]:
    """The parameters of a `Transport`, by name."""
    constants = library.constants
    # How many channels an LL call could fill. It uses one at least.
    filled = s.size / (constants["ll_channel_bytes"] * (1 if kernel == "tree" else s.n))
    parameters = {"launch_latency": parameter("launch") + _set_up(s, kernel, filled, constants)}
    if kernel == "pairs":
        remote = (s.n - _on_a_host(s, constants)) / max(s.n - 1, 1)
        parameters["send_overhead"] = _mix(
            parameter("peer_overhead"), parameter("remote_peer_overhead"), remote
        )
    if (kernel in ("pairs", "nvls") or (kernel, wire) == ("ring", "simple")) and s.n > 1:
        # Filling the pipeline, whose chunks grow with the size.
        ramp = parameter("nvls_ramp" if kernel == "nvls" else "ramp")
        passes = 2 if (kernel, s.collective) == ("ring", "all_reduce") else s.top_k
        parameters["launch_latency"] += call("sqrt", ramp * passes * s.size / s.slowest)
    proxy = _proxy(s, kernel, wire, filled)
    for k in s.levels:
        level, links = s.machine.levels[k].name, s.links_a_hop(k, _PATTERNS.get(kernel, "far"))
        is_network = k > 0
        efficiency_of = _inter_node_efficiency if is_network else _intra_node_efficiency
        efficiency = efficiency_of(s, kernel, wire, filled)
        if is_network and wire == "ll" and kernel != "pairs":  # NCCL's limit for a host, whatever its NICs.
            host = 1e9 * ll_cap(library, s.nodes)
            efficiency = call("min", efficiency, host / (s.across * s.rails))
        if is_network:
            latency = (parameter("network_hop") + proxy) / links
            if kernel == "pat":
                latency /= constants["pat_hop_divisor"]
        else:
            if kernel.startswith("nvls"):
                hop = number(0)
            else:
                hop = parameter("ll_hop" if kernel == "pairs" else f"{wire}_hop")
            if kernel == "ring" and s.nodes > 1:  # Every step of a ring waits for a proxy somewhere.
                hop = call("max", hop, proxy)
            latency = call("max", hop / links - name(WIRE_LATENCY), 0)
        if kernel == "tree" or (is_network and kernel not in ("ring", "pairs", "pat")):
            rail = s.across if is_network else s.inside / s.rails
            held = _held_at_a_hop(s, wire, is_network, constants)
            latency += call("min", held, s.size / s.rails) / (rail * efficiency * links)
            if is_network and wire == "ll128":
                # Each chunk also costs a step of the proxy. That halves the rate of the smallest, much as
                # NCCL's own factors for medium sizes say.
                efficiency *= held / (held + proxy * rail * efficiency)
        parameters |= {f"{level}.latency": latency, f"{level}.efficiency": efficiency}
    return parameters


def _on_a_host(s: Spread, constants: Mapping[str, Any]) -> int:
    """The most ranks of the group on one host. A rack-scale NVLink domain has several hosts."""
    if s.machine.levels[0].size <= constants["largest_host"]:
        return s.per_node
    return int(np.bincount(s.members // int(constants["rack_host"])).max())


def _set_up(s: Spread, kernel: str, filled: Expr, constants: Mapping[str, Any]) -> Expr:
    """What a kernel adds to the launch. It grows until a second channel is in use."""
    if kernel.startswith("nvls"):
        return parameter("nvls_launch")
    if kernel == "pat":  # One thread works out a step for each rank's block in turn.
        return parameter("pat_step") * s.n
    if kernel == "pairs":
        return parameter("pair_launch") * call("min", s.to_a_peer / constants["pair_channel_bytes"], 1)
    return parameter("channel_launch") * call("min", call("max", filled - 1 / 2, 0) / (3 / 2), 1)


def _proxy(s: Spread, kernel: str, wire: str, filled: Expr) -> Expr:
    """The time for a CPU thread to pass one step to a NIC, for all the channels that it serves."""
    if wire == "simple":
        return parameter("simple_proxy")
    if kernel == "pairs":
        return parameter("proxy")
    served = (
        _CHANNELS_PER_NIC
        if wire == "ll128"
        else call("min", call("max", filled * 2 / max(s.rails, 2), 1), _CHANNELS_PER_NIC)
    )
    return parameter("proxy") + parameter("channel_proxy") * (served - 1)


def _held_at_a_hop(s: Spread, wire: str, is_network: bool, constants: Mapping[str, Any]) -> Expr:
    """The most bytes on one rail that a hop of a tree takes in before it passes them on.

    A NIC is handed whole chunks, and so is a GPU that runs Simple. LL and LL128 have a flag in each line, so
    a GPU passes lines on as they arrive.
    """
    index = WIRES.index(wire)
    if wire != "simple" and not is_network:
        return number(_CHANNELS_PER_NIC * constants["line_bytes"][index])
    largest = parameter("tree_chunk") * constants["chunk_share"][index]
    return _ll128_chunk(s, largest) if wire == "ll128" else largest


def _ll128_chunk(s: Spread, largest: Expr) -> Expr:
    """NCCL shrinks a tree's chunks to keep its pipeline full (calcCollChunking in enqueue.cc).

    It halves them up to three times until a channel has 64 * steps / per_node of them, and twice more until
    it has a quarter as many. This is the same rule without the rounding to powers of two.
    """
    steps = 1 + int(math.log2(s.nodes)) + 0.1 * s.per_node
    wanted = s.size / s.rails / (64 * steps / s.per_node)
    chunk = call("max", call("min", wanted, largest), call("min", 4 * wanted, largest / 8))
    return call("max", chunk, largest / 32)


def _intra_node_efficiency(s: Spread, kernel: str, wire: str, filled: Expr) -> Expr:
    """The fraction of an intra-node link's bandwidth that the kernel achieves."""
    if kernel.startswith("nvls"):  # A rank's own slice also goes up to the switch and back.
        carried = 1 + 1 / s.per_node
        efficiency = call("min", parameter("nvls_efficiency") * carried, 1)
        return efficiency / carried if kernel == "nvls" else efficiency * parameter("nvls_tree_efficiency")
    if kernel == "pairs":
        share = (
            number(1) if s.collective == "send_recv" else (s.n - 1) / (s.n - 1 + parameter("pair_local_copy"))
        )
        return parameter("pair_efficiency") * share * _PAYLOAD[wire]
    steps = max(s.n - 1, 1) * (2 if s.collective == "all_reduce" else 1)
    local_step = parameter("local_sum" if COLLECTIVES[s.collective].reduces else "local_copy")
    efficiency = parameter(f"{wire}_efficiency") * steps / (steps + local_step)
    if COLLECTIVES[s.collective].reduces and dtype_itemsize(s.dtype) == 1:
        efficiency *= parameter("byte_sum_efficiency")
    if wire == "ll":
        efficiency *= call("min", call("max", filled, 1) / parameter("ll_channels"), 1)
    return efficiency * (parameter("cluster_efficiency") if s.nodes > 1 else 1)


def _inter_node_efficiency(s: Spread, kernel: str, wire: str, filled: Expr) -> Expr:
    """The fraction of a NIC's bandwidth that the kernel achieves."""
    payload = number(_PAYLOAD[wire])
    if kernel == "pairs":
        key = "send_efficiency" if s.collective == "send_recv" else "pair_network_efficiency"
        return parameter(key) * payload
    if wire == "ll":  # Few channels use few of the rails.
        payload *= call("min", call("max", filled, 1) / s.rails, 1)
    if kernel == "ring":
        return parameter("network_efficiency") * payload
    return parameter("pat_efficiency" if kernel == "pat" else "tree_efficiency") * payload


def _mix(first: Expr, second: Expr, share: float) -> Expr:
    if share == 0:
        return first
    if share == 1:
        return second
    return first * (1 - share) + second * share
