"""Matching collectives, sends and receives between ranks, and grouping the ranks into equivalence classes.

A communicator is the ranks of a group, or a sender and a receiver under one tag. The k-th node at each
member's port belongs to the same call. Ranks are equivalent ("alike") if they have the same graph and their
communicators consist of equivalent ranks.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from costmodel.inputs.chakra.files import ChakraTrace
from costmodel.inputs.chakra.groups import CommGroups
from costmodel.inputs.text import excerpt
from costmodel.workloads.chakra.graphs import RECEIVE, SEND, Port, RankGraph
from schedules.errors import InputError
from schedules.network import groups_over


class Communicator(NamedTuple):
    """In a pair the sender comes first. `ports[k]` indexes the `RankGraph.ports` of `ranks[k]`."""

    is_pair: bool
    ranks: tuple[int, ...]
    ports: list[int]


class Matcher:
    """`sizes` are those of the machine's levels, for collectives that name levels instead of a group."""

    def __init__(
        self, trace: ChakraTrace, graphs: Sequence[RankGraph], groups: CommGroups | None, sizes: Sequence[int]
    ) -> None:
        self._trace, self._graphs, self._sizes = trace, graphs, sizes
        self._source, self._groups = groups, dict(groups.members) if groups else {}
        self._all = tuple(range(len(graphs)))
        self._over: dict[tuple[bool, ...], dict[int, tuple[int, ...]]] = {}

    def communicators(self) -> list[Communicator]:
        by_key: dict[Hashable, tuple[tuple[int, ...], dict[int, int]]] = {}
        for rank, graph in enumerate(self._graphs):
            for index, port in enumerate(graph.ports):
                try:
                    ranks = self._ranks(rank, port)
                except InputError as error:
                    raise InputError(f"{self._at(rank, graph.nodes_of[index][0])}: {error}") from None
                key = (ranks, port.tag) if port.action else (port.group, port.levels, ranks[:1], len(ranks))
                known, ports = by_key.setdefault(key, (ranks, {}))
                if known is not ranks and known != ranks:
                    raise InputError(
                        f"{self._at(rank, graph.nodes_of[index][0])}: its group has other ranks here than in "
                        f"{self._trace.paths[next(iter(ports))]}."
                    )
                ports[rank] = index
        return [self._checked(ranks, ports) for ranks, ports in by_key.values()]

    def _ranks(self, rank: int, port: Port) -> tuple[int, ...]:
        if port.action:
            if port.peer == rank:
                raise InputError(f"it is a {port.action} between rank {rank} and itself.")
            return (rank, port.peer) if port.action == SEND else (port.peer, rank)
        if port.levels:
            return self._along(port.levels)[rank]
        if not port.group:
            return self._all
        ranks = self._groups.get(port.group) or self._trace.files[rank].groups.get(port.group)
        if ranks is None:
            cure = f"which {self._source} lacks" if self._source else "so the study needs comm_groups: FILE"
            raise InputError(f'it is in the group "{excerpt(port.group)}", {cure}.')
        if ranks and rank not in ranks:
            raise InputError(f'it is in the group "{excerpt(port.group)}", which does not have rank {rank}.')
        return ranks or self._all

    def _along(self, flags: tuple[bool, ...]) -> dict[int, tuple[int, ...]]:
        if len(flags) < len(self._sizes) or math.prod(self._sizes) != len(self._all):
            raise InputError(
                f"its involved_dim chooses among {len(flags)} dimensions, so the machine must have the "
                f"trace's {len(self._all):,} ranks, in no more levels than that."
            )
        if flags not in self._over:
            levels = [k for k in range(len(self._sizes)) if flags[k]]
            rows = groups_over(list(self._sizes), levels).tolist() if levels else [[r] for r in self._all]
            self._over[flags] = {rank: row for row in map(tuple, rows) for rank in row}
        return self._over[flags]

    def _checked(self, ranks: tuple[int, ...], ports: dict[int, int]) -> Communicator:
        first = next(iter(ports))
        nodes, port = self._graphs[first].nodes_of[ports[first]], self._graphs[first].ports[ports[first]]
        seen = {(self._graphs[first].shape, ports[first])}
        for rank in ranks:
            if not 0 <= rank < len(self._all):
                raise InputError(
                    f"{self._at(first, nodes[0])}: it needs rank {rank}, but {self._trace.missing(rank)}."
                )
            if (key := (self._graphs[rank].shape, ports.get(rank, -1))) not in seen:
                seen.add(key)
                others = self._graphs[rank].nodes_of[ports[rank]] if rank in ports else []
                self._compare((first, nodes), (rank, others), port)
        return Communicator(bool(port.action), ranks, [ports[rank] for rank in ranks])

    def _compare(self, one: tuple[int, list[int]], other: tuple[int, list[int]], port: Port) -> None:
        (a, of_a), (b, of_b) = sorted((one, other), key=lambda side: -len(side[1]))
        tasks_a, tasks_b = self._graphs[a].tasks, self._graphs[b].tasks
        group = f'the group "{excerpt(port.group)}"' if port.group else "their group"
        for k, (i, j) in enumerate(zip(of_a, of_b, strict=False), 1):
            x, y = tasks_a[i], tasks_b[j]
            if x.count != y.count or (x.action != y.action and not port.action):
                what = f"message {k} with the tag {port.tag}" if port.action else f"collective {k} of {group}"
                raise InputError(
                    f"ranks {a} and {b} disagree on {what}. {self._at(a, i)} has {x.action} of {x.count:,} "
                    f"bytes, and {self._at(b, j)} has {y.action} of {y.count:,} bytes."
                )
        if len(of_a) > len(of_b):
            action = tasks_a[node := of_a[len(of_b)]].action
            what = {SEND: f"receives from rank {a}", RECEIVE: f"sends to rank {a}"}.get(action, "")
            what = f"{what} with the tag {port.tag}" if what else f"collectives in {group}"
            raise InputError(
                f"{self._at(a, node)}: this {action} has no match in {self._trace.paths[b]}, which has "
                f"{len(of_b):,} {what}, not {len(of_a):,}. That file may be cut off, or of another run."
            )

    def _at(self, rank: int, node: int) -> str:
        return self._trace.at(rank, self._graphs[rank].wiring.indices[node])


def find_alike(
    graphs: Sequence[RankGraph],
    communicators: Sequence[Communicator],
    of_ranks: Sequence[Hashable],
    of_communicators: Sequence[Hashable],
) -> tuple[list[int], list[list[Communicator]]]:
    """The class of each rank, and the communicators by kind. No class is at two ports of a communicator.

    This is colour refinement, starting from the labels `of_ranks` and `of_communicators`.
    """
    classes = _numbered(zip((graph.shape for graph in graphs), of_ranks, strict=True))
    while True:
        kinds = _numbered(
            zip((_signature(each, classes) for each in communicators), of_communicators, strict=True)
        )
        # For each rank: the kind at each of its ports, and then its class.
        seen = [[of_rank] * (len(graph.ports) + 1) for of_rank, graph in zip(classes, graphs, strict=True)]
        for communicator, kind in zip(communicators, kinds, strict=True):
            for rank, port in zip(communicator.ranks, communicator.ports, strict=True):
                seen[rank][port] = kind
        finer = _numbered(map(tuple, seen))
        if finer == classes:
            finer = _told_apart(communicators, classes)
        if finer == classes:
            break
        classes = finer
    by_kind: list[list[Communicator]] = [[] for _ in set(kinds)]
    for communicator, kind in zip(communicators, kinds, strict=True):
        by_kind[kind].append(communicator)
    return classes, by_kind


def _signature(communicator: Communicator, classes: Sequence[int]) -> Hashable:
    return tuple(sorted(zip(map(classes.__getitem__, communicator.ranks), communicator.ports, strict=True)))


def _told_apart(communicators: Sequence[Communicator], classes: list[int]) -> list[int]:
    """Split the classes whose ranks use different ports of one communicator, by greedy graph colouring."""
    rivals: dict[int, set[int]] = {}
    for communicator in communicators:
        sides: dict[int, dict[int, list[int]]] = {}
        for rank, port in zip(communicator.ranks, communicator.ports, strict=True):
            sides.setdefault(classes[rank], {}).setdefault(port, []).append(rank)
        for by_port in (by_port for by_port in sides.values() if len(by_port) > 1):
            for port, ranks in by_port.items():
                for rank in ranks:
                    rivals.setdefault(rank, set()).update(*(r for p, r in by_port.items() if p != port))
    colours: dict[int, int] = {}
    for rank in sorted(rivals):
        taken = set(map(colours.get, rivals[rank]))
        colours[rank] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
    return _numbered((of_rank, colours.get(rank, 0)) for rank, of_rank in enumerate(classes))


def _numbered(keys: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]
