"""The formula of a training step against the event engine, which runs every pass of small jobs."""

from __future__ import annotations

from typing import Any

import numpy as np

import costmodel
import validation
from benchmarks.timing import Row
from costmodel.planning.layouts import SEARCHED, every_layout
from costmodel.studies.architecture_reader import read_model
from costmodel.studies.training import RECOMPUTE
from costmodel.workloads.transformer.layout import JobLayout

MACHINE = {
    "name": "small",
    "levels": [
        {"name": "gpu", "topology": "switch", "shape": 2, "bandwidth": "200 GB/s", "latency": "1 us"},
        {
            "name": "node",
            "topology": "switch",
            "shape": 4,
            "bandwidth": "25 GB/s",
            "latency": "2 us",
            "rails": 2,
        },
    ],
    "memories": {"hbm": {"bandwidth": "2 TB/s", "capacity": "80 GiB", "slot_bandwidth": "1e9 GB/s"}},
    "protocols": {"plain": {"algorithms": ["ring", "direct"]}},
    "compute_rate": "100 TFLOP/s",
    "compute": {"step_overhead": 0},  # It would hide part of the error.
}
DENSE = {"layers": 5, "hidden": 2048, "heads": 16, "kv_heads": 4, "ffn": 4096, "gated": True, "vocab": 8192}
_GPUS, _SEQ, _BATCH, _EACH = 8, 4096, 4, 20


def small_jobs() -> list[dict[str, Any]]:
    """Seeded draws from every layout of a dense model, and of one with experts."""
    random, found = np.random.default_rng(0), []
    for model in (DENSE, DENSE | {"experts": 4, "top_k": 2}):
        layouts = every_layout(JobLayout(read_model(model), "bf16", _SEQ, _BATCH), _GPUS, {})
        for k in random.choice(len(layouts.tp), _EACH, replace=False):
            keys = {key: getattr(layouts, key)[k].item() for key in SEARCHED}
            keys |= {
                "recompute": RECOMPUTE[keys["recompute"]],
                "model": model,
                "seq": _SEQ,
                "global_batch": _BATCH,
            }
            found.append({"machine": MACHINE, "chunks": 1, "columns": ["time_s"], "training": keys})
    return found


def measure() -> list[Row]:
    errors = [
        abs(costmodel.sweep(job).time_s[0] / validation.simulate(job).time_s[0] - 1) for job in small_jobs()
    ]
    median, high, worst = np.quantile(errors, [0.5, 0.95, 1])
    return [
        (f"{len(errors)} layouts on {_GPUS} ranks: median", f"{median:.2%}", "0.5%", median <= 0.005),
        ("95th percentile", f"{high:.1%}", "5%", high <= 0.05),
        ("worst", f"{worst:.1%}", "none", True),
    ]
