"""Ever finer lattices of probes, filled as points need them, and interpolation on them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from costmodel.timing.compiler.numbering import number_keys
from costmodel.timing.contention.probe import Probe
from costmodel.timing.jit import inlined, kernel, pointers, wide
from costmodel.timing.threads import spread
from schedules.arrays import Floats

FINEST = 5  # Lattice k has 2 ** k cells along each direction.
_KNOTS = 2**FINEST
_SLIGHT = 0.001  # A direction that weighs less than this share of the heaviest counts as nothing.
_OF_CHANGE, _OF_EXCESS = 1.25, 0.05  # The doubt, in shares of the last change and of the correction.
_MISSING = 1024  # About the most corners that one pass over a block of points asks for.
_BLOCK = 16_384
_DONE = FINEST + 1
Array = np.ndarray


class _Tables(NamedTuple):
    # For each point: its places, a row for each direction; its time and bar; the lattice that it is at.
    places: Array
    base: Array
    bar: Array
    level: Array
    excess: Array
    change: Array
    slopes: Array
    # What each direction adds to a corner's key, what change a lattice settles for, and the solved corners.
    steps: Array
    enough: Array
    keys: Array
    values: Array
    # The corners to solve, and their keys.
    missing: Array
    asked: Array
    # For one point: the directions that it moves in, and for each its share, its knot and its cell.
    moving: Array
    order: Array
    knot: Array
    corner: Array
    share: Array
    fraction: Array


class Correction:
    """`weights` and `sizes` are the probe's. Knots lie at the squares of equal steps, from 0 to 1.

    A point stops at lattice k if that changed its time by no more than the share `enough[k]`.
    """

    def __init__(self, probe: Probe, enough: Sequence[float], budget: int) -> None:
        self.weights, self.sizes, self.enough = probe.weights, probe.sizes, np.array(enough, float)
        self._probe, self._budget = probe, budget
        self._steps = np.random.default_rng(0).integers(2**63, size=probe.n_directions) | 1
        self._keys, self._values = np.zeros(0, np.int64), np.zeros(0)
        self._table = _hashed(self._keys, self._values)
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def excess(self, places: Floats, base: Floats, bar: Floats, slopes: Floats | None = None) -> Floats:
        """At each column of `places`, the weights and then the sizes: the seconds to add, and their doubt.

        `base` is the time that they are added to. Where the sum is clearly above `bar`, it is left rough.
        `slopes`, of the shape of `places`, is filled with the derivatives.
        """
        (n, size), found = places.shape, np.zeros((2, len(base)))
        points: tuple[Array, ...] = (
            places,
            base,
            bar,
            np.zeros(size, np.int8),
            *found,
            np.empty((0, 0)) if slopes is None else slopes,
        )
        blocks = list(range(0, size, _BLOCK))

        def interpolate(first: int) -> Array:
            missing, asked = np.empty((_MISSING + n + 1, n), np.int8), np.zeros(4 * _MISSING, np.int64)
            own = missing, asked, *np.empty((4, n), np.int64), *np.empty((2, n))
            tables = _Tables(*points, self._steps, self.enough, *self._table, *own)  # type: ignore[call-arg]
            return missing[: _interpolate(tables, len(self.weights), first, min(first + _BLOCK, size))]

        while blocks:
            missing = spread(interpolate, blocks)
            blocks = [block for block, corners in zip(blocks, missing, strict=True) if len(corners)]
            if blocks:
                self._solve(np.concatenate(missing))
        found[1] = _OF_CHANGE * found[1] + _OF_EXCESS * np.abs(found[0])
        return found

    def _solve(self, corners: Array) -> None:
        keys = np.concatenate((self._keys, corners @ self._steps | 1))
        new = (first := number_keys(keys)[1])[first >= len(keys) - len(corners)]
        excess = self._probe.excess(np.square(corners[new - len(keys)] / _KNOTS), self._budget)[0]
        with self._lock:
            self._keys, self._values = np.append(self._keys, keys[new]), np.append(self._values, excess)
            self._table = _hashed(self._keys, self._values)


def _hashed(keys: Array, values: Array) -> tuple[Array, Array]:
    """Open addressing, as `_slot` searches it. Each round, a free slot goes to one that wants it."""
    table, found = np.zeros(4 << len(keys).bit_length(), np.int64), np.zeros(4 << len(keys).bit_length())
    slots = keys >> 24
    while len(keys):
        slots &= len(table) - 1
        is_free = table[slots] == 0
        table[slots[is_free]] = keys[is_free]
        is_in = table[slots] == keys
        found[slots[is_in]] = values[is_in]
        keys, values, slots = keys[~is_in], values[~is_in], slots[~is_in] + 1
    return table, found


@inlined
def _slot(keys: Array, mask: int, key: int) -> int:
    """Where a key is, or would go."""
    slot = key >> 24 & mask
    while keys[slot] and keys[slot] != key:
        slot = (slot + 1) & mask
    return slot


@kernel(lambda tables, _, first, end: 60 * (end - first) * len(tables.places))
def _interpolate(tables: _Tables, n_weights: int, first: int, end: int) -> int:
    """Linear interpolation on simplices, which needs d + 1 of a cell's 2^d corners.

    From the cell's lowest corner, step along each direction in turn, the one in which the point lies furthest
    first. Returns how many unsolved corners it put in `missing`. Their points wait at that lattice.
    """
    t, (n, size), mask, n_missing = pointers(tables), tables.places.shape, len(tables.keys) - 1, 0
    for point in range(first, end):
        if t.level[point] == _DONE:
            continue
        heaviest, largest, scale, most = 0, -1, 0.0, 0.0
        for d in range(n):
            place, t.corner[d] = t.places[d * size + point], 0
            if d < n_weights and place > scale:
                heaviest, scale = d, place
            elif d >= n_weights and place > most:
                largest, most = d, place
        if not 0 < scale < np.inf or not t.base[point] < np.inf:
            t.level[point] = _DONE
            continue
        n_moving = leading = 0
        for d in range(n):
            share = t.places[d * size + point] / (scale if d < n_weights else most)
            if d == heaviest or d == largest:  # noqa: SIM109
                t.corner[d], leading = _KNOTS, leading + _KNOTS * t.steps[d]
            elif share > (_SLIGHT if d < n_weights else 0):
                t.moving[n_moving], t.share[d], t.knot[d] = (
                    d,
                    share,
                    min(int(np.sqrt(share) * _KNOTS), _KNOTS - 1),
                )
                n_moving += 1

        while t.level[point] < _DONE and n_missing < _MISSING:
            level = wide(t.level[point])
            stride, key = _KNOTS >> level, leading
            for k in range(n_moving):
                d, at = t.moving[k], k
                low = t.corner[d] = t.knot[d] & -stride
                fraction = (t.share[d] * _KNOTS * _KNOTS - low * low) / (stride * (2 * low + stride))
                while at and t.fraction[at - 1] < fraction:
                    t.order[at], t.fraction[at], at = t.order[at - 1], t.fraction[at - 1], at - 1
                t.order[at], t.fraction[at], key = d, fraction, key + low * t.steps[d]

            total, before, is_known = 0.0, 0.0, True
            for d in range(len(tables.slopes)):
                t.slopes[d * size + point] = 0.0
            for k in range(-1, n_moving):
                if k >= 0:
                    d = t.order[k]
                    key, t.corner[d] = key + stride * t.steps[d], t.corner[d] + stride
                slot = _slot(t.keys, mask, key | 1)
                if not t.keys[slot]:
                    is_known, at = False, _slot(t.asked, 4 * _MISSING - 1, key | 1)
                    if not t.asked[at]:
                        for each in range(n):
                            t.missing[n_missing * n + each] = t.corner[each]
                        t.asked[at], n_missing = key | 1, n_missing + 1
                rise, before = t.values[slot] - before, t.values[slot]
                total += rise * t.fraction[k] if k >= 0 else rise
                if k >= 0 and len(tables.slopes):
                    slope = rise * _KNOTS * _KNOTS / (stride * (2 * t.corner[d] - stride))
                    slope *= 1.0 if d < n_weights else scale / most
                    t.slopes[d * size + point] += slope
                    t.slopes[(heaviest if d < n_weights else largest) * size + point] -= slope * t.share[d]
            if not is_known:
                break
            if len(tables.slopes):
                t.slopes[heaviest * size + point] += total

            change, time = abs(scale * total - t.excess[point]), t.base[point] + scale * total
            if change != change:  # The solver gave up at a corner.
                t.change[point], t.level[point] = t.base[point], _DONE
                break
            is_out = time - 2 * change > t.bar[point] * (1.03 if level else 1.5)
            t.excess[point], t.change[point] = scale * total, change
            t.level[point] = _DONE if is_out or not change > t.enough[level] * abs(time) else level + 1
    return n_missing
