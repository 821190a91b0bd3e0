"""Make the SimGrid reference cases of several levels. It runs under the Python that has python3-simgrid:

    /usr/bin/python3 benchmarks/simgrid_cases.py > validation/references/simgrid_networks.jsonl

It imports nothing of costmodel. Every rail of every level is a zone of physical links, in which SimGrid finds
the routes. So a fat tree has single uplinks and D-mod-k routing here, where costmodel pools them.
"""

from __future__ import annotations

import itertools
import json
import math
import multiprocessing
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import simgrid

SIZE = 3 * 2**22
TOLERANCE = 1e-5  # SimGrid's own precision.
OPTIONS = ("network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0", "surf/precision:1e-15")
Round = list[tuple[int, int, float]]  # Sources, destinations and bytes.


class Level(NamedTuple):
    topology: str
    shape: tuple[int, ...]
    bandwidth: float
    latency: float
    rails: int = 1
    oversubscription: tuple[int, ...] = ()
    spine: str | None = None
    links: tuple[dict[str, Any], ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def written(self, name: str) -> dict[str, Any]:
        keys = {key: value for key, value in self._asdict().items() if value or key == "latency"}
        return {"name": name, **keys, "shape": "x".join(map(str, self.shape))}


def gpus(count: int, topology: str = "switch") -> Level:
    return Level(topology, (count,), 120e9, 200e-9)


def nodes(topology: str, shape: tuple[int, ...], rails: int, *ratios: int, **more: Any) -> Level:
    return Level(topology, shape, 25e9, 1e-6, rails, ratios, **more)


def link(a: int, b: int | str, **parameters: Any) -> dict[str, Any]:
    return {"from": a, "to": b, **parameters}


# Rounds are alike on all ranks, so that a barrier after each changes nothing.
EVEN = {
    "a rail for each GPU": (gpus(4), nodes("switch", (4,), 4)),
    "a rail for two GPUs": (gpus(4), nodes("switch", (4,), 2)),
    "one rail": (gpus(4, "full"), nodes("switch", (2,), 1)),
    "four rails for each GPU": (gpus(2), nodes("switch", (4,), 8)),
    "three levels": (gpus(2), Level("full", (4,), 60e9, 5e-7, 2), nodes("switch", (2,), 2)),
    "a fat tree": (nodes("fat_tree", (4, 4), 1, 1),),
    "a thin fat tree": (nodes("fat_tree", (4, 4), 1, 2),),
    "fat trees on rails": (gpus(2), nodes("fat_tree", (4, 2), 2, 4)),
    "three tiers": (nodes("fat_tree", (2, 4, 2), 1, 1, 2),),
    "three thin tiers on rails": (gpus(2), nodes("fat_tree", (2, 2, 2), 2, 2, 2)),
    "a shared spine": (gpus(2), nodes("fat_tree", (4, 2), 2, 2, spine="shared")),
    "a shared spine of three tiers": (gpus(2), nodes("fat_tree", (2, 2, 2), 2, 1, 4, spine="shared")),
}
UNEVEN = {
    "a torus on rails": (gpus(2), nodes("torus", (3, 3), 2)),
    "rings on one rail": (gpus(3, "ring"), nodes("ring", (5,), 1)),
    "a slow NIC": (gpus(4), nodes("switch", (3,), 4, links=(link(1, "switch", rail=2, bandwidth=10e9),))),
    "a failed link": (gpus(2), nodes("ring", (5,), 2, links=(link(1, 2, failed=True),))),
    "a graph": (gpus(2), nodes("graph", (6,), 1, links=tuple(link(k, k // 2) for k in range(1, 6)))),
    "a dragonfly": (nodes("dragonfly", (2, 3, 4), 1, 2),),
}


def build_rail(root: Any, name: str, level: Level, rail: int) -> list[Any]:
    """One copy of a level's network, as a host for each member. A shared spine has all its rails' members."""
    hosts: dict[int, Any] = {}

    def add_host(zone: Any, _: Any, number: int) -> tuple[Any, None]:
        hosts[number] = zone.create_host(f"{name} {number}", 1e9).seal()
        return hosts[number].netpoint, None

    parameters = (level.bandwidth, level.latency, simgrid.Link.SharingPolicy.SPLITDUPLEX)
    if level.topology == "fat_tree":
        down = [level.shape[0], level.shape[1] * (level.rails if level.spine else 1), *level.shape[2:]]
        up = [1, *(n // ratio for n, ratio in zip(down, level.oversubscription, strict=False))]
        tiers = simgrid.FatTreeParams(len(down), down, up, [1] * len(down))
        callbacks = simgrid.ClusterCallbacks(add_host, None, None)
        zone = simgrid.NetZone.create_fatTree_zone(name, root, tiers, callbacks, *parameters)
    elif level.topology == "torus":
        callbacks = simgrid.ClusterCallbacks(add_host, None, None)
        zone = simgrid.NetZone.create_torus_zone(name, root, list(level.shape), callbacks, *parameters)
    else:
        zone = simgrid.NetZone.create_floyd_zone(name).set_parent(root)
        wire(zone, level, rail, {k: add_host(zone, None, k)[0] for k in range(level.size)})
    zone.seal()
    return [hosts[k] for k in sorted(hosts)]


def wire(zone: Any, level: Level, rail: int, points: dict[Any, Any]) -> None:
    """Lay the cables of a zone in which SimGrid takes the shortest paths."""
    named = {frozenset((k["from"], k["to"])): k for k in level.links if k.get("rail", rail) == rail}
    laid = list(cables(level))
    for end in dict.fromkeys(end for a, b, _ in laid for end in (a, b) if end not in points):
        points[end] = zone.create_router(f"{zone.name} {end}")
    for a, b, share in laid:
        parameters = named.get(frozenset((a, b)), {})
        for start, end in () if parameters.get("failed") else ((a, b), (b, a)):
            name = f"{zone.name}: {start} to {end}"
            cable = zone.create_link(name, parameters.get("bandwidth", level.bandwidth * (share or 1)))
            route = [cable.set_latency(level.latency).seal()]
            if share:  # Two idle links lengthen a global one, so that no shortest path takes two.
                route += [zone.create_link(f"{name} {k}", 1e18).seal() for k in range(2)]
            zone.add_route(points[start], points[end], None, None, [*map(simgrid.LinkInRoute, route)], False)


def cables(level: Level) -> Iterator[tuple[Any, Any, float | None]]:
    """Their ends, and for a dragonfly's global links their share of the level's bandwidth."""
    members = range(level.size)
    if level.topology == "switch":
        yield from ((k, "switch", None) for k in members)
    elif level.topology == "ring":
        yield from ((k, (k + 1) % level.size, None) for k in members)
    elif level.topology == "full":
        yield from ((a, b, None) for a, b in itertools.combinations(members, 2))
    elif level.topology == "graph":
        yield from ((k["from"], k["to"], None) for k in level.links)
    else:  # A dragonfly whose routers each lead to one other group.
        each, routers, groups = level.shape
        yield from ((k, divmod(k // each, routers), None) for k in members)
        for group in range(groups):
            yield from (((group, a), (group, b), None) for a, b in itertools.combinations(range(routers), 2))
        for a, b in itertools.combinations(range(groups), 2):
            yield (a, b - a - 1), (b, groups + a - b - 1), each / level.oversubscription[0]


class Platform:
    """A route goes level by level from the innermost, unless a shared spine takes it all the way."""

    def __init__(self, levels: tuple[Level, ...]) -> None:
        self.levels, root = levels, simgrid.NetZone.create_full_zone("machine")
        self.strides = [math.prod(level.size for level in levels[:k]) for k in range(len(levels) + 1)]
        # A rank with several rails cuts each message into a part for each.
        self.parts = max(
            level.rails // inner or 1 for level, inner in zip(levels, self.strides, strict=False)
        )
        self.zones = {
            (k, copy, rail): build_rail(root, f"level {k} copy {copy} rail {rail}", level, rail)
            for k, level in enumerate(levels)
            for copy in range(self.strides[-1] // self.strides[k + 1])
            for rail in range(1 if level.spine else level.rails)
        }
        ranks, zone = range(self.strides[-1]), simgrid.NetZone.create_full_zone("ranks").set_parent(root)
        self.hosts = [[zone.create_host(f"{r}.{p}", 1e9).seal() for r in ranks] for p in range(self.parts)]
        for part, hosts in enumerate(self.hosts):
            for src, dst in itertools.permutations(ranks, 2):
                route = [simgrid.LinkInRoute(hop) for hop in self.route(src, dst, part)]
                zone.add_route(hosts[src].netpoint, hosts[dst].netpoint, None, None, route, False)
        root.seal()

    def route(self, src: int, dst: int, part: int) -> Iterator[Any]:
        last = len(self.levels) - 1
        is_direct = self.levels[last].spine and src // self.strides[last] != dst // self.strides[last]
        for k in range(last if is_direct else 0, last + 1):
            onward = src - src % self.strides[k + 1] + dst % self.strides[k + 1]
            if onward != src:
                yield from self.port(k, src, part).route_to(self.port(k, onward, part))[0]
            src = onward

    def port(self, k: int, rank: int, part: int) -> Any:
        level, inner = self.levels[k], self.strides[k]
        copy, member = divmod(rank // inner, level.size)
        rail = (rank % inner * self.parts + part) * level.rails // (inner * self.parts)
        if not level.spine:
            return self.zones[k, copy, rail][member]
        in_pod = math.prod(level.shape[:2])
        return self.zones[k, copy, 0][(member // in_pod * level.rails + rail) * in_pod + member % in_pod]


def simulate(levels: tuple[Level, ...], rounds: list[Round]) -> float:
    engine = simgrid.Engine(
        ["cases", "--log=root.thres:critical", *(f"--cfg={option}" for option in OPTIONS)]
    )
    platform = Platform(levels)

    def run() -> None:
        for messages in rounds:
            transfers = [
                simgrid.Comm.sendto_async(hosts[src], hosts[dst], round(size / platform.parts))
                for src, dst, size in messages
                for hosts in platform.hosts
            ]
            for transfer in transfers:
                transfer.wait()

    simgrid.Actor.create("rounds", platform.hosts[0][0], run)
    engine.run()
    return simgrid.Engine.clock


def hierarchical(levels: tuple[Level, ...], n: int) -> list[Round]:
    """A ring reduce-scatter along each axis, and the all-gathers back."""
    rounds, stride = [], 1
    for size in (size for level in levels for size in level.shape):
        steps = [stride if r // stride % size < size - 1 else stride * (1 - size) for r in range(n)]
        stride *= size
        rounds += 2 * (size - 1) * [[(r, r + step, SIZE / stride) for r, step in enumerate(steps)]]
    return rounds


def cases() -> Iterator[tuple[str, tuple[Level, ...], dict[str, Any], list[Round]]]:
    """SimGrid spends latency before the bytes drain, so where unequal routes meet the machine has none."""
    for title, levels in (EVEN | UNEVEN).items():
        n, draw = math.prod(level.size for level in levels), random.Random(title)
        instant = tuple(level._replace(latency=0.0) for level in levels)
        pairs = list(itertools.permutations(range(n), 2))
        direct = {"collective": "all_to_all", "algorithm": "direct"}
        yield f"{title}: all-to-all", instant, direct, [[(*pair, SIZE / n) for pair in pairs]]
        far = (1, n - 2)
        alone = {"collective": "broadcast", "algorithm": "chain", "members": [far]}
        yield f"{title}: one message", levels, alone, [[(*far, SIZE)]]
        if title in EVEN:
            summing = {"collective": "all_reduce", "algorithm": "hierarchical"}
            yield f"{title}: hierarchical all-reduce", levels, summing, hierarchical(levels, n)
        if all(level.topology != "fat_tree" for level in levels):  # There, single uplinks would collide.
            traffic = [[draw.choice((0, 0, 0, 1, 2)) / 8 for _ in range(n)] for _ in range(n)]
            messages = [(a, b, SIZE * traffic[a][b]) for a, b in pairs if traffic[a][b]]
            yield f"{title}: uneven all-to-all", instant, {**direct, "traffic": traffic}, [messages]


def main() -> None:
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:  # A process can have only one engine.
        for name, levels, work, rounds in cases():
            machine = {"levels": [level.written(f"level{k}") for k, level in enumerate(levels)]}
            study, time_s = {"machine": machine, **work, "size": SIZE}, pool.apply(simulate, (levels, rounds))
            print(json.dumps({"name": name, "study": study, "time_s": time_s, "tolerance": TOLERANCE}))


if __name__ == "__main__":
    main()
