"""Hypothesis strategies for small machines and one-point studies, as mappings like those of their files."""

from __future__ import annotations

import math
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from hypothesis import assume
from hypothesis import strategies as st

from costmodel.studies.work import read_collective
from schedules.algorithm import Algorithm
from schedules.algorithms import built_in
from schedules.collectives import COLLECTIVES, ROUTED
from schedules.custom import CustomAlgorithm
from schedules.custom.building import AnyAlgorithm, algorithm_of
from schedules.network import TOPOLOGIES
from validation.applicability import Shape, accepted_shapes, applies

__all__ = ["groups", "machines", "sizes", "studies"]

_LEVELS = ("inner", "middle", "outer")
_TIERED = ("fat_tree", "dragonfly")
_GRIDS = ("torus", "mesh", "ring", "line")
_MEMORIES = ("near", "far")

bandwidths = st.integers(1, 1000).map("{} GB/s".format)
latencies = st.one_of(st.integers(1, 5000), st.integers(0, 20)).map("{} ns".format)
factors = st.sampled_from((1.0, 0.95, 0.5, 0.3))
sometimes = st.sampled_from((False, False, False, True))


def sizes() -> st.SearchStrategy[int]:
    """Bytes, evenly by order of magnitude: from none, and fewer than ranks, to above 4 GiB."""
    return st.sampled_from((12, 20, 24, 16, 8, 28, 33, 4, 1)).flatmap(
        lambda bits: st.integers(2**bits // 16, 2**bits)
    )


@st.composite
def machines(draw: st.DrawFn, most_ranks: int = 12, sharing: bool = True) -> dict[str, Any]:
    """One to three levels of any topology. Without `sharing`, rails are not few and memories not shared."""
    levels: list[dict[str, Any]] = []
    inner = 1
    for name in _LEVELS[: draw(st.integers(1, len(_LEVELS)))]:
        if 2 * inner <= most_ranks:
            level = draw(_levels(name, most_ranks // inner, sharing))
            if sharing and draw(st.booleans()):
                level["rails"] = draw(st.integers(1, inner) | st.integers(inner, 3 * inner))
            for link in level.get("links", ()) if sharing else ():
                link |= draw(_faults(level.get("rails", inner)))
            levels.append(level)
            inner *= _size(level)
    return draw(_machines_of(levels, sharing))


@st.composite
def _machines_of(draw: st.DrawFn, levels: list[dict[str, Any]], sharing: bool) -> dict[str, Any]:
    names = [level["name"] for level in levels]
    optional = {"reduce_bandwidth": bandwidths, "launch_latency": latencies, "step_latency": latencies}
    optional |= {"send_overhead": latencies}
    machine: dict[str, Any] = draw(st.fixed_dictionaries({}, optional=optional)) | {"levels": levels}
    if draw(st.booleans()):
        machine["slots"] = draw(st.integers(1, 4))
    if draw(st.booleans()):
        memories = _MEMORIES[: draw(st.integers(1, len(_MEMORIES)))]
        machine["memories"] = {name: draw(_memories(names, sharing)) for name in memories}
        if draw(st.booleans()):
            machine["home"] = draw(st.sampled_from(memories))
    if draw(sometimes):
        machine["protocols"] = {"fast": draw(_protocols(names))}
    return machine


@st.composite
def groups(draw: st.DrawFn, machine: Mapping[str, Any], sharing: bool = True) -> dict[str, Any]:
    """The settings that say who takes part, and who is late. Without `sharing`, ranks keep their order."""
    names = [level["name"] for level in machine["levels"]]
    live = _live_ranks(machine["levels"])
    n_ranks = len(live)
    style = draw(
        st.sampled_from(
            ("all", "over", "ranks", *(("members", "overlapping", "all but one") if sharing else ()))
        )
    )
    settings: dict[str, Any] = {}
    if style == "over":
        settings["over"] = draw(st.lists(st.sampled_from(names), min_size=1, unique=True))
        settings["concurrent"] = draw(st.booleans())
    elif style == "ranks":
        settings["ranks"] = n_ranks - draw(st.integers(0, n_ranks - 1))
    elif style == "members":
        order, count = draw(st.permutations(live)), draw(st.integers(1, min(3, n_ranks)))
        settings["members"] = [order[k::count] for k in range(count)]
    elif style == "all but one":
        left_out = draw(st.sampled_from(live)) if n_ranks > 1 else None
        settings["members"] = [[rank for rank in live if rank != left_out]]
    elif style == "overlapping":
        group = st.lists(st.sampled_from(live), min_size=min(2, n_ranks), max_size=6, unique=True)
        settings["members"] = draw(st.lists(group, min_size=2, max_size=3))
    if draw(sometimes):
        settings["late"] = draw(st.dictionaries(st.sampled_from(live), latencies, min_size=1, max_size=3))
    return settings


def studies(
    most_ranks: int = 12,
    sharing: bool = True,
    algorithm: AnyAlgorithm | None = None,
    collective: str | None = None,
) -> st.SearchStrategy[dict[str, Any]]:
    """One point of an algorithm. Without `sharing` many more are uncontended, though routes may still meet.

    `algorithm` is anything that a study may name, and by default any built-in that does the `collective`.
    A function or an MSCCL file gets only studies that it applies to. A built-in may not apply or not fit.
    Finding that out runs the algorithm within each draw, so give the test `settings(deadline=None)`.
    """

    def define() -> st.SearchStrategy[dict[str, Any]]:
        wanted = None if collective is None else read_collective(collective)
        if algorithm is None:
            able = [each for each in built_in().values() if wanted in (None, *each.collectives)]
            return _built_in_studies(able, wanted, most_ranks, sharing)
        chosen = algorithm_of(algorithm)
        if not isinstance(chosen, CustomAlgorithm):
            return _built_in_studies([chosen], wanted, most_ranks, sharing)
        # Draws need these, and hypothesis would count loading them as a slow draw.
        import_module("scipy.sparse.csgraph")
        built_in()
        shapes: dict[str, list[Shape]]
        if chosen.default_ranks:
            shapes = {wanted or chosen.collectives[0]: [(chosen.default_ranks,)]}
        else:
            shapes = accepted_shapes(chosen, wanted, most_ranks) or {wanted or "all_reduce": []}
        return _applicable_studies(chosen, shapes, most_ranks, sharing).map(
            lambda study: study | {"algorithm": algorithm}
        )

    return st.deferred(define)  # So that hypothesis does not count the trials as a slow draw.


@st.composite
def _built_in_studies(
    draw: st.DrawFn, able: list[Algorithm], collective: str | None, most_ranks: int, sharing: bool
) -> dict[str, Any]:
    chosen = draw(st.sampled_from(able))
    study = draw(_any_groups(chosen, most_ranks, sharing))
    return draw(_with_work(study, chosen, collective or draw(st.sampled_from(chosen.collectives))))


@st.composite
def _applicable_studies(
    draw: st.DrawFn, chosen: Algorithm, shapes: Mapping[str, list[Shape]], most_ranks: int, sharing: bool
) -> dict[str, Any]:
    """Any study if the algorithm takes it, or else one on a shape that it is known to accept.

    Filtering alone would fail hypothesis's health checks for an algorithm that takes few groups.
    """
    collective = draw(st.sampled_from(list(shapes)))
    study = draw(_with_work(draw(_any_groups(chosen, most_ranks, sharing)), chosen, collective))
    _make_room(study["machine"])
    if applies(study):
        return study
    assume(shapes[collective])
    levels = draw(_levels_of_shape(draw(st.sampled_from(shapes[collective]))))
    machine = draw(_machines_of(levels, sharing))
    _make_room(machine)
    study = draw(_with_work({"machine": machine, "algorithm": chosen}, chosen, collective))
    if applies(study):
        return study
    # It may insist on the default root, on one chunk, or on a network that can reduce.
    study = {key: value for key, value in study.items() if key not in ("root", "chunks")}
    for level in levels:
        _enable_in_network(level)
    assume(applies(study))
    return study


@st.composite
def _any_groups(draw: st.DrawFn, chosen: Algorithm, most_ranks: int, sharing: bool) -> dict[str, Any]:
    """The start of a study: a machine, the algorithm, and who takes part."""
    is_custom, ranks = isinstance(chosen, CustomAlgorithm), chosen.default_ranks
    machine = draw(machines(most_ranks, sharing))
    on_routers = chosen.name == "in_network" and draw(st.booleans())
    if chosen.needs_grid or on_routers:  # It would otherwise seldom apply.
        for level in machine["levels"]:
            if level["topology"] not in _GRIDS:
                _make_a_grid(level, draw(st.sampled_from(_GRIDS)))
    if not ranks and draw(st.booleans() if chosen.follows_axes or on_routers else sometimes):
        level = draw(st.sampled_from(machine["levels"]))
        members = st.integers(0, _size(level) - 1)
        level["failed"] = draw(
            st.lists(members, min_size=int(_size(level) > 2), max_size=_size(level) // 3, unique=True)
        )
    if ranks and (copies := -(-ranks // math.prod(map(_size, machine["levels"])))) > 1:
        top = {"name": "top", "topology": "switch", "shape": copies}  # An MSCCL file needs all its ranks.
        machine["levels"].append(top | {"bandwidth": draw(bandwidths), "latency": draw(latencies)})
    study: dict[str, Any] = {"machine": machine, "algorithm": chosen if is_custom else chosen.name}
    study |= {"ranks": ranks} if ranks else draw(groups(machine, sharing))
    if on_routers:
        for level in machine["levels"]:
            level["in_network"] = True
    elif chosen.name == "in_network":  # It would otherwise seldom apply.
        level = draw(st.sampled_from(machine["levels"]))
        _enable_in_network(level)
        if "members" not in study and "ranks" not in study:
            study["over"] = [level["name"]]
    elif chosen.teams and not is_custom:
        for level in machine["levels"]:
            _enable_in_network(level)
    return study


@st.composite
def _with_work(
    draw: st.DrawFn, start: Mapping[str, Any], chosen: Algorithm, collective: str
) -> dict[str, Any]:
    """A study with its collective, and all that describes that."""
    is_custom, ranks = isinstance(chosen, CustomAlgorithm), chosen.default_ranks
    study, machine = {**start, "collective": collective}, start["machine"]
    study |= {"size": draw(sizes()), "dtype": draw(st.sampled_from(("fp16", "fp32", "int8")))}
    if chosen.pipelined:  # Slots matter only where there are more chunks than slots.
        study["chunks"] = draw(st.integers(1, 4)) + machine.get("slots", 0) * draw(st.integers(0, 1))
    if "memories" in machine:
        study["buffer_kind"] = draw(st.sampled_from(list(machine["memories"])))

    group_sizes = _group_sizes(study)
    if COLLECTIVES[collective].rooted and ranks:
        study["root"] = chosen.default_root
    elif COLLECTIVES[collective].rooted and "members" not in study and "ranks" not in study:
        study["root"] = draw(st.sampled_from(_live_ranks(_taking_part(study))))
    elif COLLECTIVES[collective].rooted:
        study["root"] = draw(st.integers(0, min(group_sizes) - 1))
    elif chosen.name == "lrab":
        study["root"] = draw(st.sampled_from(("center", "corner")))
    if collective in ROUTED:
        study |= draw(routings())
    takes_traffic = collective == "all_to_all" and chosen.takes_traffic and not is_custom
    if takes_traffic and len(group_sizes) == 1 and draw(st.booleans()):
        (n,) = group_sizes
        row = st.lists(st.sampled_from((0.125, 0.0, 0.3, 1.0)), min_size=n, max_size=n)
        study["traffic"] = draw(st.lists(row, min_size=n, max_size=n))
    return study


@st.composite
def routings(draw: st.DrawFn) -> dict[str, int]:
    """The settings of a dispatch or a combine. With a limit on nodes, any one rank has a token's experts."""
    top_k = draw(st.sampled_from((4, 1, 2, 8)))
    if draw(st.booleans()):
        return {"top_k": top_k, "experts": top_k + draw(st.integers(0, 40))}
    return {"top_k": top_k, "experts": draw(st.integers(2**12, 2**13)), "max_nodes": draw(st.integers(1, 3))}


def _enable_in_network(level: dict[str, Any]) -> None:
    if level["topology"] != "fat_tree":
        level |= {"topology": "switch", "shape": _size(level)}
        level.pop("oversubscription", None)
    level |= {"in_network": True, "links": []}


def _make_a_grid(level: dict[str, Any], topology: str) -> None:
    level |= {"topology": topology, "links": []}
    for key in level.keys() - {"name", "topology", "shape", "bandwidth", "latency", "ramp", "rails", "links"}:
        del level[key]


def _make_room(machine: dict[str, Any]) -> None:
    """Take away the limits that would make a point infeasible whatever its algorithm."""
    for level in machine["levels"]:
        level.pop("radix", None)
    for memory in machine.get("memories", {}).values():
        memory.pop("capacity", None)


@st.composite
def _levels_of_shape(draw: st.DrawFn, shape: Shape) -> list[dict[str, Any]]:
    topologies = st.sampled_from(("switch", "ring", "full", "line"))
    levels = []
    for name, size in zip(_LEVELS, shape, strict=False):
        level = {"name": name, "topology": draw(topologies), "shape": size}
        levels.append(level | {"bandwidth": draw(bandwidths), "latency": draw(latencies)})
    return levels


@st.composite
def _levels(draw: st.DrawFn, name: str, most: int, sharing: bool) -> dict[str, Any]:
    # Only a full network gives each of a rank's partners a link of its own.
    is_full = not sharing and draw(st.sampled_from((True, True, False)))
    topology = "full" if is_full else draw(st.sampled_from(list(TOPOLOGIES)))
    shape = [draw(st.sampled_from([n for n in (4, 3, 2, 6, 5, 8, 7, 1) if n <= most]))]
    n_axes = {"fat_tree": draw(st.integers(2, 3)), "dragonfly": 3}
    n_axes |= dict.fromkeys(("mesh", "torus"), draw(st.integers(1, 3)))
    if topology in _TIERED:  # Leave ranks for the other axes.
        shape = [draw(st.integers(1, min(2, most)))]
    while len(shape) < n_axes.get(topology, 1):
        shape.append(draw(st.sampled_from([n for n in (2, 3, 4, 1) if n * math.prod(shape) <= most])))
    level: dict[str, Any] = {"name": name, "topology": topology, "shape": "x".join(map(str, shape))}
    level |= {"bandwidth": draw(bandwidths), "latency": draw(latencies)}
    if topology in _TIERED:
        ratios = [draw(st.sampled_from((1, 2, 3.5))) for _ in shape[1:]]
        level["oversubscription"] = ratios if topology == "fat_tree" and len(ratios) > 1 else ratios[0]
    if topology == "fat_tree" and sharing and draw(st.booleans()):
        level["spine"] = "shared"
    if topology == "fat_tree" and draw(
        st.booleans()
    ):  # Mostly enough ports, so that most points have a time.
        level["radix"] = draw(st.sampled_from((64, 16, 9, 6, 4, 2)))
    if topology == "fat_tree" and sharing and draw(st.booleans()):
        level |= {
            "routing": "ecmp",
            "queue_pairs": draw(st.sampled_from((1, 2, 4))),
            "seed": draw(st.integers(0, 9)),
        }
    if draw(sometimes):
        level["ramp"] = draw(latencies)

    pairs: list[tuple[int, int | str]] = []
    if topology == "graph":  # A tree, so that it is connected, and then a few more links.
        pairs = [(member, draw(st.integers(0, member - 1))) for member in range(1, shape[0])]
        pairs += [(m, m - 1) for m in range(1, shape[0]) if (m, m - 1) not in pairs and draw(st.booleans())]
    elif shape[0] > 1 and draw(sometimes):
        member = draw(st.integers(1, shape[0] - 1))
        pairs = [(member, "switch" if topology in ("switch", *_TIERED) else member - 1)]
    parameters = st.fixed_dictionaries({}, optional={"bandwidth": bandwidths, "latency": latencies})
    links = [{"from": a, "to": b, **draw(parameters)} for a, b in pairs]
    return {**level, "links": links} if links else level


def _faults(rails: int) -> st.SearchStrategy[dict[str, Any]]:
    """A failure is mostly on one rail, so that the machine seldom falls apart."""
    on_one = st.fixed_dictionaries({"rail": st.integers(0, rails - 1), "failed": st.booleans()})
    return st.one_of(st.just({}), st.just({}), on_one, st.fixed_dictionaries({"failed": sometimes}))


def _memories(levels: list[str], sharing: bool) -> st.SearchStrategy[dict[str, Any]]:
    optional: dict[str, st.SearchStrategy[Any]] = {
        "latency": latencies,
        "slot_bandwidth": bandwidths,
        "capacity": st.sampled_from(("64 MiB", "256 KiB", "4 KiB")),
        "reserved": st.sampled_from(("1 KiB", "4 KiB")),
        "per": st.sampled_from(levels),
    }
    return st.fixed_dictionaries(
        {"bandwidth": bandwidths, "shared": sometimes if sharing else st.just(False)}, optional=optional
    )


def _protocols(levels: list[str]) -> st.SearchStrategy[dict[str, Any]]:
    optional: dict[str, st.SearchStrategy[Any]] = {"launch_latency": latencies, "step_latency": latencies}
    for level in levels:
        optional |= {
            f"{level}.efficiency": factors,
            f"{level}.latency": latencies,
            f"{level}.ramp": latencies,
        }
    return st.fixed_dictionaries({"efficiency": factors}, optional=optional)


def _size(level: Mapping[str, Any]) -> int:
    return math.prod(map(int, str(level["shape"]).split("x")))


def _group_sizes(study: Mapping[str, Any]) -> set[int]:
    if "members" in study:
        return set(map(len, study["members"]))
    return {study.get("ranks") or len(_live_ranks(_taking_part(study)))}


def _taking_part(study: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [level for level in study["machine"]["levels"] if level["name"] in study.get("over", _LEVELS)]


def _live_ranks(levels: list[dict[str, Any]]) -> list[int]:
    ranks, stride = [0], 1
    for level in levels:
        members = [member for member in range(_size(level)) if member not in level.get("failed", ())]
        ranks = [member * stride + rank for member in members for rank in ranks]
        stride *= _size(level)
    return ranks
