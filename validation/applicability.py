"""Finding out where a user's algorithm applies. Only running it tells: it refuses by `NotApplicable`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from costmodel.studies import load_study
from costmodel.workloads.structures import Structures
from schedules.algorithm import Algorithm
from schedules.collectives import COLLECTIVES
from schedules.custom.building import build
from schedules.errors import InputError, NotApplicable

Shape = tuple[int, ...]  # The members of each level, innermost first.

_MOST_TRIED = 16  # Ranks, in every shape of up to three levels.
_LARGER: Sequence[Shape] = [
    *((n,) for n in range(2, 65)),
    *itertools.product((2, 4, 8), repeat=2),
    (4, 4, 4),
]


def applies(study: Mapping[str, Any]) -> bool:
    """Whether a study of one point gets a schedule, and no failure cuts a group in two.

    A wrong schedule counts, so that the user's test is left to find it.
    """
    try:
        design = Structures(load_study(study)).designs[()]
        for job in design.jobs:
            job.compact_schedule()
        for group in design.groups if design.machine.network.has_failures else ():
            design.machine.network.routes(np.full(len(group), group[0]), group)
    except NotApplicable:
        return False
    except InputError:
        return True
    return bool(design.jobs)


@cache
def accepted_shapes(algorithm: Algorithm, collective: str | None, most_ranks: int) -> dict[str, list[Shape]]:
    """Some groups that it accepts, by collective. They are larger than `most_ranks` only if they must be.

    A function that accepts every collective never looked at which it was given, so only those count that it
    computes correctly on some group.
    """
    collectives = [collective] if collective else list(COLLECTIVES)
    for shapes in (_shapes_up_to(min(most_ranks, _MOST_TRIED)), _LARGER):
        accepted, right = _try(algorithm, collectives, shapes)
        if len(accepted) == len(COLLECTIVES):
            accepted = {name: accepted[name] for name in right or ["all_reduce"]}
        if accepted:
            return {name: _runnable(algorithm, name, shapes) for name, shapes in accepted.items()}
    return {}


def _runnable(algorithm: Algorithm, collective: str, shapes: list[Shape]) -> list[Shape]:
    """Those on which a machine of switches can run it: an in-network step needs its ranks on one switch."""

    def study(shape: Shape) -> dict[str, Any]:
        switch = {"topology": "switch", "bandwidth": 1e9, "latency": 0, "in_network": True}
        levels = [switch | {"name": f"level_{k}", "shape": size} for k, size in enumerate(shape)]
        return {"machine": {"levels": levels}, "algorithm": algorithm, "collective": collective, "size": 1}

    return [shape for shape in shapes if applies(study(shape))]


def _try(
    algorithm: Algorithm, collectives: Sequence[str], shapes: Sequence[Shape]
) -> tuple[dict[str, list[Shape]], list[str]]:
    """The shapes that it accepts for each collective, and the collectives that it gets right on one."""
    accepted: dict[str, list[Shape]] = {}
    right = []
    for collective, shape in itertools.product(collectives, shapes):
        try:
            build(algorithm, collective, shape)
        except NotApplicable:
            continue
        except InputError:
            pass
        else:
            right.append(collective)
        accepted.setdefault(collective, []).append(shape)
    return accepted, right


def _shapes_up_to(most_ranks: int) -> list[Shape]:
    """The smallest first, since hypothesis shrinks towards the start of a list."""
    sizes = range(2, most_ranks + 1)
    shapes = (shape for n_levels in (1, 2, 3) for shape in itertools.product(sizes, repeat=n_levels))
    return sorted((shape for shape in shapes if math.prod(shape) <= most_ranks), key=math.prod)
