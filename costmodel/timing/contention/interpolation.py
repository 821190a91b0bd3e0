"""Interpolating the residual on ever finer grids, whose corners are solved as points need them.

A corner's value depends only on the schedule, so the order in which points come changes no result.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from costmodel.timing.compiler.numbering import number_keys
from costmodel.timing.contention.residuals import Request, Residuals
from costmodel.timing.jit import inlined, kernel, pointers, wide
from costmodel.timing.threads import spread
from schedules.arrays import Floats

FINEST = 5  # The grid of level k has 2 ** k cells along each direction.
_KNOTS = 2**FINEST
_DONE = FINEST + 1
# With no latency at all, messages stay in step, and the time can be less than half of that at any real
# latency. So the lowest knot lies a little above 0, and only an exact 0 takes the knot `_ZERO`.
_LOWEST, _LOWEST_IF_DENSE, _ZERO = 5e-4, 1e-6, -1
# A weight is the most time that its direction can take, so a residual that rises this many times faster has a
# jump between the two corners. A point in that cell may lie on either side of it.
_STEEP = 4.0
# The error estimate, in shares of the last change and of the residual.
_CHANGE_ERROR, _RESIDUAL_ERROR = 1.25, 0.05
_FIRST_MARGIN, _MARGIN = 1.5, 1.03  # How far above its bar a point must be to stop: at level 0, and later.
_MOST_MISSING = 1024  # About the most corners that one pass over a block of points asks for.
_BLOCK = 16_384

Array = np.ndarray


class _Tables(NamedTuple):
    # For each point. `coordinates` and `slopes` have a row for each direction.
    coordinates: Array
    counted: Array
    bar: Array
    level: Array
    residual: Array
    change: Array  # What the latest level did to the residual, or else a jump in the point's cell.
    slopes: Array
    # A corner's key is the sum of its knots times `key_steps`. The solved corners are a hash table.
    key_steps: Array
    knots: Array  # The ratio at each.
    tolerances: Array
    keys: Array
    values: Array
    # The corners to solve, and a hash table of their keys.
    missing: Array
    missing_keys: Array
    # For the point in hand: the directions that lie between 0 and 1, and their `order` by `fraction`.
    inner: Array
    order: Array
    knot: Array  # For each direction, the finest knot below its `ratio` to the largest.
    corner: Array
    ratio: Array
    fraction: Array


class Corners:
    """The residuals at the corners that points have needed so far, on grids of any level.

    The knots lie at squares, or at fourth powers and from a lower start if they are `dense_near_zero`.
    """

    def __init__(self, residuals: Residuals, budget: int, dense_near_zero: bool) -> None:
        self.residuals, self.budget, self.dense_near_zero = residuals, budget, dense_near_zero
        lowest, power = (_LOWEST_IF_DENSE, 4) if dense_near_zero else (_LOWEST, 2)
        self.ratios = lowest + (1 - lowest) * np.linspace(0, 1, _KNOTS + 1) ** power  # At each knot.
        self.key_steps = np.random.default_rng(0).integers(2**63, size=residuals.n_directions) | 1
        self._keys, self._values = np.zeros(0, np.int64), np.zeros(0)
        self.table = _hash_table(self._keys, self._values)
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def solve(self, corners: Array) -> None:
        """Each is a row of knots."""
        keys = np.concatenate((self._keys, corners @ self.key_steps | 1))
        first = number_keys(keys)[1]
        new = first[first >= len(keys) - len(corners)]
        knots = corners[new - len(keys)]
        ratios = np.where(knots == _ZERO, 0, self.ratios[knots])
        values = self.residuals.at(ratios, self.budget)[0]
        with self._lock:
            self._keys, self._values = np.append(self._keys, keys[new]), np.append(self._values, values)
            self.table = _hash_table(self._keys, self._values)


class Interpolated:
    """The arguments of a point are its weights and then its sizes, as `Residuals` has them.

    Each weight is divided by the largest, and so is each size. A point stops at level k if that changed its
    time by no more than the share `tolerances[k]`. One whose error would be over the share `solved_above` is
    solved itself.
    """

    def __init__(self, corners: Corners, tolerances: Sequence[float], solved_above: float) -> None:
        self.residuals, self._corners = corners.residuals, corners
        self._tolerances, self._solved_above = np.array(tolerances, float), solved_above

    def at(self, request: Request) -> tuple[Floats, Floats]:
        """The seconds to add to the counted time, and the seconds of error to expect."""
        (n_directions, n_points), corners = request.arguments.shape, self._corners
        residual, change = np.zeros((2, n_points))
        slopes = np.empty((0, 0)) if request.slopes is None else request.slopes
        points = *request[:3], np.zeros(n_points, np.int8), residual, change, slopes

        def interpolate(first: int) -> Array:
            """Returns the corners that it lacked."""
            missing = np.empty((_MOST_MISSING + n_directions + 1, n_directions), np.int8)
            grid = corners.key_steps, corners.ratios, self._tolerances, *corners.table
            scratch = *np.empty((4, n_directions), np.int64), *np.empty((2, n_directions))
            tables = _Tables(*points, *grid, missing, np.zeros(4 * _MOST_MISSING, np.int64), *scratch)
            n_weights, end = len(self.residuals.weights), min(first + _BLOCK, n_points)
            return missing[: _interpolate(tables, n_weights, corners.dense_near_zero, first, end)]

        blocks = list(range(0, n_points, _BLOCK))
        while blocks:
            missing = spread(interpolate, blocks)
            blocks = [block for block, lacked in zip(blocks, missing, strict=True) if len(lacked)]
            if blocks:
                corners.solve(np.concatenate(missing))
        error = _CHANGE_ERROR * change + _RESIDUAL_ERROR * np.abs(residual)
        if self._solved_above < np.inf:
            time = request.counted + residual
            (uncertain,) = ((error > self._solved_above * time) & (time - error <= request.bar)).nonzero()
            solved = self.residuals.at(request.arguments[:, uncertain].T, corners.budget)[0]
            uncertain, solved = uncertain[~np.isnan(solved)], solved[~np.isnan(solved)]
            residual[uncertain], error[uncertain] = solved, 0
        return residual, error


def _hash_table(keys: Array, values: Array) -> tuple[Array, Array]:
    """Open addressing, as `_slot` searches it. Each round, a free slot goes to one key that wants it."""
    length = 4 << len(keys).bit_length()
    table_keys, table_values, slots = np.zeros(length, np.int64), np.zeros(length), keys >> 24
    while len(keys):
        slots &= length - 1
        is_free = table_keys[slots] == 0
        table_keys[slots[is_free]] = keys[is_free]
        is_in = table_keys[slots] == keys
        table_values[slots[is_in]] = values[is_in]
        keys, values, slots = keys[~is_in], values[~is_in], slots[~is_in] + 1
    return table_keys, table_values


@inlined
def _slot(keys: Array, mask: int, key: int) -> int:
    """Where a key is, or would go."""
    slot = key >> 24 & mask
    while keys[slot] and keys[slot] != key:
        slot = (slot + 1) & mask
    return slot


@kernel(lambda tables, _n, _dense, first, end: 60 * (end - first) * len(tables.coordinates))
def _interpolate(tables: _Tables, n_weights: int, dense_near_zero: bool, first: int, end: int) -> int:
    """Linear interpolation on simplices, which needs d + 1 of a cell's 2^d corners (Kuhn's triangulation).

    Returns how many unsolved corners it put in `missing`. Their points wait at the level that needs them.
    """
    t, (n, n_points), mask, n_missing = pointers(tables), tables.coordinates.shape, len(tables.keys) - 1, 0
    wants_slopes = len(tables.slopes) > 0
    for point in range(first, end):
        if t.level[point] == _DONE:
            continue

        # Find the heaviest weight and the largest size. All others count as ratios to those.
        heaviest, largest, weight, size = 0, -1, 0.0, 0.0
        for d in range(n):
            value, t.corner[d] = t.coordinates[d * n_points + point], 0
            if d < n_weights and value > weight:
                heaviest, weight = d, value
            elif d >= n_weights and value > size:
                largest, size = d, value
        if not 0 < weight < np.inf or not t.counted[point] < np.inf:
            t.level[point] = _DONE
            continue
        n_inner = key_of_fixed = 0
        for d in range(n):
            ratio = t.coordinates[d * n_points + point] / (weight if d < n_weights else size)
            if d == heaviest or d == largest:  # noqa: SIM109
                t.corner[d] = _KNOTS
                key_of_fixed += _KNOTS * t.key_steps[d]
            elif not ratio > 0:
                t.corner[d] = _ZERO
                key_of_fixed += _ZERO * t.key_steps[d]
            elif ratio > t.knots[0]:
                t.inner[n_inner], t.ratio[d] = d, ratio
                root = np.sqrt((ratio - t.knots[0]) / (1 - t.knots[0]))
                root = np.sqrt(root) if dense_near_zero else root
                t.knot[d] = min(int(root * _KNOTS), _KNOTS - 1)
                n_inner += 1

        while t.level[point] < _DONE and n_missing < _MOST_MISSING:
            # Find the cell's lowest corner, and sort the directions by the point's share of the cell.
            level = wide(t.level[point])
            stride, key = _KNOTS >> level, key_of_fixed
            for k in range(n_inner):
                d, at = t.inner[k], k
                low = t.corner[d] = t.knot[d] & -stride
                fraction = (t.ratio[d] - t.knots[low]) / (t.knots[low + stride] - t.knots[low])
                while at and t.fraction[at - 1] < fraction:
                    t.order[at], t.fraction[at] = t.order[at - 1], t.fraction[at - 1]
                    at -= 1
                t.order[at], t.fraction[at] = d, fraction
                key += low * t.key_steps[d]

            # From that corner, step along each direction in that order, and add its fraction of the rise.
            total, before, jump, is_known = 0.0, 0.0, 0.0, True
            for d in range(len(tables.slopes)):
                t.slopes[d * n_points + point] = 0.0
            for k in range(-1, n_inner):
                if k >= 0:
                    d = t.order[k]
                    key += stride * t.key_steps[d]
                    t.corner[d] += stride
                slot = _slot(t.keys, mask, key | 1)
                if not t.keys[slot]:
                    is_known, at = False, _slot(t.missing_keys, 4 * _MOST_MISSING - 1, key | 1)
                    if not t.missing_keys[at]:
                        for each in range(n):
                            t.missing[n_missing * n + each] = t.corner[each]
                        t.missing_keys[at] = key | 1
                        n_missing += 1
                rise, before = t.values[slot] - before, t.values[slot]
                total += rise * t.fraction[k] if k >= 0 else rise
                if k < 0:
                    continue
                slope = rise / (t.knots[t.corner[d]] - t.knots[t.corner[d] - stride])
                if abs(slope) > _STEEP and d < n_weights:
                    jump = max(jump, abs(rise))
                if wants_slopes:
                    slope *= 1.0 if d < n_weights else weight / size
                    divisor = heaviest if d < n_weights else largest
                    t.slopes[d * n_points + point] += slope
                    t.slopes[divisor * n_points + point] -= slope * t.ratio[d]
            if not is_known:
                break
            if wants_slopes:
                t.slopes[heaviest * n_points + point] += total

            residual = weight * total
            if np.isnan(residual):  # The solver gave up at a corner, so the level before stands.
                t.change[point], t.level[point] = t.counted[point], _DONE
                break
            change, time = abs(residual - t.residual[point]), t.counted[point] + residual
            t.residual[point], t.change[point] = residual, max(change, weight * jump)
            is_out_of_the_race = time - 2 * t.change[point] > t.bar[point] * (
                _MARGIN if level else _FIRST_MARGIN
            )
            needs_finer = change > t.tolerances[level] * abs(time)
            t.level[point] = level + 1 if needs_finer and not is_out_of_the_race else _DONE
    return n_missing
