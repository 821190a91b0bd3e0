"""How quickly a `Problem` answers one point, and `optimize` finds a front."""

from __future__ import annotations

import time

import numpy as np

from benchmarks.timing import Row, medians, report
from costmodel.search import Problem, optimize

_SPAN = {"from": "32 GB/s", "to": "1024 GB/s", "scale": "log"}
_CALLS = 200
POWER_BUDGET = {
    "machine": "sip6",
    "algorithm": "hierarchical",
    "slots": 2,
    "program": [
        {"collective": "all_reduce", "size": "1 MiB"},
        {"collective": "all_gather", "size": "4 MiB"},
        {"collective": "all_to_all", "size": "768 KiB"},
    ],
    "pe.energy": "0.1 pJ/bit",
    "cube.energy": "0.3 pJ/bit * sqrt(cube.bandwidth / (128 GB/s))",
    "sip.energy": "2 pJ/bit * sqrt(sip.bandwidth / (128 GB/s))",
    "tcm.energy": "0.1 pJ/bit",
    "hbm.energy": "4 pJ/bit",
    "idle_power": "0.2 W",
    "sweep": {"cube.bandwidth": _SPAN, "sip.bandwidth": _SPAN},
    "metrics": {
        "area": "(0.04 * cube.n_links * cube.bandwidth + sip.n_links * sip.bandwidth) * 0.1 mm2 / (1 GB/s)",
        "power": "energy_J / time_s",
    },
    "constraints": ["area <= 1100 mm2", "power <= 900 W"],
    "objectives": ["time_s", "energy_J"],
}


def measure() -> list[Row]:
    start = time.process_time()
    front = optimize(POWER_BUDGET)
    front_s = time.process_time() - start

    problem, points = Problem(POWER_BUDGET), np.random.default_rng(0).uniform(0.3, 0.7, (_CALLS, 2))
    point_s = medians(lambda: [problem.evaluate(x) for x in points])[0] / _CALLS
    return [
        (
            "one point of a Problem of three collectives",
            f"{point_s * 1e6:.0f} us",
            "200 us",
            point_s <= 200e-6,
        ),
        (
            f"its front of {len(front)} designs, checked with the exact engine",
            f"{front_s:.1f} CPU seconds",
            "10 s",
            front_s <= 10,
        ),
    ]


if __name__ == "__main__":
    report(measure())
