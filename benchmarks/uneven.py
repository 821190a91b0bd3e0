"""Large studies whose ranks differ, so that little symmetry helps. Each is a whole process."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.timing import Row, design_space_seconds, run_process

_LINKS = {"bandwidth": "4 GB/s", "latency": "1 ns"}
_LINES = [{"name": name, "topology": "line", "shape": 750, **_LINKS} for name in "xy"]
_MESH = [{"name": "pe", "topology": "mesh", "shape": "750x750", **_LINKS}]
_DATACENTRES = {"name": "dc", "topology": "full", "shape": 2, "bandwidth": "100 Gb/s", "latency": "10 ms"}
_JOB = {"model": "llama3-405b", "gpus": 32768, "seq": 8192, "global_batch": 4096, "sequence_parallel": True}

# Each with its limit, in times `design-space`.
STUDIES: dict[str, tuple[float, dict[str, Any]]] = {
    "a tree on 16,384 GPUs": (
        4,
        {"machine": "dgx_h100", "node.shape": 2048}
        | {"collective": "all_reduce", "algorithm": "multi_tree", "size": "64 MiB"},
    ),
    "an all-to-all on 4,096 GPUs with a failed NIC": (
        5,
        {"machine": "dgx_h100", "node.shape": 512, "collective": "all_to_all", "size": "1 GiB"}
        | {"node.links": [{"from": 5, "to": "switch", "rail": 3, "failed": True}]},
    ),
    "rings along the rows and then the columns of a 750x750 wafer": (
        8,
        {"machine": {"levels": _LINES, "step_latency": "5 ns"}, "dtype": "fp32", "algorithm": "ring"}
        | {"program": [{"collective": "all_reduce", "size": "1 KiB", "over": axis} for axis in "xy"]},
    ),
    "hierarchical on a 750x750 mesh": (
        8,
        {"machine": {"levels": _MESH, "step_latency": "5 ns"}, "dtype": "fp32", "algorithm": "hierarchical"}
        | {"collective": "all_reduce", "size": "1 KiB"},
    ),
    "an all-to-all on a 32x32 mesh": (
        10,
        {"machine": "wafer", "die.shape": "32x32", "collective": "all_to_all", "size": "64 MiB"},
    ),
    "a training step on 32,768 GPUs in two datacentres": (
        10,
        {
            "machine": {
                "extends": "dgx_h100",
                "levels": [{"name": "node", "shape": 2048}, _DATACENTRES | {"rails": 512}],
            },
            "training": _JOB | {"tp": 8, "zero": 3, "recompute": "full"},
        },
    ),
}


def measure() -> list[Row]:
    plain, rows = design_space_seconds(), []
    for what, (limit, study) in STUDIES.items():
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "study.yaml")).write_text(json.dumps(study))
            command = [sys.executable, "-m", "costmodel", "sweep", str(path), "-o", f"{folder}/out.csv"]
            run_process(command)  # Fills numba's cache.
            run = run_process(command)
        measured = (
            f"{run.seconds / plain:.1f} times design-space ({run.seconds:.1f} s), {run.peak_mib:,.0f} MiB"
        )
        rows.append(
            (what, measured, f"{limit} times, 1 GiB", run.seconds <= limit * plain and run.peak_mib <= 1024)
        )
    return rows
