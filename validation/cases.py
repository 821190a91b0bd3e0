"""Seeded studies in which links are shared, to measure the model's estimate on."""

from __future__ import annotations

import math
from random import Random
from typing import Any

from schedules.algorithm import Algorithm
from schedules.algorithms import built_in
from schedules.errors import InputError, NotApplicable, TooLarge
from validation.engine import EventEngine
from validation.points import design_of

_FEW_RANKS = 32
_MOST_STEPS = 250_000  # Some seconds of simulation.
_ATTEMPTS = 2000
_LEVELS = ("inner", "middle", "outer")
_LINES = (2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
_GRIDS = ((2, 2), (3, 2), (2, 4), (3, 3), (4, 2), (4, 3), (4, 4), (6, 4), (8, 4))
_SHAPES: dict[str, tuple[tuple[int, ...], ...]] = {
    **dict.fromkeys(("switch", "ring", "line", "full"), tuple((size,) for size in _LINES)),
    **dict.fromkeys(("mesh", "torus"), (*_GRIDS, (2, 2, 2), (4, 2, 2), (3, 3, 3), (4, 4, 2))),
    "fat_tree": _GRIDS,
}
_WIDE_LINES = tuple((size,) for size in (48, 64, 100, 128, 256, 384))
_WIDE_GRIDS = ((8, 8), (9, 7), (11, 11), (16, 8), (16, 16), (32, 8), (20, 20), (32, 32))
_WIDE_SHAPES = {
    **dict.fromkeys(("switch", "ring"), _WIDE_LINES),
    **dict.fromkeys(("mesh", "torus"), (*_WIDE_GRIDS, (4, 4, 4), (8, 8, 4))),
    "fat_tree": (*_WIDE_GRIDS, (8, 4, 2), (8, 4, 4)),
}
_TOPOLOGIES = ("switch", "switch", "ring", "ring", "line", "full", "mesh", "torus", "fat_tree")


def contended_cases(n: int, seed: int = 0, ranks: tuple[int, int] = (4, _FEW_RANKS)) -> list[dict[str, Any]]:
    """`n` one-point studies that the event engine calls contended, taking the built-in algorithms in turn.

    They have 1 to 3 unequal levels, 1 KiB to 1 GiB, machines with a number of `ranks` between two bounds, and
    up to 250,000 steps. No time is looked at in choosing them, and a longer list starts with the shorter one.
    """
    algorithms = list(built_in().values())
    return [_contended(Random(f"{seed}/{k}"), algorithms[k % len(algorithms)], ranks) for k in range(n)]


def _contended(random: Random, algorithm: Algorithm, ranks: tuple[int, int]) -> dict[str, Any]:
    while True:
        study = _study(random, algorithm, ranks)
        try:
            jobs = [job for job in design_of(study).jobs if job.compact_schedule().count() <= _MOST_STEPS]
            if any(EventEngine(job).layout.contended for job in jobs):
                return study
        except (NotApplicable, TooLarge):
            continue


def _study(random: Random, algorithm: Algorithm, ranks: tuple[int, int]) -> dict[str, Any]:
    shapes = _shapes(random, *ranks)
    sizes = {name: math.prod(shape) for name, (_, shape) in zip(_LEVELS, shapes, strict=False)}
    study = {
        "machine": _machine(random, shapes),
        # A barrier moves no bytes, so it would be an easy case whatever it shared.
        "collective": random.choice([name for name in algorithm.collectives if name != "barrier"]),
        "algorithm": algorithm.name,
        "size": round(2 ** random.uniform(10, 30)),
        **_groups(random, sizes),
    }
    if algorithm.pipelined:
        study["chunks"] = random.choice((1, 1, 2, 4, 8, 16))
    return study


def _shapes(random: Random, least: int, most: int) -> list[tuple[str, tuple[int, ...]]]:
    wide = _WIDE_SHAPES if most > _FEW_RANKS else {}
    for attempt in range(_ATTEMPTS * 50):
        if not attempt % _ATTEMPTS:  # No machine of so many levels may have that many ranks.
            n_levels = random.randint(1, len(_LEVELS))
        names = random.choices(_TOPOLOGIES, k=n_levels)
        shapes = [(name, random.choice(_SHAPES[name] + wide.get(name, ()))) for name in names]
        if least <= math.prod(math.prod(shape) for _, shape in shapes) <= most:
            return shapes
    raise InputError(f"no machine that is drawn has from {least:,} to {most:,} ranks. Widen that range.")


def _machine(random: Random, shapes: list[tuple[str, tuple[int, ...]]]) -> dict[str, Any]:
    levels, inner = [], 1
    bandwidth, latency = _between(random, 50, 900), _between(random, 20, 1000)
    for name, (topology, shape) in zip(_LEVELS, shapes, strict=False):
        level: dict[str, Any] = {
            "name": name,
            "topology": topology,
            "shape": "x".join(map(str, shape)),
            "bandwidth": f"{bandwidth:.4g} GB/s",
            "latency": f"{latency:.4g} ns",
        }
        if inner > 1 and random.random() < 0.6:
            level["rails"] = random.choice((1, 1, 2, max(1, inner // 2)))
        if topology == "fat_tree":
            ratios = [random.choice((1, 2, 4)) for _ in shape[1:]]
            level["oversubscription"] = ratios if len(ratios) > 1 else ratios[0]
        if topology == "switch":
            level["in_network"] = True
        levels.append(level)
        inner *= math.prod(shape)
        # An outer level is usually, but not always, the slower.
        bandwidth, latency = bandwidth / _between(random, 0.5, 16), latency * _between(random, 0.5, 10)

    machine: dict[str, Any] = {"levels": levels}
    if random.random() < 0.4:
        machine["reduce_bandwidth"] = f"{_between(random, 100, 2000):.4g} GB/s"
    if random.random() < 0.4:
        machine["step_latency"] = f"{_between(random, 10, 2000):.4g} ns"
    if random.random() < 0.25:
        machine["memories"] = {
            "sram": {
                "bandwidth": f"{_between(random, 100, 3000):.4g} GB/s",
                "latency": f"{_between(random, 2, 500):.4g} ns",
                "per": random.choice(levels[:2])["name"],
                "shared": random.random() < 0.25,
            }
        }
        if random.random() < 0.5:
            machine["home"] = "sram"
    if random.random() < 0.25:
        machine["slots"] = random.choice((1, 2, 4, 8))
    return machine


def _groups(random: Random, sizes: dict[str, int]) -> dict[str, Any]:
    n_ranks = math.prod(sizes.values())
    shuffled = random.sample(range(n_ranks), n_ranks)
    style = random.choice(("all", "all", "shuffled", "first", "concurrent", "split"))
    if style == "shuffled":
        return {"members": [shuffled]}
    if style == "first":
        return {"ranks": random.randint(3 if n_ranks <= _FEW_RANKS else n_ranks // 2, n_ranks)}
    if style == "concurrent" and len(sizes) > 1:
        return {"over": random.sample(list(sizes), random.randint(1, len(sizes) - 1)), "concurrent": True}
    if style in ("concurrent", "split"):
        n_groups = random.randint(2, min(4, n_ranks // 2))
        return {"members": [shuffled[k::n_groups] for k in range(n_groups)]}
    return {}


def _between(random: Random, low: float, high: float) -> float:
    """Evenly on a log scale."""
    return low * (high / low) ** random.random()
