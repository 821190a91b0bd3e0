"""Each rank's Chakra graph as tasks. Peers and groups are kept apart, so that ranks can share a graph."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from costmodel.inputs.chakra.records import Attributes, RankFile
from costmodel.inputs.chakra.schema import COMM_TYPES, NodeType
from schedules.arrays import Ints
from schedules.errors import InputError

CPU, GPU, NETWORK, NO_UNIT = range(4)  # Each of the first three does one thing at a time on a rank.
SEND, RECEIVE = "send", "receive"
ON_CPU, NO_ROOFLINE, HAS_ROOFLINE = "on the CPU", "no roofline", "has a roofline"
DEFAULT_GROUP = "0"  # PyTorch's name for the group of all ranks.
IN_A_CYCLE = "in a cycle"
Work = tuple[int, int]  # FLOPs and bytes, in lowest terms.
_UNPRICED: dict[int, str] = {
    NodeType.MEM_LOAD: "loads from remote memory",
    NodeType.MEM_STORE: "stores to remote memory",
    NodeType.COMM_COLL: "collectives with no known comm_type, or no comm_size",
}


class Task(NamedTuple):
    """A node that computes takes `count` times its `work` or, with none, its recorded time.

    One that communicates has a collective, `SEND` or `RECEIVE` as its `action`, and `count` bytes.
    """

    unit: int
    count: int = 0  # type: ignore[assignment]
    work: Work | None = None
    action: str = ""
    port: int = -1


class Port(NamedTuple):
    """Whom some nodes communicate with: a group by its name or its levels, or a peer under a tag.

    A send or a receive that names no peer has None for it, and its group.
    """

    action: str  # `SEND`, `RECEIVE`, or empty for collectives.
    group: str = ""
    levels: tuple[bool, ...] = ()
    peer: int | None = 0
    tag: int = 0


@dataclass(frozen=True, eq=False)
class Dependencies:
    """Nodes in topological order. `needs` has each one's predecessors; `indices` its index in the file."""

    indices: Sequence[int]
    needs: tuple[tuple[int, ...], ...]
    n_followers: list[int]
    order_of_ids: Ints  # How many nodes have a lower id than each.
    n_skipped: int  # Control dependencies that are in a cycle.


class RankGraph(NamedTuple):
    """Ranks with the same `shape` differ at most in their `ports`. `nodes_of` is by port."""

    shape: int
    wiring: Dependencies
    tasks: tuple[Task, ...]
    micros: tuple[int, ...]
    ports: list[Port]
    nodes_of: list[list[int]]
    remarks: Counter[str]  # How many nodes, or links between them, are not priced as such, and why.


class GraphReader:
    """`all_ranks` is a `pg_name` that means the same as none, if there is such a name."""

    def __init__(self, by_roofline: bool, all_ranks: str) -> None:
        self._by_roofline, self._all_ranks, self._task = by_roofline, all_ranks, cache(self._new_task)
        self._wirings: dict[object, tuple[int, Dependencies]] = {}
        self._needs: dict[object, int] = {}
        self._shapes: dict[object, tuple[int, tuple[Task, ...], tuple[int, ...]]] = {}

    def read(self, file: RankFile, with_peers: Mapping[Port, Port] | None = None) -> RankGraph:
        """`with_peers` has a port with its peer for each port that names none."""
        columns = id(file.ids), id(file.data_deps), id(file.ctrl_deps)  # Equal columns are one object.
        if columns not in self._wirings:
            wiring = _dependencies(file)
            self._wirings[columns] = self._needs.setdefault(wiring.needs, len(self._needs)), wiring
        number, wiring = self._wirings[columns]
        remarks = Counter({IN_A_CYCLE: wiring.n_skipped})
        ports: dict[Port, int] = {}
        nodes_of: list[list[int]] = []
        tasks, micros = [], []
        for node, index in enumerate(wiring.indices):
            try:
                task, port, remark = self._task(file.types[index], file.attributes[index])
            except InputError as error:
                raise InputError(f"{file.node(index)} {error}") from None
            if port:
                if with_peers:
                    port = with_peers.get(port, port)
                task = Task(task.unit, task.count, task.work, task.action, ports.setdefault(port, len(ports)))
                if task.port == len(nodes_of):
                    nodes_of.append([])
                nodes_of[task.port].append(node)
            elif remark and not (remark == HAS_ROOFLINE and file.micros[index]):
                remarks[remark] += 1
            tasks.append(task)
            micros.append(file.micros[index] if task.unit < NETWORK and not task.work else 0)
        # Ranks of one shape hold one copy of these between them.
        key = number, tuple(tasks), tuple(micros), wiring.order_of_ids.tobytes()
        shape, same_tasks, same_micros = self._shapes.setdefault(key, (len(self._shapes), key[1], key[2]))
        return RankGraph(shape, wiring, same_tasks, same_micros, list(ports), nodes_of, remarks)

    def _new_task(self, kind: int, attrs: Attributes) -> tuple[Task, Port | None, str]:
        if kind == NodeType.METADATA:
            return Task(NO_UNIT), None, ""
        is_message = kind in (NodeType.COMM_SEND, NodeType.COMM_RECV)
        if attrs.is_cpu_op:  # Such as the call that launches a collective.
            communicates = is_message or (kind == NodeType.COMM_COLL and attrs.comm_type is not None)
            return Task(CPU), None, ON_CPU if communicates else ""
        if kind == NodeType.COMP:
            common = math.gcd(attrs.num_ops, attrs.tensor_size)
            if not self._by_roofline:
                return Task(GPU), None, HAS_ROOFLINE if common else ""
            if not common:
                return Task(GPU), None, NO_ROOFLINE
            return Task(GPU, common, (attrs.num_ops // common, attrs.tensor_size // common)), None, ""
        group = "" if attrs.pg_name == self._all_ranks else attrs.pg_name
        if is_message:
            if kind == NodeType.COMM_SEND:
                unit, action, peer = NETWORK, SEND, attrs.comm_dst
            else:
                unit, action, peer = NO_UNIT, RECEIVE, attrs.comm_src
            if attrs.comm_size is None:
                raise InputError(f"is a {action} with no comm_size.")
            port = Port(action, group if peer is None else "", peer=peer, tag=attrs.comm_tag)
            return Task(unit, attrs.comm_size, None, action), port, ""
        if kind == NodeType.COMM_COLL and attrs.comm_type is not None and attrs.comm_type < len(COMM_TYPES):
            action = COMM_TYPES[attrs.comm_type]
            if attrs.comm_size is not None or action == "barrier":
                levels = () if group or all(attrs.involved_dim) else attrs.involved_dim
                size = 0 if action == "barrier" else attrs.comm_size or 0
                return Task(NETWORK, size, None, action), Port("", group, levels), ""
        return Task(NO_UNIT), None, _UNPRICED.get(kind, "nodes of no known type")


def _dependencies(file: RankFile) -> Dependencies:
    index_of = {number: index for index, number in enumerate(file.ids)}
    if len(index_of) < len(file.ids):
        twice = next(index for index, number in enumerate(file.ids) if index_of[number] != index)
        raise InputError(f"{file.node(twice)} has the id of a later node. Each needs its own.")
    needs: list[set[int]] = []
    try:
        for numbers in file.data_deps:
            needs.append(set(map(index_of.__getitem__, numbers)))
    except KeyError as error:
        raise InputError(
            f"{file.node(len(needs))} depends on node {error}, which is not in the file. It may be cut off."
        ) from None
    control = _control_edges(file, index_of, needs) if any(file.ctrl_deps) else []
    for later, earlier in control:
        needs[later].add(earlier)
    order, n_followers, left = _sorted(file.ids, index_of, needs)
    skipped = _in_cycles(control, needs) if control and len(order) < len(needs) else []
    if skipped:
        for later, earlier in skipped:
            needs[later].remove(earlier)
        order, n_followers, left = _sorted(file.ids, index_of, needs)
    if len(order) < len(needs):
        raise InputError(_cycle(file, needs, left))
    moved = dict(zip(order, range(len(order)), strict=True)).__getitem__
    return Dependencies(
        order,
        tuple(tuple(sorted(map(moved, needs[index]))) for index in order),
        [n_followers[index] for index in order],
        np.argsort(np.argsort(np.array(file.ids, np.uint64)))[order],
        len(skipped),
    )


def _control_edges(file: RankFile, index_of: dict[int, int], needs: list[set[int]]) -> list[tuple[int, int]]:
    """A later and an earlier node for each control dependency that is not also one of data.

    PyTorch's name each call's parent. The root is its own, and many parents are not in the file.
    """
    return [
        (later, earlier)
        for later, numbers in enumerate(file.ctrl_deps)
        for earlier in {index_of.get(number, later) for number in numbers}
        if earlier != later and earlier not in needs[later]
    ]


def _in_cycles(control: list[tuple[int, int]], needs: list[set[int]]) -> list[tuple[int, int]]:
    """Where a call is split around its kernel, the part before it has that kernel for a parent."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.array(
        [(later, earlier) for later, of_node in enumerate(needs) for earlier in of_node], np.int32
    )
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(needs), len(needs)))
    component = connected_components(graph, connection="strong")[1].tolist()
    return [(later, earlier) for later, earlier in control if component[later] == component[earlier]]


def _sorted(
    ids: Sequence[int], index_of: dict[int, int], needs: list[set[int]]
) -> tuple[list[int], list[int], list[int]]:
    """A topological sort (Kahn's algorithm) that takes the ready node with the lowest id first.

    It gives the order, and for each node how many follow it and how many it is still waiting for.
    """
    followers: list[list[int]] = [[] for _ in needs]
    for index, of_node in enumerate(needs):
        for earlier in of_node:
            followers[earlier].append(index)
    left, order = list(map(len, needs)), list[int]()
    ready = sorted(number for number, count in zip(ids, left, strict=True) if not count)
    while ready:
        order.append(index := index_of[heapq.heappop(ready)])
        for later in followers[index]:
            left[later] -= 1
            if not left[later]:
                heapq.heappush(ready, ids[later])
    return order, list(map(len, followers)), left


def _cycle(file: RankFile, needs: list[set[int]], left: list[int]) -> str:
    index, seen = next(index for index, count in enumerate(left) if count), dict[int, int]()
    while index not in seen:
        seen[index] = len(seen)
        index = min(earlier for earlier in needs[index] if left[earlier])
    ids = [str(file.ids[k]) for k in (*list(seen)[seen[index] :], index)]
    shown = ids if len(ids) < 10 else [*ids[:6], "...", *ids[-2:]]
    return f"{file.node(index)} depends on itself, in the cycle {' -> '.join(shown)}."
