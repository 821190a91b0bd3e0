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
from costmodel.inputs.chakra.records import RankFile
from costmodel.inputs.text import excerpt
from costmodel.workloads.chakra.graphs import DEFAULT_GROUP, RECEIVE, SEND, GraphReader, Port, RankGraph
from schedules.errors import InputError, located
from schedules.network import groups_over


class Communicator(NamedTuple):
    """In a pair the sender comes first. `ports[k]` indexes the `RankGraph.ports` of `ranks[k]`.

    It `is_uneven` if it has an all-to-all whose size differs between its ranks.
    """

    is_pair: bool
    ranks: tuple[int, ...]
    ports: list[int]
    is_uneven: bool


class Matcher:
    """`sizes` are those of the machine's levels, for collectives that name levels instead of a group."""

    def __init__(
        self, trace: ChakraTrace, groups: CommGroups | None, sizes: Sequence[int], by_roofline: bool
    ) -> None:
        self._trace, self._sizes = trace, sizes
        self._source, self._groups = groups, dict(groups.members) if groups else {}
        self._all = tuple(range(len(trace.files)))
        self._over: dict[tuple[bool, ...], dict[int, tuple[int, ...]]] = {}
        # The group "0" is all the ranks, unless it is defined as some others.
        is_all = all(
            self._defined(rank, DEFAULT_GROUP)[: len(self._all)] in ((), self._all) for rank in self._all
        )
        reader = GraphReader(by_roofline, DEFAULT_GROUP if is_all else "")
        by_file: dict[RankFile, RankGraph] = {}
        for path, file in zip(trace.paths, trace.files, strict=True):
            if file not in by_file:
                with located(path):
                    by_file[file] = reader.read(file)
        self.graphs = [by_file[file] for file in trace.files]
        for rank, file in enumerate(trace.files):
            if with_peers := self._implied_peers(rank):
                self.graphs[rank] = reader.read(file, with_peers)

    def _implied_peers(self, rank: int) -> dict[Port, Port]:
        """Chakra's PyTorch converter writes no peer. In a group of two, it can only be the other rank."""
        with_peers = {}
        for port, nodes in zip(self.graphs[rank].ports, self.graphs[rank].nodes_of, strict=True):
            if port.peer is None:
                with located(self._at(rank, nodes[0])):
                    others = set(self._members(rank, port.group)) - {rank}
                    if len(others) != 1:
                        key = "comm_dst" if port.action == SEND else "comm_src"
                        raise InputError(
                            f"it is a {port.action} with no {key}, and its group has {len(others) + 1:,} "
                            f"ranks. Only a group of two implies the peer, so write {key} into the trace."
                        )
                with_peers[port] = port._replace(group="", peer=others.pop())
        return with_peers

    def communicators(self) -> list[Communicator]:
        by_key: dict[Hashable, tuple[tuple[int, ...], dict[int, int]]] = {}
        for rank, graph in enumerate(self.graphs):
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
            assert port.peer is not None
            if port.peer == rank:
                raise InputError(f"it is a {port.action} between rank {rank} and itself.")
            return (rank, port.peer) if port.action == SEND else (port.peer, rank)
        if port.levels:
            return self._along(port.levels)[rank]
        return self._members(rank, port.group)

    def _defined(self, rank: int, group: str) -> tuple[int, ...]:
        """A group's ranks, by the study or else by the rank's metadata. Empty if neither lists any."""
        return self._groups.get(group) or self._trace.files[rank].groups.get(group, ())

    def _members(self, rank: int, group: str) -> tuple[int, ...]:
        if not group:
            return self._all
        ranks = self._defined(rank, group)
        if not ranks and group not in self._trace.files[rank].groups:
            cure = f"which {self._source} lacks" if self._source else "so the study needs comm_groups: FILE"
            raise InputError(f'it is in the group "{excerpt(group)}", {cure}.')
        if ranks and rank not in ranks:
            raise InputError(f'it is in the group "{excerpt(group)}", which does not have rank {rank}.')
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
        nodes, port = self.graphs[first].nodes_of[ports[first]], self.graphs[first].ports[ports[first]]
        seen = {(self.graphs[first].shape, ports[first])}
        is_uneven = False
        for rank in ranks:
            if not 0 <= rank < len(self._all):
                raise InputError(
                    f"{self._at(first, nodes[0])}: it needs rank {rank}, but {self._trace.missing(rank)}."
                )
            if (key := (self.graphs[rank].shape, ports.get(rank, -1))) not in seen:
                seen.add(key)
                others = self.graphs[rank].nodes_of[ports[rank]] if rank in ports else []
                is_uneven |= self._compare((first, nodes), (rank, others), port)
        return Communicator(bool(port.action), ranks, [ports[rank] for rank in ranks], is_uneven)

    def _compare(self, one: tuple[int, list[int]], other: tuple[int, list[int]], port: Port) -> bool:
        """Whether the ranks differ in the size of an all-to-all. Raises for any other difference."""
        is_uneven = False
        (a, of_a), (b, of_b) = sorted((one, other), key=lambda side: -len(side[1]))
        tasks_a, tasks_b = self.graphs[a].tasks, self.graphs[b].tasks
        group = f'the group "{excerpt(port.group)}"' if port.group else "their group"
        for k, (i, j) in enumerate(zip(of_a, of_b, strict=False), 1):
            x, y = tasks_a[i], tasks_b[j]
            if x.count == y.count and (x.action == y.action or port.action):
                continue
            if x.action == y.action == "all_to_all":
                is_uneven = True
            else:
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
        return is_uneven

    def _at(self, rank: int, node: int) -> str:
        return self._trace.at(rank, self.graphs[rank].wiring.indices[node])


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
    """Where sizes differ by rank, so does the load on each link, and the order of the ranks counts."""
    members = zip(map(classes.__getitem__, communicator.ranks), communicator.ports, strict=True)
    return tuple(members if communicator.is_uneven else sorted(members))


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
