"""How near synthesized schedules come to the bound, how long they take to find, and what the bound costs."""

from __future__ import annotations

import json
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import costmodel
import validation
from benchmarks.timing import Row, medians, run_process

NEAR = 1.1
MOST_MIB = 2048
Machine = dict[str, Any]


def one_level(topology: str, shape: object, **more: object) -> Machine:
    level = {"name": "net", "topology": topology, "shape": shape, "bandwidth": "100 GB/s", "latency": "1 us"}
    return {"levels": [level | more]}


def damaged_mesh(width: int, failures: int, seed: int) -> Machine:
    pairs = [(k, k + 1) for k in range(width**2) if (k + 1) % width]
    pairs += [(k, k + width) for k in range(width**2 - width)]
    failed = [{"from": a, "to": b, "failed": True} for a, b in random.Random(seed).sample(pairs, failures)]
    return one_level("mesh", f"{width}x{width}", links=failed)


def random_graph(n: int, seed: int) -> Machine:
    """A random tree with further links, to an average of five at a rank, of 25 to 400 GB/s."""
    draw = random.Random(seed)
    pairs = {(draw.randrange(k), k) for k in range(1, n)}
    while len(pairs) < 2.5 * n:
        a, b = sorted(draw.sample(range(n), 2))
        pairs.add((a, b))
    links = [{"from": a, "to": b, "bandwidth": f"{25 << draw.randrange(5)} GB/s"} for a, b in sorted(pairs)]
    return one_level("graph", n, links=links)


FAMILIES = {
    "meshes 4x4, 6x6, 3x3x3": [one_level("mesh", shape) for shape in ("4x4", "6x6", "3x3x3")],
    "tori 4x4, 6x6, 3x3x3": [one_level("torus", shape) for shape in ("4x4", "6x6", "3x3x3")],
    "three 6x6 meshes with 6 failed links": [damaged_mesh(6, 6, seed) for seed in range(3)],
    "six random graphs of 12 to 32 ranks": [random_graph(12 + 4 * seed, seed) for seed in range(6)],
}


def study(machine: object, collective: str, size: str = "1 GiB") -> dict[str, Any]:
    return {"machine": machine, "collective": collective, "algorithm": "synthesized", "size": size}


def gap_to_bound() -> Iterator[Row]:
    for family, machines in FAMILIES.items():
        ratios: dict[str, list[float]] = {}
        for machine in machines:
            bounds = {}
            for collective in ("all_gather", "reduce_scatter", "all_reduce"):
                row = validation.simulate(study(machine, collective)).iloc[0]
                bounds[collective] = sum(bounds.values()) if collective == "all_reduce" else row.bound_s
                ratios.setdefault(collective, []).append(row.time_s / bounds[collective])
        for collective, to_bound in ratios.items():
            of = "the two bounds together" if collective == "all_reduce" else "bound_s"
            yield (
                f"{collective} on {family}",
                f"at worst {max(to_bound):.3f} x {of}",
                f"{NEAR}",
                max(to_bound) <= NEAR,
            )
        row = validation.simulate(study(machines[0], "all_to_all")).iloc[0]
        yield (
            f"all_to_all on the first of {family}",
            f"{row.time_s / row.bound_s:.3f} x bound_s",
            "none",
            True,
        )


def speed() -> Iterator[Row]:
    """A process of its own finds the schedules, compiles them and prices one point."""
    cases = [
        ("a 16x16 torus", one_level("torus", "16x16"), 10),
        ("a random graph of 256 ranks", random_graph(256, 0), 10),
        ("sip6's 768 ranks", "sip6", 60),
    ]
    code = "import costmodel, json, sys; assert costmodel.sweep(json.loads(sys.argv[1])).feasible[0]"
    for what, machine, most in cases:
        for collective in ("all_gather", "all_reduce"):
            done = run_process([sys.executable, "-c", code, json.dumps(study(machine, collective, "16 MiB"))])
            yield (
                f"{collective} on {what}, from the start of Python",
                f"{done.seconds:.1f} s, {done.peak_mib:.0f} MiB",
                f"{most} s, {MOST_MIB} MiB",
                done.seconds <= most and done.peak_mib <= MOST_MIB,
            )


def cost_of_the_bound() -> Iterator[Row]:
    model = costmodel.compile("sip6", collective="all_gather", algorithm="hierarchical", over=["cube", "sip"])
    draw = np.random.default_rng(0)
    point = {f"{level}.bandwidth": draw.uniform(1e10, 1e12, 10**6) for level in ("cube", "sip")}
    time, bound = medians(lambda: model.evaluate(point), lambda: model.evaluate(point, of="bound_s"))
    yield (
        "bound_s at a million pairs of bandwidths",
        f"{bound / time:.2f} x time_s",
        "1.5",
        bound <= 1.5 * time,
    )


def measure() -> list[Row]:
    return [*cost_of_the_bound(), *gap_to_bound(), *speed()]
