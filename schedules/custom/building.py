"""One call from an algorithm's name to its schedule, with no machine."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

import numpy as np

from schedules.algorithm import Algorithm
from schedules.algorithms import by_name, find
from schedules.collectives import COLLECTIVES, Request
from schedules.custom.functions import Function
from schedules.custom.loading import function_algorithm, is_custom, load_algorithm
from schedules.errors import InputError, suggest
from schedules.limits import MAX_CHUNKS, MAX_RANKS
from schedules.network import TOPOLOGIES, Network, group_of
from schedules.routing import Routing
from schedules.site import Site, Speeds
from schedules.steps.pieces import whole_number
from schedules.steps.schedule import Schedule

DEFAULT_RANKS = 8

AnyAlgorithm = str | os.PathLike[str] | Algorithm | Function


def build(
    algorithm: AnyAlgorithm,
    collective: str | None = None,
    ranks: int | Sequence[int] | None = None,
    root: int | str | None = None,
    chunks: int = 1,
    routing: Routing | None = None,
) -> Schedule:
    """A schedule with its pieces recorded, for `verify`, `run_on_buffers` and `format_schedule`.

    `algorithm` is a built-in's name, an MSCCL file, `file.py:function` or a function; all but built-ins are
    verified here. `ranks` is a count or a shape: the sizes of levels, each a ring, innermost first. The
    defaults are an MSCCL file's own, or else an all-reduce on 8 ranks. `routing` is that of a dispatch or a
    combine. Raises `InputError`.
    """
    algorithm = algorithm_of(algorithm)
    if ranks is None:
        ranks = algorithm.default_ranks or DEFAULT_RANKS
    return build_on(_site_of_rings(ranks), algorithm, collective, root, chunks, routing)


def build_on(
    site: Site,
    algorithm: Algorithm,
    collective: str | None,
    root: int | str | None,
    chunks: int,
    routing: Routing | None = None,
) -> Schedule:
    """`build`, for a group of a machine's ranks."""
    collective = _collective(collective or algorithm.default_collective or "all_reduce")
    if root is None and algorithm.default_root:
        root = algorithm.default_root
    group = group_of(site.network, site.members)
    chunks = whole_number(chunks, "chunks", 1, MAX_CHUNKS)
    root, routing = _root(root, collective, group.size), (routing or Routing()).on(site.network)
    request = Request(collective, group, root, chunks, site=site, routing=routing)
    return algorithm.build(request, follow_data=True)


def algorithm_of(algorithm: AnyAlgorithm) -> Algorithm:
    """The algorithm that a name, a file or a function stands for."""
    if isinstance(algorithm, Algorithm):
        return algorithm
    if not isinstance(algorithm, str | os.PathLike):
        return function_algorithm(algorithm)
    spec = os.fspath(algorithm)
    if is_custom(spec):
        return load_algorithm(spec)
    if built_in := find(_normalized(spec)):
        return built_in
    raise InputError(
        f'"{spec}" is not a built-in algorithm, an MSCCL file.xml or file.py:function. '
        + suggest(spec, by_name())
    )


def _normalized(name: object) -> str:
    return str(name).strip().lower().replace("-", "_")


def _collective(spelling: str) -> str:
    for name in COLLECTIVES:
        if name.replace("_", "") == _normalized(spelling).replace("_", ""):
            return name
    raise InputError(f'"{spelling}" is not a collective. {suggest(spelling, COLLECTIVES)}')


def _site_of_rings(ranks: int | Sequence[int]) -> Site:
    given = ranks if isinstance(ranks, list | tuple) and ranks else [ranks]
    shape = [whole_number(size, "the number of ranks", 1, MAX_RANKS) for size in given]
    n = whole_number(math.prod(shape), "the number of ranks", 1, MAX_RANKS)
    names = tuple(f"level {level}" for level in range(len(shape)))
    rails = tuple(math.prod(shape[:level]) for level in range(len(shape)))
    network = Network(names, tuple(TOPOLOGIES["ring"]((size,)) for size in shape), rails)
    return Site(network, np.arange(n), Speeds())


def _root(root: int | str | None, collective: str, n: int) -> int | str:
    rooted = COLLECTIVES[collective].rooted
    if root is None:
        return 0 if rooted else "center"
    if not rooted and _normalized(root) in ("center", "corner"):
        return _normalized(root)
    return whole_number(root, "the root", 0, n - 1)
