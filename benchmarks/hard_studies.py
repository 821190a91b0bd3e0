"""Ordinary studies that are contended, large or both, each as a whole process beside `design-space`."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.timing import Process, Row, design_space_seconds, run_process


def _span(least: str, most: str, points: int) -> dict[str, Any]:
    return {"from": least, "to": most, "points": points, "scale": "log"}


def _million(inner: str, outer: str) -> dict[str, Any]:
    axes = {"size": _span("1 KiB", "1 GiB", 100)}
    for level in (inner, outer):
        axes |= {
            f"{level}.bandwidth": _span("10 GB/s", "500 GB/s", 10),
            f"{level}.latency": _span("50 ns", "5 us", 10),
        }
    return {"collective": "all_reduce", "sweep": axes}


def _nodes(count: int, rails: int) -> dict[str, Any]:
    gpu = {"name": "gpu", "topology": "switch", "shape": 8, "bandwidth": "450 GB/s", "latency": "100 ns"}
    node = gpu | {"name": "node", "shape": count, "bandwidth": "50 GB/s", "latency": "1 us", "rails": rails}
    machine = {"levels": [gpu, node], "launch_latency": "5 us", "reduce_bandwidth": "1 TB/s"}
    return {"machine": machine, **_million("gpu", "node")}


def _layouts() -> dict[str, Any]:
    """A sketch of Llama 3 70B on 512 GPUs: its layers, the sends between stages, and the gradients."""
    shapes = {
        "x": ("tok", "h"),
        "w1": ("h", "2 * f + 10240"),
        "a": ("tok", "2 * f + 10240"),
        "b": ("tok", "f + h"),
    }
    shapes |= {"w2": ("f + h", "h"), "g": ("L * h", "3 * f + 10240 + h"), "act": ("80 * tok", "17 * h")}
    splits = dict.fromkeys(shapes, "column_wise") | {"x": "replicate", "w2": "row_wise"}
    summing = {"all_reduce": "x", "over": "tp", "algorithm": "in_network", "repeat": 2}
    layer = [
        step
        for inputs, output in ((["x", "w1"], "a"), (["b", "w2"], "x"))
        for step in ({"launch": "gemm", "inputs": inputs, "output": output, "repeat": 3}, summing)
    ]
    batch = [{"repeat": "L", "steps": layer}, {"send_recv": "x", "over": "pp", "algorithm": "direct"}]
    return {
        "machine": "nvlink_cluster",
        "node.shape": "32x2",
        "compute_rate": "600 TFLOP/s",
        "dtype": "bf16",
        "groups": {"tp": "tp", "pp": "pp", "dp": "512 / (tp * pp)"},
        "let": {"h": 8192, "f": 28672, "tok": "8192 * mb", "L": "80 / pp", "m": "tp * pp / mb"},
        "sweep": {"tp": [4, 8], "pp": [1, 4, 8], "mb": [1, 2]},
        "tensors": {key: {"shape": shape, "placement": {"tp": splits[key]}} for key, shape in shapes.items()},
        "program": [
            {"repeat": "m + pp - 1", "steps": batch},
            {"all_reduce": "g", "over": "dp", "algorithm": "ring"},
        ],
    }


_SLOW_LINKS = [[{"from": 5, "to": "switch", "bandwidth": rate}] for rate in ("200 Gb/s", "50 Gb/s")]
_MESH = {"name": "n", "topology": "mesh", "shape": "11x11", "bandwidth": "100 GB/s", "latency": "100 ns"}
STUDIES: dict[str, dict[str, Any]] = {
    "auto-64": _nodes(8, 8),
    "hierarchical-two-rails": _nodes(16, 2) | {"algorithm": "hierarchical", "chunks": 4},
    "tree-chunks-slots": _nodes(8, 8) | {"algorithm": "double_binary_tree", "chunks": 16, "slots": 4},
    "sip6-auto": {"machine": "sip6", "over": ["cube", "sip"], **_million("cube", "sip")},
    "sip6-all-pes": {
        "machine": "sip6",
        "algorithm": "hierarchical",
        "sweep": {
            "collective": ["all_reduce", "all_gather", "all_to_all"],
            "buffer_kind": ["tcm", "sram", "hbm"],
            "chunks": [1, 2, 4, 8],
            "size": _span("4 KiB", "64 MiB", 12),
            "pe.bandwidth": _span("128 GB/s", "512 GB/s", 3),
            **{f"{level}.bandwidth": _span("32 GB/s", "512 GB/s", 7) for level in ("cube", "sip")},
            "cube.latency": _span("10 ns", "160 ns", 4),
            "sip.latency": _span("100 ns", "1 us", 4),
        },
    },
    "straggler": {
        "machine": "h100_cluster",
        "network.shape": 64,
        "collective": "all_reduce",
        "size": "1 GiB",
        "sweep": {"network.links": [[], *_SLOW_LINKS], "late.43": ["0 ms", "5 ms"]},
    },
    "llama-layouts": _layouts(),
    "data-parallel-16384": {
        "machine": "h100_cluster",
        "network.shape": 2048,
        "groups": {"tp": 8, "pp": 16, "dp": 128},
        "over": "dp",
        "sweep": {"collective": ["reduce_scatter", "all_gather", "all_reduce"], "size": ["64 MiB", "6 GB"]},
    },
    "mesh-11x11": {
        "machine": {"levels": [_MESH]},
        "collective": "all_to_all",
        "algorithm": "pairwise",
        "size": "16 MiB",
    },
    "chaotic": {
        "machine": "sip6",
        "collective": "all_to_all",
        "algorithm": "hierarchical",
        "chunks": 4,
        "size": 57776,
        **{"pe.bandwidth": "512 GB/s", "cube.bandwidth": "32 GB/s", "sip.bandwidth": "203.1873 GB/s"},
        "sip.latency": "1 us",
        "sweep": {"cube.latency": ["10 ns", "160 ns"]},
    },
}


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:

        def sweep(name: str) -> Process:
            (study := Path(folder, f"{name}.yaml")).write_text(json.dumps(STUDIES[name]))
            return run_process(
                [sys.executable, "-m", "costmodel", "sweep", str(study), "-o", f"{folder}/out.parquet"]
            )

        sweep("auto-64")  # Fills numba's cache.
        plain = design_space_seconds()
        rows: list[Row] = [("design-space", f"{plain:.1f} s", "none", True)]
        for name in STUDIES:
            run = sweep(name)
            most = 15 if name == "sip6-all-pes" else 5
            measured = f"{run.seconds / plain:.1f} times that ({run.seconds:.1f} s), {run.peak_mib:,.0f} MiB"
            target, is_met = f"{most} times, 2 GiB", run.seconds <= most * plain and run.peak_mib < 2048
            if name == "llama-layouts":
                target, is_met = f"{target}, 5 s", is_met and run.seconds < 5
            rows.append((name, measured, target, is_met))
    return rows
