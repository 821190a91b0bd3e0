"""How well a graph's routes are spread, what tiers and failures add to routing, and how a grid is used."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

import numpy as np

import costmodel
from benchmarks.timing import Row, medians
from schedules.network import TOPOLOGIES

LINK = {"bandwidth": 50e9, "latency": 5e-7}
FAILED = [{"from": 5, "to": "switch", "rail": 3, "failed": True}]
CLUSTERS = {
    "three tiers": {"topology": "fat_tree", "shape": "32x16x4"},
    "three tiers and a shared spine": {"topology": "fat_tree", "shape": "32x16x4", "spine": "shared"},
    "a dragonfly": {"topology": "dragonfly", "shape": "8x16x16"},
    "three tiers and a failed NIC": {"topology": "fat_tree", "shape": "32x16x4", "links": FAILED},
}
GRIDS = [
    *(("torus", shape) for shape in ("4x4x4", "4x4x8", "16x16x12")),
    *(("mesh", f"{side}x{side}") for side in (8, 16, 32, 64, 128, 256)),
]
UNEQUAL_AXES = [
    {"name": "x", "topology": "ring", "shape": 8, **LINK},
    {"name": "y", "topology": "ring", "shape": 6, **LINK, "bandwidth": 20e9},
]


def all_to_all(**level: Any) -> float:
    machine = {"levels": [{"name": "net", **LINK, **level}]}
    study = {"machine": machine, "collective": "all_to_all", "algorithm": "direct", "size": 2**30}
    return costmodel.sweep(study).time_s[0]


def graph_against_mesh(names: np.ndarray) -> float:
    mesh = TOPOLOGIES["mesh"]((6, 6))
    ends = zip(*mesh.ends(mesh.links()), strict=True)
    links = [{"from": int(names[a]), "to": int(names[b])} for a, b in ends if a < b]
    return all_to_all(topology="graph", shape=36, links=links) / all_to_all(topology="mesh", shape="6x6")


def routing(**node: Any) -> partial[object]:
    """Each of 16,384 ranks sends to 16 others."""
    gpu = {"name": "gpu", "topology": "switch", "shape": 8, **LINK}
    network = costmodel.load_machine({"levels": [gpu, {"name": "node", **LINK, **node}]}).network
    src = np.arange(network.n_ranks).repeat(16)
    return partial(network.routes, src, np.random.default_rng(0).permutation(src))


def over_bound(collective: str, **settings: Any) -> float:
    study = {"collective": collective, "size": 2**30, "columns": ["time_s", "bound_s"], **settings}
    row = costmodel.sweep(study).iloc[0]
    return float(row.time_s / row.bound_s)


def grids() -> list[Row]:
    cases: dict[str, dict[str, Any]] = {
        f"a {shape} {topology}": {"machine": "torus_pod", "chip.topology": topology, "chip.shape": shape}
        for topology, shape in GRIDS
    }
    cases["an 8x6 torus of 50 and 20 GB/s"] = {"machine": {"levels": UNEQUAL_AXES}}
    rows = []
    for name, settings in cases.items():
        for collective in ("all_gather", "all_reduce"):
            ratio = over_bound(collective, **settings)
            rows.append(
                (f"{collective} on {name}, auto over the bound", f"{ratio:.2f}", "1.10", ratio <= 1.1)
            )

    large = {"machine": "torus_pod", "chip.shape": "16x16x12", "collective": "all_reduce", "size": 2**30}
    start = time.process_time()
    costmodel.sweep(large)
    seconds = time.process_time() - start
    rows.append(("auto on a 16x16x12 torus, with its bound", f"{seconds:.1f} s", "1.5 s", seconds <= 1.5))
    return rows


def measure() -> list[Row]:
    in_order, shuffled = map(graph_against_mesh, (np.arange(36), np.random.default_rng(0).permutation(36)))
    rows = [
        ("all-to-all on a 6x6 mesh as a graph, over the mesh", f"{in_order:.2f}", "1.05", in_order <= 1.05),
        ("the same, with its members shuffled", f"{shuffled:.2f}", "none", True),
    ]
    plain, *others = medians(
        routing(topology="switch", shape=2048), *(routing(**node) for node in CLUSTERS.values()), repeats=3
    )
    for name, seconds in zip(CLUSTERS, others, strict=True):
        rows.append((f"time to route with {name}, over one switch", f"{seconds / plain:.1f}", "none", True))
    return rows + grids()
