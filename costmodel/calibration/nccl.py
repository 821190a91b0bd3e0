"""Protocols like NCCL's, for any machine: what they carry, where a fit starts, and how far it may stray.

The starts are from NCCL's own model (src/graph/tuning.cc, v2.27.7). Every collective has its own protocols,
as it has its own kernels, but like figures are tied, so what one collective shows carries over to the rest.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

from costmodel.calibration.plan import FitPlan, Parameter, rounded_text
from costmodel.inputs.dtypes import DTYPES
from costmodel.inputs.expressions import number
from costmodel.inputs.units import BANDWIDTH, NUMBER, TIME
from costmodel.machines import Level, Machine, change_machine, load_machine
from schedules.network import TOPOLOGIES

_US = 1e-6
_REDUCED_IN_SWITCH = ["fp16", "bf16", "fp32", "fp64", "int32", "uint32", "int64", "uint64"]
_LINKS_A_HOP = {TOPOLOGIES["switch"]: 2, TOPOLOGIES["fat_tree"]: 4}


class _Wire(NamedTuple):
    """Microseconds to launch, for a hop inside a node and for one between nodes; and the share of a link."""

    launch: float
    local_hop: float
    network_hop: float
    efficiency: float


# "ll1" is LL on one channel: NCCL drops channels for small messages, which then start sooner and go slower.
_RING = {
    "ll1": _Wire(6, 0.55, 2.5, 0.01),
    "ll": _Wire(6.6, 0.6, 2.7, 0.3),
    "ll128": _Wire(14, 1.9, 4, 0.7),
    "simple": _Wire(8.4, 3.4, 14, 0.8),
}
_TREE = {"ll": _Wire(6.8, 0.6, 5, 0.2), "ll128": _Wire(14, 1.25, 8.5, 0.6), "simple": _Wire(8.4, 4, 14, 0.75)}
_SWITCH = {"nvls": _Wire(25, 0.6, 14, 0.7)}
_PAIRS = {
    "ll1": _RING["ll1"],
    "ll": _RING["ll"],
    "simple": _Wire(14, 0.6, 4, 0.8),
}  # NCCL has no model of these.


class _Family(NamedTuple):
    """`local` and `network` multiply the efficiency of the innermost level and of the others.

    They make up for what NCCL does and the plain algorithm does not. `{rails}` is the number of the level's
    rails that a node's ranks reach: NCCL runs a ring or a tree over each. A count of hops stands for
    pipelining, by which the hops of a chain or a tree carry the buffer at the same time and not in turn.
    `{few}` is the loss of bandwidth in a small group, and `{narrow}` that in summing single bytes.
    """

    name: str
    algorithm: str
    collectives: tuple[str, ...]
    wires: dict[str, _Wire]
    kin: str  # Families of one kin run the same kind of kernel.
    local: tuple[str, ...] = ("{few}",)
    network: tuple[str, ...] = ("{rails}",)


_FAMILIES = (
    _Family("all_reduce", "ring", ("all_reduce",), _RING, "ring", ("{few}", "{narrow}")),
    _Family("all_gather", "ring", ("all_gather",), _RING, "ring"),
    _Family("reduce_scatter", "ring", ("reduce_scatter",), _RING, "ring", ("{few}", "{narrow}")),
    _Family(
        "chain", "ring", ("broadcast", "reduce"), _RING, "ring",
        ("max(1, n_ranks - n_nodes)",), ("{rails}", "max(1, n_nodes - 1)"),
    ),
    _Family(
        "tree", "double_binary_tree", ("all_reduce",), _TREE, "tree",
        ("max(1, n_ranks / n_nodes - 1)",), ("{rails}", "max(1, log2(n_nodes))"),
    ),
    # A rank's own share also goes up to the switch and back.
    _Family("switch", "in_network", ("all_reduce",), _SWITCH, "switch", ("n_ranks / (n_ranks + 1)",), ()),
    _Family("all_to_all", "direct", ("all_to_all",), _PAIRS, "pairs", network=()),
    _Family("send", "direct", ("send_recv", "gather", "scatter", "barrier"), _PAIRS, "pairs", (), ()),
)  # fmt: skip

# Spreads of a figure's logarithm: shared by all protocols, by one wire in one kin, and the protocol's own.
_SPREADS = {
    "launch_latency": (0.5, 0.5, 0.15),
    "latency": (0.7, 0.7, 0.2),
    "efficiency": (0.3, 0.3, 0.1),
    "ramp": (1.5, 1.5, 0.5),
}
_RAMP = 0.3 * _US
_FEW = 0.5
_HIDDEN = 20
_PEER = (0.5 * _US, 3 * _US)


def nccl_plan(machine: Machine) -> FitPlan:
    """The protocols take over the machine's own latencies: `return_latencies` hands them back after a fit."""
    families = [family for family in _FAMILIES if _applies(family, machine)]
    protocols = {
        f"{family.name}_{wire}": {"algorithms": [family.algorithm], "collectives": list(family.collectives)}
        for family in families
        for wire in family.wires
    }
    changes: dict[str, object] = dict.fromkeys(_latencies(machine), "0 s")
    changes |= {f"{v.name}.in_network": _REDUCED_IN_SWITCH for v in machine.levels if v.in_network == DTYPES}
    document = {"name": machine.name, **change_machine(machine, changes).document, "protocols": protocols}
    plan = FitPlan(load_machine(document))
    few = {
        kin: plan.add(Parameter(f"{kin}(small_groups)", NUMBER, _FEW, 1.0))
        for kin in dict.fromkeys(family.kin for family in families if "{few}" in family.local)
    }
    growth = plan.add(Parameter("all_to_all(growth_with_peers)", NUMBER, 1.0, 0.1))
    for family in families:
        for wire in family.wires:
            _add_protocol(plan, family, wire, f"n_ranks / (n_ranks + {few.get(family.kin)})", growth)
    # NCCL's kernels read, add and write while they send, so little of the time for that shows.
    for setting in (
        "reduce_bandwidth",
        *(f"{memory}.slot_bandwidth" for memory in list(machine.memories)[:1]),
    ):
        if math.isfinite(machine[setting]):
            plan.fit(Parameter(setting, BANDWIDTH, _HIDDEN * machine[setting], 1.0))
    return plan


def return_latencies(fitted: Machine, original: Machine) -> Machine:
    """Give the machine back as much of each of its own latencies as every protocol has. No time changes."""
    changes = {}
    for setting in _latencies(original):
        names = [f"{protocol}.{setting}" for protocol in fitted.protocols]
        latencies = [original.definitions[setting], *(fitted.definitions[n] for n in names)]
        common = min(float(latency.value) if latency.op == "number" else 0.0 for latency in latencies)
        if common:
            changes[setting] = rounded_text(common, TIME)
            changes |= {n: rounded_text(fitted[n] - common, TIME) for n in names}
    return change_machine(fitted, changes)


def _latencies(machine: Machine) -> list[str]:
    of_levels = [f"{level.name}.latency" for level in machine.levels]
    none = number(0, TIME)
    return [
        s for s in ("launch_latency", "step_latency", *of_levels) if machine.definitions.get(s, none) != none
    ]


def _applies(family: _Family, machine: Machine) -> bool:
    if family.kin == "switch":
        return any(level.in_network for level in machine.levels)
    return family.kin != "tree" or len(machine.levels) > 1


def _add_protocol(plan: FitPlan, family: _Family, wire: str, few: str, growth: str) -> None:
    protocol, figures, levels = f"{family.name}_{wire}", family.wires[wire], plan.base.levels

    def fit(level: Level | None, figure: str, start: float, factors: tuple[str, ...] = ()) -> None:
        key = f"{level.name}.{figure}" if level else figure
        everywhere, alike, own = _SPREADS[figure]
        ties: dict[Hashable, float] = {key: everywhere, (key, family.kin, wire): alike}
        dimension, most = (NUMBER, 1.0) if figure == "efficiency" else (TIME, math.inf)
        plan.fit(Parameter(f"{protocol}.{key}", dimension, start, own, ties, most), factors)

    fit(None, "launch_latency", figures.launch * _US)
    narrow = ""
    if "{narrow}" in family.local:
        name = f"{protocol}.{levels[0].name}.efficiency(single_bytes)"
        narrow = plan.add(Parameter(name, NUMBER, 1.0, 0.15, {("narrow", family.name): 0.15}))
        narrow += " ** (itemsize == 1)"
    if family.name == "all_to_all":
        _add_peers(plan, protocol, growth)
    for k, level in enumerate(levels):
        hop = figures.network_hop if k else figures.local_hop
        rails = f"ceil(n_ranks / n_nodes * {level.name}.rails / {plan.base.network.strides[k]})"
        factors = tuple(
            f.format(rails=rails, few=few, narrow=narrow) for f in (family.network if k else family.local)
        )
        fit(level, "latency", hop * _US / _LINKS_A_HOP.get(type(level.topology), 1))
        fit(level, "efficiency", figures.efficiency, factors)
        fit(level, "ramp", _RAMP)


def _add_peers(plan: FitPlan, protocol: str, growth: str) -> None:
    """An all-to-all is a send and a receive for each peer, and each takes time to set up.

    `growth` is a power near 1: peers are set up in batches, and the later ones are further away.
    """
    peers = {"local_peer": "(n_ranks / n_nodes - 1)"}
    if len(plan.base.levels) > 1:
        peers["remote_peer"] = "(n_ranks - n_ranks / n_nodes)"
    parts = []
    for (where, count), start in zip(peers.items(), _PEER, strict=False):
        parameter = Parameter(f"{protocol}.step_latency({where})", TIME, start, 0.7, {where: 2.0})
        parts.append(f"{plan.add(parameter)} * {count} ** {growth}")
    plan.formulas[f"{protocol}.step_latency"] = " + ".join(parts)
