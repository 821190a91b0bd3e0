"""What one dead PE costs a mesh, and what routers that copy and add gain."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

import costmodel
from benchmarks.timing import Row

BANDWIDTH, HOP, STEP = 4e9, 1e-9, 5e-9
SIZES = {"4 KiB": 2**12, "256 MiB": 2**28}
SIDES = {"hierarchical": (4, 16, 64, 256, 1024), "lrab": (4, 16, 64, 256), "auto": (3, 4, 8, 16, 64)}
MOST_SLOWDOWN = 2.2


def wafer(side: int, **level: Any) -> dict[str, Any]:
    mesh = {"name": "pe", "topology": "mesh", "shape": [side, side], "bandwidth": BANDWIDTH, "latency": HOP}
    return {"levels": [mesh | level], "step_latency": STEP}


def all_reduce(algorithm: str, side: int, failed: list[int]) -> np.ndarray:
    study = {"machine": wafer(side, failed=failed), "collective": "all_reduce", "algorithm": algorithm}
    sweep = {"sweep": {"size": list(SIZES.values())}, "columns": ["time_s"]}
    return costmodel.sweep(study | sweep).time_s.to_numpy()


def dead_pe(algorithm: str, side: int) -> Row:
    """The worst of a PE in a corner, on an edge, diagonally next to a corner, and in the middle."""
    places = {0, side // 2, side + 1, side // 2 * (side + 1)}
    healthy, start = all_reduce(algorithm, side, []), time.process_time()
    worst = np.max([all_reduce(algorithm, side, [place]) for place in places], axis=0) / healthy
    seconds = (time.process_time() - start) / len(places)
    ratios = ", ".join(f"{ratio:.2f} at {size}" for ratio, size in zip(worst, SIZES, strict=True))
    what = f"{algorithm} on {side}x{side} with one dead PE, over the healthy time"
    return what, f"{ratios} (priced in {seconds:.1f} s)", f"{MOST_SLOWDOWN}", worst.max() <= MOST_SLOWDOWN


def routers(side: int = 16, size: int = 2**12) -> list[Row]:
    study = {"collective": "broadcast", "size": size}
    with_routers = costmodel.sweep(
        study | {"machine": wafer(side, in_network=True), "algorithm": "in_network"}
    )
    ideal = with_routers.time_s[0] / (size / BANDWIDTH + 2 * (side - 1) * HOP + STEP)
    gain = costmodel.sweep(study | {"machine": wafer(side), "algorithm": "hierarchical"}).time_s[0]
    gain /= with_routers.time_s[0]
    where = f"a broadcast of 4 KiB on {side}x{side} routers"
    return [
        (f"{where}, over one link's time and the hops", f"{ideal:.3f}", "1", abs(ideal - 1) < 1e-9),
        (f"hierarchical in one chunk, over {where}", f"{gain:.1f}", "none", True),
    ]


def measure() -> list[Row]:
    return [dead_pe(algorithm, side) for algorithm, sides in SIDES.items() for side in sides] + routers()
