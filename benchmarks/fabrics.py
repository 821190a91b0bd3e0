"""Fat trees that hash their flows: against a packet simulator, against our own seeds, and their speed."""

from __future__ import annotations

from functools import partial
from random import Random
from typing import Any

import numpy as np

import costmodel
from benchmarks.timing import Row, medians
from validation.references.packets import packet_cases

N_CASES, N_SEEDS = 60, 16
ALGORITHMS = (
    ("all_reduce", "ring"),
    ("all_reduce", "halving_doubling"),
    ("all_reduce", "double_binary_tree"),
    ("all_reduce", "hierarchical"),
    ("all_reduce", "recursive_doubling"),
    ("all_gather", "bruck"),
    ("all_to_all", "pairwise"),
    ("all_to_all", "direct"),
    ("send_recv", "direct"),
    ("broadcast", "binomial_tree"),
)


def hashed_cases(n: int, seed: int) -> list[dict[str, Any]]:
    """Collectives on up to 128 ranks, in one group or several, placed in order, strided or at random."""
    return [_case(Random(f"{seed}/{k}"), *ALGORITHMS[k % len(ALGORITHMS)]) for k in range(n)]


def _case(random: Random, collective: str, algorithm: str) -> dict[str, Any]:
    shape = random.choice(((4, 4), (8, 4), (4, 8), (8, 8), (16, 4), (16, 8), (4, 4, 2), (8, 2, 4)))
    ratios = [random.choice((1, 1, 2, 4)) for _ in shape[1:]]
    level = {
        "name": "net",
        "topology": "fat_tree",
        "shape": list(shape),
        "oversubscription": ratios if len(ratios) > 1 else ratios[0],
        "bandwidth": 50e9,
        "latency": 1e-6,
        "routing": "ecmp",
        "queue_pairs": random.choice((1, 1, 2, 4, 8)),
    }
    ranks = np.arange(np.prod(shape))
    placements = ranks, ranks.reshape(-1, shape[0]).T.ravel(), random.sample(list(ranks), len(ranks))
    n_groups = max(random.choice((1, 1, 2, 4)), len(ranks) // 32 if collective == "all_to_all" else 1)
    return {
        "machine": {"levels": [level]},
        "collective": collective,
        "algorithm": algorithm,
        "chunks": random.choice((1, 8)) if algorithm == "double_binary_tree" else 1,
        "members": np.reshape(random.choice(placements), (n_groups, -1)).tolist(),
        "size": 2 ** random.randint(20, 28),
    }


def seeds_of(study: dict[str, Any]) -> np.ndarray:
    return costmodel.sweep(study | {"sweep": {"net.seed": range(N_SEEDS)}}, engine="exact").time_s.to_numpy()


def against_htsim() -> list[Row]:
    errors: dict[bool, list[float]] = {True: [], False: []}
    for case in packet_cases():
        errors[case.is_hashed].append(abs(costmodel.sweep(case.study).time_s[0] / case.time_s - 1))
    (median, worst), sprayed = (np.percentile(errors[is_hashed], (50, 100)) for is_hashed in (True, False))
    return [
        (f"ECMP against htsim, median error of {len(errors[True])}", f"{median:.1%}", "8%", median <= 0.08),
        ("the same, at worst", f"{worst:.1%}", "30%", worst <= 0.3),
        ("spraying against htsim, median and worst", "{:.1%} and {:.1%}".format(*sprayed), "none", True),
    ]


def against_seeds() -> list[Row]:
    errors, unsolved, covered = [], [], []
    for study in hashed_cases(N_CASES, seed=1):
        row, times = costmodel.sweep(study).iloc[0], seeds_of(study)
        errors.append(abs(row.time_s / times.mean() - 1))
        unsolved.append(abs(costmodel.sweep(study, engine="rough").time_s[0] / times.mean() - 1))
        covered.append(np.mean(np.abs(row.time_s / times - 1) <= row.error_estimate + 1e-9))
    figures, share = np.percentile(errors, (50, 95, 100)), np.mean(covered)
    what = f"the model against the mean of {N_SEEDS} seeds on {N_CASES} cases: median, 95th percentile, worst"
    return [
        (what, "{:.1%}, {:.1%}, {:.1%}".format(*figures), "none", True),
        (
            "the same by the formula alone",
            "{:.1%}, {:.1%}, {:.1%}".format(*np.percentile(unsolved, (50, 95, 100))),
            "none",
            True,
        ),
        ("single seeds within its error estimate", f"{share:.0%}", "90%", share >= 0.9),
    ]


def million_points(routing: str) -> None:
    machine = {
        "machine": "dgx_h100",
        "node.topology": "fat_tree",
        "node.shape": "32x64",
        "node.routing": routing,
    }
    axes = {
        "size": {"from": "1 MiB", "to": "16 GiB", "points": 1000, "scale": "log"},
        "node.bandwidth": {"from": "100 Gb/s", "to": "1600 Gb/s", "points": 1000, "scale": "log"},
    }
    costmodel.sweep({**machine, "collective": "all_to_all", "sweep": axes})


def measure() -> list[Row]:
    sprayed, hashed = medians(partial(million_points, "spray"), partial(million_points, "ecmp"), repeats=3)
    speed = "a million points on 16,384 GPUs, ECMP over spraying", f"{hashed / sprayed:.1f}", "none", True
    return [*against_htsim(), *against_seeds(), speed]
