"""Keeping, of all the paths through a graph, only those that can be the longest.

A path is a vector of multiples of features, and no feature is negative. So a path can go if another, or a
mix of others, has at least as much of every feature. Nothing is approximated.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from costmodel.timing.compiler.graph import TimingGraph
from costmodel.timing.jit import helper, kernel, wide
from schedules.arrays import Floats, Ints
from schedules.errors import TooLarge

# The search for one formula is given up past so many paths at a node, or so much arithmetic in all.
ANY_POINT = (32, 30_000_000)
IF_QUICK = (12, 3_000_000)
_EACH_NODE = 8
# Failing that, a node with more paths than this becomes a stage. A larger cap repeats more than it saves.
STAGE_PATHS = 1
_MOST_VALUES = 2**27
_ROUNDING = 1e-13  # Multiples that differ by less than this fraction are equal.
_MIX_ROUNDING = 1e-11  # The same for a mix, whose weights come from several pivots.
Array = np.ndarray


class Paths(NamedTuple):
    """Stage `s` is the largest, over the rows `starts[s]` to `starts[s + 1]`, of an earlier stage `base` (or
    of nothing, for -1) plus a vector. The last stage is the time. With only one, the model is a formula.
    """

    starts: Ints
    base: Ints
    vectors: Floats

    @classmethod
    def of(cls, vectors: Floats) -> Paths:
        """The formula that is the largest of some vectors."""
        return cls(np.array([0, len(vectors)]), np.full(len(vectors), -1), vectors)


def formula_of(graph: TimingGraph, limits: tuple[int, int] | None = None) -> Paths | None:
    """Paths that hold at any point, if they are few enough."""
    most, budget = limits or ANY_POINT
    return _find(graph, most, budget) if _EACH_NODE * len(graph.left) <= budget else None


def stages_of(graph: TimingGraph) -> Paths:
    """Paths that hold at any point, in as many stages as it takes: at worst a walk of the graph."""
    if (paths := _find(graph, STAGE_PATHS, 0)) is None:
        raise TooLarge("its paths take more than 1 GiB, which is the limit. Use fewer ranks or chunks.")
    return paths


def _find(graph: TimingGraph, most: int, budget: int) -> Paths | None:
    left, right, (class_starts, vectors) = graph.left, graph.right, graph.classes
    width, widest = vectors.shape[1] + 1, max(2, int(np.diff(class_starts).max(initial=1)))
    # Each row is a path: its vector, and then its base. Pages that are never reached cost nothing.
    rows = min(len(left) * widest * most, _MOST_VALUES // width) + 4 * widest * most
    pool, out = np.empty((rows, width)), np.empty((most if budget else rows, width))
    starts = np.zeros(len(left) + 2, np.int64)
    simplex = np.empty((width, widest * most + 1)), np.empty(width + widest * most, np.int64)
    tables = pool, out, starts, np.zeros((5, len(left)), np.int64), *simplex
    n_stages = _collect(left, right, class_starts, vectors, most, widest, budget, *tables)
    if not n_stages:
        return None
    out = out[: starts[n_stages]]
    return Paths(starts[: n_stages + 1].copy(), out[:, -1].astype(np.int64), out[:, :-1].copy())


def drop_covered(vectors: Floats) -> Floats:
    """The rows that no other one row covers."""
    rows = np.unique(vectors, axis=0)[::-1]  # Whatever covers a row comes before it.
    kept = []
    while len(rows):
        kept.append(rows[0])
        rows = rows[(rows > rows[0]).any(axis=1)]
    return np.array(kept).reshape(len(kept), vectors.shape[1])


@helper
def _covers(pool: Array, a: int, b: int) -> bool:
    last = pool.shape[1] - 1
    for f in range(last):
        if pool[a, f] < pool[b, f] * (1 - _ROUNDING):
            return False
    return pool[a, last] == pool[b, last]


@helper
def _copy(to: Array, i: int, source: Array, j: int) -> None:
    for f in range(to.shape[1]):
        to[i, f] = source[j, f]


@helper
def _insert(pool: Array, first: int, count: int) -> int:
    """Take the row after a set into it, unless it is covered, and drop those that it covers."""
    new, kept = first + count, first
    for row in range(first, new):
        if _covers(pool, row, new):
            return count
    for row in range(first, new + 1):
        if row == new or not _covers(pool, new, row):
            if kept < row:
                _copy(pool, kept, pool, row)
            kept += 1
    return kept - first


@helper
def _mix_covers(pool: Array, first: int, count: int, row: int, tableau: Array, labels: Array) -> bool:
    """Whether a mix of a set's other rows covers `row`.

    It does if the game with the payoffs `other - row` is worth at least 0 to whoever picks the other. With
    the payoffs scaled and raised by 2, the simplex method maximizes sum(y) subject to payoffs @ y <= 1, and
    the game is worth 1 / sum(y) - 2.
    """
    m, n = count - 1, wide(0)
    for f in range(pool.shape[1] - 1):
        low = high = 0.0
        for j in range(first, first + count):
            low, high = min(low, pool[j, f] - pool[row, f]), max(high, pool[j, f] - pool[row, f])
        if low < 0:
            for j in range(m):
                tableau[n, j] = 2 + (pool[first + j + (first + j >= row), f] - pool[row, f]) / max(high, -low)
            tableau[n, m], labels[n] = -1.0, -1
            n += 1
    for j in range(m):
        tableau[n, j], labels[n + j] = 1.0, j
    tableau[n, m] = 0.0

    for _ in range(4 * (m + n)):
        column, pivot = -1, -1
        for c in range(n):
            if tableau[c, m] < (-1e-14 if column < 0 else tableau[column, m]):
                column = c
        if column < 0:
            return _mix_is_enough(pool, first, row, tableau, labels, m, n)
        ratio = np.inf
        for j in range(m):
            if tableau[column, j] > 1e-9 and tableau[n, j] < ratio * tableau[column, j]:
                pivot, ratio = j, tableau[n, j] / tableau[column, j]
        if pivot < 0:
            return False
        inverse = 1 / tableau[column, pivot]
        for c in range(n + 1):
            if c != column:
                factor = tableau[c, pivot] * inverse
                for j in range(m + 1):
                    tableau[c, j] -= factor * tableau[column, j]
                tableau[c, pivot] = factor
        for j in range(m + 1):
            tableau[column, j] *= -inverse
        tableau[column, pivot] = inverse
        labels[column], labels[n + pivot] = labels[n + pivot], labels[column]
        if tableau[n, m] > 0.5 + 1e-9:
            return False
    return False


@helper
def _mix_is_enough(pool: Array, first: int, row: int, tableau: Array, labels: Array, m: int, n: int) -> bool:
    """Check the mix that the dual solution gives against the rows themselves, so no pivot is trusted."""
    for f in range(pool.shape[1] - 1):
        mixed = weights = 0.0
        for c in range(n):
            if labels[c] >= 0 and tableau[c, m] > 0:
                mixed += tableau[c, m] * pool[first + labels[c] + (first + labels[c] >= row), f]
                weights += tableau[c, m]
        if weights == 0 or mixed < weights * pool[row, f] * (1 - _MIX_ROUNDING):
            return False
    return True


@helper
def _compact(
    pool: Array, first: Array, count: Array, uses: Array, live: Array, n_live: int
) -> tuple[int, int]:
    used = kept = 0
    for k in range(n_live):
        node = live[k]
        if uses[node]:
            for row in range(count[node]):
                _copy(pool, used + row, pool, first[node] + row)
            first[node], live[kept] = used, node
            used, kept = used + count[node], kept + 1
    return used, kept


def _lines(left: Array, _: Array, __: Array, vectors: Array, most: int, *rest: Any) -> float:
    """Small graphs have been seen to have a path for about every hundred nodes, and each pair is compared."""
    n_paths = min(most, 1 + len(left) / 100)
    return 12 * len(left) * (2 + vectors.shape[1]) * n_paths


@kernel(_lines, compile_s=5)
def _collect(
    left: Array, right: Array, class_starts: Array, class_vectors: Array,
    most: int, widest: int, budget: int, pool: Array, out: Array, starts: Array,
    state: Array, tableau: Array, labels: Array,
) -> int:  # fmt: skip
    """Fill `out` and `starts`, and return the number of stages, or 0 on giving up.

    With a `budget`, mixes are tried and no stage is made before the end. Without, stages are made as needed.
    """
    n_nodes, n_features = len(left), class_vectors.shape[1]
    first, count, uses, live, pruned = state[0], state[1], state[2], state[3], state[4]
    for node in range(1, n_nodes):
        uses[left[node]] += 1
        uses[max(right[node], 0)] += 1
    for f in range(n_features):
        pool[0, f] = 0.0
    pool[0, n_features], count[0] = -1.0, 1
    used, n_live, n_stages, work = wide(1), wide(1), 0, 0
    reach = 2 * widest * most
    limit = min(len(pool) - reach, 4096)

    for node in range(n_nodes):
        if used > limit:
            used, n_live = _compact(pool, first, count, uses, live, n_live)
            limit = min(len(pool) - reach, max(limit, 4 * used))
            if 4 * used > 3 * limit:
                return 0
        a, b, size = left[node], right[node], wide(0)
        if node == 0:
            size = count[0]
        elif b >= 0:
            size = count[a]
            for row in range(size):
                _copy(pool, used + row, pool, first[a] + row)
            for row in range(first[b], first[b] + count[b]):
                _copy(pool, used + size, pool, row)
                size = _insert(pool, used, size)
            work += count[a] * count[b] * 8
        else:
            several = class_starts[~b + 1] - class_starts[~b] > 1
            for vector in range(class_starts[~b], class_starts[~b + 1]):
                for row in range(first[a], first[a] + count[a]):
                    _copy(pool, used + size, pool, row)
                    for f in range(n_features):
                        pool[used + size, f] += class_vectors[vector, f]
                    size = _insert(pool, used, size) if several else size + 1
        if node:
            uses[a] -= 1
            uses[max(b, 0)] -= 1
            first[node], live[n_live] = used, node
            n_live += 1

        # Mixes are slow to try, so that waits until a set has grown by half since they last were.
        pruned[node] = max(pruned[a], pruned[max(b, 0)])
        if budget and size > 2 and (2 * size > 3 * pruned[node] or size > most or node == n_nodes - 1):
            work += 8 * size * size * n_features
            for row in range(used + size - 1, used - 1, -1):
                if size > 2 and _mix_covers(pool, used, size, row, tableau, labels):
                    size -= 1
                    _copy(pool, row, pool, used + size)
            pruned[node] = size
        if budget and (size > most or work > budget):
            return 0
        if size > most or node == n_nodes - 1:
            if starts[n_stages] + size > len(out):
                return 0
            for row in range(size):
                _copy(out, starts[n_stages] + row, pool, first[node] + row)
            starts[n_stages + 1] = starts[n_stages] + size
            for f in range(n_features):
                pool[first[node], f] = 0.0
            pool[first[node], n_features], size = n_stages, 1
            n_stages += 1
        count[node] = size
        used += size if node else 0
    return n_stages
