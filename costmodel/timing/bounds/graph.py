"""Minimum cuts and sparse cuts of the whole link graph, which matter with unequal or failed links."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from costmodel.programs.collective import Call
from costmodel.timing.bounds.cuts import Cut, binding
from costmodel.timing.bounds.links import UsableLinks
from costmodel.timing.bounds.needs import anchor_of, needs_of, pairs_of
from schedules.arrays import Flags, Floats, Ints
from schedules.collectives import ROUTED, Request
from schedules.flows import tighter_cuts
from schedules.network import FREE
from schedules.network.direct import Torus

MAX_RANKS = 4096  # Of a machine that is searched.
MAX_LINKS = 50_000
MAX_PAIRWISE_NODES = 1500  # Ranks and switches, where every pair has its own data.
_MAX_RATIOS = 200  # The most bandwidth ratios at which a sweep solves for the minimum cut.
_MIN_RATIO = 1e-7
_EIGENVECTORS = 4
_MAX_END_CUT_WORK = 4e9  # Links tried by `_by_ends`, times the square of the nodes.
_RUNS_NAMED = 6
_SPREAD_BY_ALL = ("all_gather", "reduce_scatter", *ROUTED)  # Each rank's data goes to many, or the reverse.
_ONE_BUFFER = ("all_reduce", "broadcast", "reduce")  # The whole buffer crosses every cut.


def is_searched(call: Call, links: UsableLinks) -> bool:
    """Whether to search the graph: it must be small, and able to give a tighter cut than `divisions`."""
    machine, collective = links.machine, call.requests[0].collective
    is_plain = len(machine.levels) == 1 and not machine.levels[0].links
    # No set of a torus or a mesh has fewer links out of it than the rank that has fewest.
    is_whole_grid = isinstance(machine.levels[0].topology, Torus) and all(
        request.group.size == machine.n_ranks for request in call.requests
    )
    return (
        bool(links.levels)
        and collective != "barrier"
        and not (is_plain and collective in _SPREAD_BY_ALL)
        and not (is_plain and is_whole_grid and collective in _ONE_BUFFER)
        and machine.n_ranks <= MAX_RANKS
        and sum(map(machine.network.n_links, range(len(machine.levels)))) <= MAX_LINKS
    )


class LinkGraph:
    """The usable links. Each is as wide both ways, so what holds for entering a set holds for leaving it."""

    def __init__(self, call: Call, links: UsableLinks) -> None:
        self.call, self.links, wiring = call, links, links.network.wiring()
        is_free = wiring.link == FREE
        kept = np.flatnonzero(links.allows(wiring.link, np.where(is_free, -1, wiring.level)))
        kept = np.concatenate((kept, np.flatnonzero(is_free)))
        self.n_nodes, self.start, self.end = wiring.n_nodes, wiring.start[kept], wiring.end[kept]
        self.link = wiring.link[kept[: len(kept) - is_free.sum()]]  # The edges with no limit come last.
        self.kind, self.width = links.classify(self.link)

    def tightest(self, known: list[Cut], directions: Floats) -> list[Cut]:
        """The cuts that can bind while the kinds' bandwidths are any mix of the rows of `directions`.

        Each cut gives a throughput that is linear in the mix, and the true throughput is their minimum, which
        is concave. So if it equals the known cuts' minimum at each corner of that surface, it does anywhere.
        """
        tried: set[bytes] = set()
        while all(cut.widths.any() for cut in known) and len(tried) < _MAX_RATIOS:
            corners = _corners(np.array([directions @ cut.widths / cut.need for cut in known]))
            mix = next((mix for mix in corners if np.log(mix).round(5).tobytes() not in tried), None)
            if mix is None:
                break
            tried.add(np.log(mix).round(5).tobytes())
            rates = mix @ directions
            time = max(cut.need / (cut.widths @ rates) for cut in known)
            known = binding([*known, *self._by_flows(rates, time)])
        return known

    def sparse(self, rates: Floats) -> Iterator[Cut]:
        """Heuristic cuts for pairwise traffic, where the tightest is the sparsest cut, which is NP-hard."""
        if self.n_nodes <= MAX_PAIRWISE_NODES:
            demand = sum(self._demand(request, groups) for request, groups in self.call.groups.items())
            assert isinstance(demand, np.ndarray)
            hops, capacity = self._hops(), self._capacity(rates, 100)
            yield self._by_hops(demand, hops)
            yield from self._by_vectors(demand, capacity)
            yield from self._by_ends(demand, capacity, hops)

    def _capacity(self, rates: Floats, free: float) -> Floats:
        """Each edge's bandwidth. An edge with no limit gets `free` times that of the widest link."""
        limited = self.width * rates[self.kind]
        unlimited = np.full(len(self.start) - len(limited), free * limited.max(initial=1))
        return np.concatenate((limited, unlimited))

    def _by_flows(self, rates: Floats, time: float) -> Iterator[Cut]:
        capacity = self._capacity(rates, math.inf)
        for request, groups in self.call.groups.items():
            is_gather = request.collective in ("gather", "scatter")
            has_blocks = is_gather or request.collective in _SPREAD_BY_ALL
            for members in groups if groups.shape[1] > 1 else ():
                root = members[[anchor_of(request)]]
                supply = np.bincount(members if has_blocks else root, minlength=self.n_nodes).astype(float)
                sinks = members
                if is_gather:
                    sinks = root
                elif has_blocks:
                    sinks = self._representatives(members)
                time, sets = tighter_cuts(self.start, self.end, capacity, supply / supply.sum(), sinks, time)
                yield from map(self._cut, sets[-1:])

    def _representatives(self, members: Ints) -> Ints:
        """One of each set of ranks that a symmetry of the whole machine maps onto each other."""
        network = self.links.network
        if len(members) < network.n_ranks:
            return members
        coordinates = np.array(np.unravel_index(members, network.axes, order="F"))
        return members[~coordinates[np.array(network.shifts)].any(axis=0)]

    def _demand(self, request: Request, groups: Ints) -> Floats:
        """The traffic matrix between nodes, in multiples of the collective's size."""
        n, demand = request.group.size, np.zeros((self.n_nodes, self.n_nodes))
        if request.traffic is None and request.collective == "all_to_all":
            src, dst, share = *np.divmod(np.arange(n * n), n), np.full(n * n, 1 / n)
        else:
            src, dst, share = pairs_of(request)
        for members in groups:
            demand[members[src], members[dst]] += share * (src != dst)
        return demand

    def _hops(self) -> Floats:
        """The fewest links from each node to each."""
        from scipy.sparse import csgraph, csr_matrix

        length = np.where(np.arange(len(self.start)) < len(self.link), 1, 1e-6)
        _, first = np.unique(self.start * self.n_nodes + self.end, return_index=True)
        graph = csr_matrix((length[first], (self.start[first], self.end[first])), shape=(self.n_nodes,) * 2)
        return csgraph.dijkstra(graph).clip(max=self.n_nodes).round()

    def _by_hops(self, demand: Floats, hops: Floats) -> Cut:
        widths = np.bincount(self.kind, self.width, len(self.links.kinds))
        need = float((demand * hops).sum())
        return Cut(need / len(self.link), widths / len(self.link), "cross the average link")

    def _by_vectors(self, demand: Floats, capacity: Floats) -> Iterator[Cut]:
        """Spectral cuts: sort the nodes by each low eigenvector of the Laplacian; take the best prefix."""
        from scipy.linalg import eigh

        n = self.n_nodes
        wires: Floats = np.zeros((n, n))
        np.add.at(wires, (self.start, self.end), capacity / capacity.max())
        wires = wires + wires.T
        joined = np.flatnonzero(wires.any(axis=0))
        wires, demand = (matrix[np.ix_(joined, joined)] for matrix in (wires, demand + demand.T))
        vectors = eigh(
            np.diag(wires.sum(axis=0)) - wires, subset_by_index=(0, min(_EIGENVECTORS, len(joined) - 1))
        )
        for vector in vectors[1].T[1:]:
            order = np.argsort(vector.round(9), kind="stable")
            need, width = (_across_prefixes(matrix[np.ix_(order, order)]) for matrix in (demand, wires))
            inside = np.zeros(n, bool)
            inside[joined[order[: 1 + np.argmax(need / width.clip(min=1e-12))]]] = True
            yield self._cut(self._closed(inside))
            yield self._cut(self._closed(~inside))

    def _by_ends(self, demand: Floats, capacity: Floats, hops: Floats) -> Iterator[Cut]:
        """The best set of the nodes that are nearer to one end of a link than to the other.

        On a grid those are its straight cuts, which eigenvectors miss where two axes are equally long.
        """
        step = max(1, math.ceil(len(self.link) * self.n_nodes**2 / _MAX_END_CUT_WORK))
        tried = np.arange(0, len(self.link), step)
        sets = np.unique(np.packbits(hops[self.end[tried]] < hops[self.start[tried]], axis=1), axis=0)
        sets = np.unpackbits(sets, axis=1, count=self.n_nodes).astype(bool)
        wires: Floats = np.zeros(demand.shape)
        np.add.at(wires, (self.start, self.end), capacity)
        need, width = (((~sets @ matrix) * sets).sum(axis=1) for matrix in (demand, wires))
        for best in np.argsort(-need / width.clip(min=1e-300), kind="stable")[:1]:
            yield self._cut(self._closed(sets[best]))

    def _closed(self, inside: Flags) -> Flags:
        """Grow a set of nodes until no edge without a limit enters it."""
        start, end = self.start[len(self.link) :], self.end[len(self.link) :]
        while (entering := inside[end] & ~inside[start]).any():
            inside = inside | (np.bincount(start[entering], minlength=self.n_nodes) > 0)
        return inside

    def _cut(self, inside: Flags) -> Cut:
        network = self.links.network
        ranks = inside[: network.n_ranks]
        needs = needs_of(self.call, ranks.astype(np.int64), 2)
        crossing = np.flatnonzero((inside[self.end] & ~inside[self.start])[: len(self.link)])
        widths = np.bincount(self.kind[crossing], self.width[crossing], len(self.links.kinds))
        enters = needs.entering[1] >= needs.leaving[1]
        where = f"{'enter' if enters else 'leave'} {_named(self.links.ranks[ranks[self.links.ranks]])}"
        if enters and 0 < len(crossing) <= 2:
            where += f", over {' and '.join(map(network.describe, self.link[crossing].tolist()))},"
        return Cut(float(max(needs.entering[1], needs.leaving[1])), widths.astype(float), where)


def _across_prefixes(matrix: Floats) -> Floats:
    """For a symmetric matrix, the sum between the first k rows and the other columns, for k from 1."""
    return np.cumsum(np.triu(matrix, 1).sum(axis=1) - np.tril(matrix, -1).sum(axis=1))[:-1]


def _corners(planes: Floats) -> Floats:
    """The mixes, each summing to 1, at the corners of the least of some linear functions of them."""
    from scipy.spatial import HalfspaceIntersection

    k = planes.shape[1]
    if k == 1:
        return np.ones((1, 1))
    # The unknowns are all but the last share, and the height. Each row says `row . (x, height, 1) <= 0`.
    planes, zeros = planes / planes.mean(axis=1).min(), np.zeros((k - 1, 1))
    spaces = np.block(
        [
            [planes[:, -1:] - planes[:, :-1], np.ones((len(planes), 1)), -planes[:, -1:]],
            [-np.eye(k - 1), zeros, zeros + _MIN_RATIO],
            [np.ones((1, k - 1)), np.array([[0, _MIN_RATIO - 1]])],
            [zeros.T, np.array([[-1, -1]])],
        ]
    )
    polytope = HalfspaceIntersection(spaces, np.append(np.full(k - 1, 1 / k), 0), qhull_options="Q12")
    shares = polytope.intersections[polytope.intersections[:, -1] > -0.5, :-1]
    mixes = np.column_stack((shares, 1 - shares.sum(axis=1))).clip(min=_MIN_RATIO)
    return mixes[np.argsort(-mixes.min(axis=1), kind="stable")]


def _named(ranks: Ints) -> str:
    runs = [run for run in np.split(ranks, np.flatnonzero(np.diff(ranks) > 1) + 1) if len(run)]
    words = [f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    text = f"{'ranks' if len(ranks) > 1 else 'rank'} {', '.join(words[:_RUNS_NAMED])}"
    more = sum(map(len, runs[_RUNS_NAMED:]))
    return f"{text} and {more:,} more" if more else text
