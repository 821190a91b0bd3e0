"""One collective on some groups of a machine, as steps on the machine's ranks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from costmodel.inputs.fields import read_list, read_whole
from costmodel.inputs.units import NUMBER, read_quantity
from costmodel.machines import Machine
from costmodel.machines.machine import Level
from costmodel.programs.groups import one_of_each_class
from costmodel.studies.work import AUTO, ROUTING
from schedules.algorithm import Algorithm
from schedules.arrays import Ints
from schedules.collectives import COLLECTIVES, ROUTED, Request
from schedules.errors import InputError, NotApplicable
from schedules.limits import MAX_CHUNKS, MAX_EXPERTS
from schedules.network import Network
from schedules.network.groups import by_shape
from schedules.network.streams import levels_of
from schedules.routing import Routing
from schedules.steps.long_routes import routes_on
from schedules.steps.placing import Frame, Placement

_LARGE_GRID = 500  # On so many ranks, writing an all-to-all takes about as long as compiling all its rivals.


@dataclass(frozen=True, eq=False)
class Call:
    """A collective, with the machine ranks of its groups: for each shape of group, a row for each group."""

    machine: Machine
    groups: Mapping[Request, Ints]
    dtype: str
    tries_depths: bool = False  # Whether its `chunks` are `auto`.
    protocol: str | None = None  # Its own, in place of the study's.
    beside: Ints | None = (
        None  # Groups of other calls that run at about the same time. Its `sample` has them.
    )

    @property
    def requests(self) -> list[Request]:
        return list(self.groups)

    @cached_property
    def key(self) -> Hashable:
        key = tuple((request, members.tobytes()) for request, members in self.groups.items())
        return key if self.beside is None else (key, self.beside.tobytes())

    @cached_property
    def sample(self) -> Call:
        """The same collective on one of each class of its groups, which must all be of one size."""
        network, requests = self.machine.network, {request.group: request for request in self.groups}
        running = np.concatenate(list(self.groups.values()))
        if self.beside is not None:
            rivals = [rows for shape, rows in by_shape(network, self.beside).items() if shape in requests]
            running = np.concatenate([running, *rivals])
            running = running[np.argsort(running[:, 0])]  # So that each of the rivals has the same sample.
        shapes = by_shape(network, one_of_each_class(self.machine, running))
        return replace(self, groups={requests[shape]: rows for shape, rows in shapes.items()}, beside=None)

    def in_chunks(self, chunks: int) -> Call:
        if all(request.chunks == chunks for request in self.groups):
            return self
        groups = {replace(request, chunks=chunks): rows for request, rows in self.groups.items()}
        return replace(self, groups=groups)

    def written_as(self, sample: Call) -> Call:
        """In the chunks of its `sample`, and with the buffer split among a grid's axes as there."""
        bandwidths = {request.group: request.axis_bandwidths for request in sample.groups}
        call = self.in_chunks(sample.requests[0].chunks)
        if not any(bandwidths.values()):
            return call
        groups = call.groups.items()
        return replace(
            call, groups={replace(r, axis_bandwidths=bandwidths[r.group]): rows for r, rows in groups}
        )

    def all_to_alls(self, algorithm: Algorithm) -> tuple[Call, ...]:
        """Those that the algorithm's messages amount to, on a grid where they are slow to write."""
        request, members = next(iter(self.groups.items()))
        is_grid = request.group.grid or request.group.filled
        if not algorithm.all_to_alls or not is_grid or request.group.size < _LARGE_GRID:
            return ()
        exchange = replace(self, groups={Request("all_to_all", request.group): members})
        return (exchange,) * algorithm.all_to_alls(request)

    def routed(self, routing: Routing) -> Call:
        """The same dispatch or combine, with its tokens routed so.

        A `max_nodes` too low for the nodes to hold `top_k` experts counts as the least that is enough.
        """
        routing = routing.on(self.machine.network)
        return replace(self, groups={replace(r, routing=routing): rows for r, rows in self.groups.items()})

    def messages(self, algorithm: Algorithm) -> int:
        return sum(
            algorithm.count_messages(request) * len(members) for request, members in self.groups.items()
        )

    def check(self, algorithm: Algorithm) -> None:
        """Raise `NotApplicable` for all that can be told without building."""
        network = self.machine.network
        for request, members in self.groups.items():
            if network.has_dead_members and len(dead := members[~network.is_live(members)]):
                raise NotApplicable(f"it needs rank {dead[0]}, which is dead: {network.why_dead(dead[0])}")
            algorithm.check(request)
            if algorithm.teams:
                self._check_switches(request, algorithm.teams(request))

    def can_run(self, algorithm: Algorithm) -> bool:
        try:
            self.check(algorithm)
        except NotApplicable:
            return False
        return True

    def compact_schedule(self, algorithm: Algorithm, frame: Frame) -> Placement:
        self.check(algorithm)
        built = []
        for request, members in self.groups.items():
            with routes_on(self.machine.network, algorithm.players(request, members)):
                built.append((algorithm.compact_schedule(request), members))
        for request, (steps, _) in zip(self.groups, built, strict=True):
            if not algorithm.teams:  # A user's algorithm shows its in-network steps only once it is written.
                self._check_switches(request, [team.ranks for team in steps.teams.values()])
        return Placement(self.machine.n_ranks, built, frame)

    def _check_switches(self, request: Request, teams: Sequence[Ints]) -> None:
        network, members = self.machine.network, self.groups[request]
        for size in set(map(len, teams)):
            rows = members[:, np.array([team for team in teams if len(team) == size])].reshape(-1, size)
            spans = sum(
                (np.ptp(network.position(rows, k), axis=1) > 0) << k for k in range(len(network.names))
            )
            for row in rows[np.unique(spans, return_index=True)[1]]:
                for level in levels_of(network, row):
                    self._check_level(self.machine.levels[level], request.collective)

    def _check_level(self, level: Level, collective: str) -> None:
        if not level.in_network:
            raise NotApplicable(f"in_network needs {level.name}.in_network: true")
        if COLLECTIVES[collective].reduces and self.dtype not in level.in_network:
            adder = "a router" if level.topology.forwards else "the switch"
            raise NotApplicable(f"{adder} of {level.name} does not reduce {self.dtype}")


def read_call(
    machine: Machine, collective: str, groups: Sequence[Ints] | Ints, dtype: str, settings: Mapping[str, Any]
) -> Call:
    """`settings` may hold `root`, `chunks`, `traffic`, and `top_k`, `experts` and `max_nodes`.

    Dead ranks in the groups take no part. They count for `root`, so that no failure moves it.
    """
    groups_by_root = _by_root(machine.network, groups, collective, settings.get("root"))
    groups = [group for some in groups_by_root.values() for group in some]
    given = settings.get("chunks")
    chunks = 1 if given in (None, AUTO) else read_whole(given, "chunks", 1, MAX_CHUNKS)
    traffic = None if settings.get("traffic") is None else _traffic(settings["traffic"], groups)
    traffic = traffic if collective == "all_to_all" else None
    routing = read_routing(settings).on(machine.network) if collective in ROUTED else Routing()
    requests = {}
    for root, some in groups_by_root.items():
        for group, rows in by_shape(machine.network, some).items():
            request = Request(collective, group, root, chunks, traffic, routing=routing)
            if routing.max_nodes is not None:
                _check_node_limit(request, routing.max_nodes)
            requests[request] = rows
    return Call(machine, requests, dtype, given == AUTO)


def read_routing(settings: Mapping[str, Any]) -> Routing:
    given = {key: settings[key] for key in ROUTING if settings.get(key) is not None}
    return Routing(**{key: read_whole(value, key, 1, MAX_EXPERTS) for key, value in given.items()})


def _check_node_limit(request: Request, max_nodes: int) -> None:
    routing, least = request.routing, request.reach.pool_nodes
    if max_nodes < min(least, routing.top_k):
        raise InputError(
            f"max_nodes is {max_nodes}, but with {routing.experts:,} experts on {len(request.group.nodes):,} "
            f"nodes, a token's {routing.top_k} experts need {min(least, routing.top_k)}. Raise max_nodes."
        )


def _by_root(
    network: Network, groups: Sequence[Ints] | Ints, collective: str, value: object
) -> Mapping[int | str, Sequence[Ints] | Ints]:
    """The groups' live ranks, by the root's number among those. By default the root is the first of them."""
    root = _root(value, collective, min(map(len, groups)))
    if not network.has_dead_members:
        return {root: groups}
    by_root: dict[int | str, list[Ints]] = {}
    for group in groups:
        is_live, live_root = network.is_live(group), root
        if value is not None and isinstance(root, int):
            if not is_live[root]:
                raise InputError(
                    f"root is {root}, which is dead: {network.why_dead(group[root])}. Choose another."
                )
            live_root = int(np.count_nonzero(is_live[:root]))
        by_root.setdefault(live_root, []).append(group[is_live])
    return by_root


def _root(value: object, collective: str, size: int) -> int | str:
    rooted = COLLECTIVES[collective].rooted
    if value is None:
        return 0 if rooted else "center"
    word = str(value).strip().lower().replace("centre", "center")
    if word in ("center", "corner") and not rooted:
        return word
    if word.isalpha():
        raise InputError(
            f'root is "{value}". Write a rank of the group{"" if rooted else ", center or corner"}.'
        )
    return read_whole(value, "root", 0, size - 1)


def _traffic(value: object, groups: Sequence[Ints] | Ints) -> tuple[tuple[float, ...], ...]:
    rows = tuple(
        tuple(
            cell if type(cell) is float else read_quantity(cell, NUMBER, "traffic")
            for cell in read_list(row, "a row of traffic")
        )
        for row in read_list(value, "traffic")
    )
    for size in {len(group) for group in groups}:
        if len(rows) != size or any(len(row) != size for row in rows):
            raise InputError(
                f"traffic must have {size} rows of {size} fractions, one for each pair of ranks."
                + (f" It has {len(rows)} rows." if len(rows) != size else "")
            )
    if not (np.isfinite(rows) & (np.array(rows) >= 0)).all():
        raise InputError("traffic has a fraction that is negative or not finite.")
    return rows
