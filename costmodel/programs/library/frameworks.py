"""The kernels that training and serving frameworks run in place of NCCL's, and their parameters.

Their GPU threads write to their peers' memory and post to the NICs themselves, so no CPU proxy takes part.
"""

from __future__ import annotations

from collections.abc import Iterator

from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.machines.library import HIGH_THROUGHPUT, LOW_LATENCY, WIRE_LATENCY, Library, parameter
from costmodel.programs.library.kernels import KernelConfig
from costmodel.programs.library.spread import Spread
from schedules.algorithms import by_name
from schedules.collectives import ROUTED

# DeepEP's queues pass on a few tokens at a time. In 8 chunks, an eighth of the shorter stage is not hidden.
_FORWARDING_CHUNKS = 8
_MICROSECOND = 1e-6


def framework_configs(library: Library, s: Spread) -> Iterator[KernelConfig]:
    """Those for a call. An all-reduce has them only where its ranks can map each other's memory."""
    algorithms = by_name()
    if s.collective in ROUTED:
        chunks = _FORWARDING_CHUNKS if 1 < len(s.group.nodes) < s.n else 1
        yield KernelConfig("exchange", LOW_LATENCY, algorithms["direct"])
        yield KernelConfig("exchange", HIGH_THROUGHPUT, algorithms["forwarding"], chunks)
        if s.nodes == 1:  # TensorRT-LLM's kernels for one NVLink domain send a token to a rank once.
            yield KernelConfig("exchange", LOW_LATENCY, algorithms["forwarding"])
    elif s.collective == "all_reduce" and s.nodes == 1 and s.n > 1 and (library.nvlink or s.n == 2):
        yield KernelConfig("one_shot", LOW_LATENCY, algorithms["one_shot"])
        yield KernelConfig("two_shot", LOW_LATENCY, algorithms["direct"])


def framework_parameters(s: Spread, config: KernelConfig) -> dict[str, Expr]:
    """The parameters of a `Transport`, by name."""
    if config.kernel != "exchange":
        hop = _hop_in_a_node(s)
        return {
            "launch_latency": parameter("shot_launch"),
            **_on_level(s, 0, hop, parameter("shot_efficiency")),
        }
    parameters = {"launch_latency": _exchange_launch(s, config.wire)}
    for k in s.levels:
        if k == 0:
            parameters |= _on_level(s, k, number(0), _exchange_efficiency(s, config.wire))
        else:
            hop = parameter(f"{config.wire}_network_hop") / s.links_a_hop(k, "far")
            parameters |= _on_level(s, k, hop, parameter("exchange_network_efficiency"))
    return parameters


def all_reduce_estimate(s: Spread, config: KernelConfig) -> Expr:
    """Latency plus bytes over bandwidth, in microseconds, to set against NCCL's estimates of its own."""
    hops, buffers = (1, s.n - 1) if config.kernel == "one_shot" else (2, 2 * (s.n - 1) / s.n)
    latency = parameter("shot_launch") + hops * parameter("shot_hop")
    return (latency + buffers * s.size / (s.inside * parameter("shot_efficiency"))) / _MICROSECOND


def _on_level(s: Spread, k: int, latency: Expr, efficiency: Expr) -> dict[str, Expr]:
    level = s.machine.levels[k].name
    return {f"{level}.latency": latency, f"{level}.efficiency": efficiency}


def _hop_in_a_node(s: Spread) -> Expr:
    """What each link adds to its own latency, so that the data and then a flag take `shot_hop`."""
    return call("max", parameter("shot_hop") / s.links_a_hop(0, "far") - name(WIRE_LATENCY), 0)


def _exchange_launch(s: Spread, wire: str) -> Expr:
    """A high-throughput kernel first agrees with each other node on how many tokens it will get."""
    if wire == LOW_LATENCY:
        return parameter("low_latency_launch")
    return parameter(f"{s.collective}_launch") + parameter("node_handshake") * (s.nodes - 1)


def _exchange_efficiency(s: Spread, wire: str) -> Expr:
    """The share of a link in a node. The same threads copy the tokens that stay on their rank, as slowly."""
    efficiency = parameter(f"{wire}_efficiency")
    if wire == HIGH_THROUGHPUT:  # It leaves most SMs to the computing that it overlaps.
        efficiency = call("min", efficiency, parameter("exchange_sms") * parameter("sm_bandwidth") / s.inside)
    return efficiency * (1 - 1 / s.per_node) if s.per_node > 1 else efficiency
