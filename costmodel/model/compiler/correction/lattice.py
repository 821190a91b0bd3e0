"""Ever finer lattices of probes, filled as points need them, and interpolation on them."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from costmodel.model.compiler.correction.probe import Probe
from costmodel.model.compiler.numbering import number_keys
from costmodel.model.kernels.jit import helper, kernel
from costmodel.model.kernels.threads import spread
from schedules.arrays import Floats

FINEST = 5  # Lattice k has 2 ** k cells along each direction.
TOLERANCE = 0.004  # Two lattices agree if they give times this close.
_KNOTS = 2**FINEST
_MISSING = 1024  # The most corners that one pass over a block of points asks for.
_BLOCK = 16_384
_DONE = FINEST + 1
Array = np.ndarray


class Correction:
    """`weights` and `sizes` are the probe's. Knots lie at the squares of equal steps, from 0 to 1."""

    def __init__(self, probe: Probe, finest: int, budget: int) -> None:
        self.weights, self.sizes, self.finest = probe.weights, probe.sizes, finest
        self._probe, self._budget = probe, budget
        self._steps = np.random.default_rng(0).integers(2**63, size=probe.n_directions) | 1
        self._keys, self._values = np.zeros(0, np.int64), np.zeros(0)
        self._table = _hashed(self._keys, self._values)
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def n_solved(self) -> int:
        return len(self._keys)

    def excess(self, places: Floats, base: Floats, bar: Floats, slopes: Floats | None = None) -> Floats:
        """At each column of `places`, the weights and then the sizes: the seconds to add, and their doubt.

        `base` is the time that they are added to. Where the sum is clearly above `bar`, it is left rough.
        `slopes`, of the shape of `places`, is filled with the derivatives.
        """
        found, levels = np.zeros((2, len(base))), np.zeros(len(base), np.int8)
        slopes, blocks = np.empty((0, 0)) if slopes is None else slopes, list(range(0, len(base), _BLOCK))
        fixed = places, base, bar, len(self.weights), self.finest, self._steps

        def interpolate(first: int) -> Array:
            missing, asked = (
                np.empty((_MISSING + len(places), len(places)), np.int8),
                np.zeros(4 * _MISSING, np.int64),
            )
            memory = np.zeros((4, len(places))), np.zeros((2, len(places)), np.int64), missing, asked
            end = min(first + _BLOCK, len(base))
            return missing[: _interpolate(*fixed, *self._table, first, end, levels, found, slopes, *memory)]

        while blocks:
            missing = spread(interpolate, blocks)
            blocks = [block for block, corners in zip(blocks, missing, strict=True) if len(corners)]
            if blocks:
                self._solve(np.concatenate(missing))
        return found

    def _solve(self, corners: Array) -> None:
        keys = np.concatenate((self._keys, corners @ self._steps | 1))
        new = (first := number_keys(keys)[1])[first >= len(keys) - len(corners)]
        excess = self._probe.excess(np.square(corners[new - len(keys)] / _KNOTS), self._budget)[0]
        with self._lock:
            self._keys, self._values = np.append(self._keys, keys[new]), np.append(self._values, excess)
            self._table = _hashed(self._keys, self._values)


def _hashed(keys: Array, values: Array) -> tuple[Array, Array]:
    table = np.zeros(4 << len(keys).bit_length(), np.int64), np.zeros(4 << len(keys).bit_length())
    _store(keys, values, *table)
    return table


@helper
def _slot(keys: Array, key: int) -> int:
    """Where a key is, or would go."""
    slot = key >> 24 & (len(keys) - 1)
    while keys[slot] and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@kernel
def _store(new_keys: Array, new_values: Array, keys: Array, values: Array) -> None:
    for i in range(len(new_keys)):
        slot = _slot(keys, new_keys[i])
        keys[slot], values[slot] = new_keys[i], new_values[i]


@kernel
def _interpolate(
    places: Array, base: Array, bar: Array, n_weights: int,
    finest: int, steps: Array, keys: Array, values: Array,
    first: int, end: int, levels: Array, found: Array, slopes: Array,
    numbers: Array, whole: Array, missing: Array, asked: Array,
) -> int:  # fmt: skip
    """Linear interpolation on simplices, which needs d + 1 of a cell's 2^d corners.

    From the cell's lowest corner, step along each direction in turn, the one in which the point lies furthest
    first. A point goes on from its entry in `levels`. Returns how many unsolved corners it put in `missing`.
    """
    n, n_missing = len(places), 0
    share, root, fraction, width, order, cell = (
        numbers[0],
        numbers[1],
        numbers[2],
        numbers[3],
        whole[0],
        whole[1],
    )
    for point in range(first, end):
        if levels[point] == _DONE:
            continue
        heaviest, largest = 0, min(n_weights, n - 1)
        for d in range(n):
            if d < n_weights and places[d, point] > places[heaviest, point]:
                heaviest = d
            elif d >= n_weights and places[d, point] > places[largest, point]:
                largest = d
        scale = places[heaviest, point]
        if not 0 < scale < np.inf or not base[point] < np.inf:
            levels[point] = _DONE
            continue
        for d in range(n):
            share[d] = places[d, point] / (scale if d < n_weights else max(places[largest, point], 1e-300))
            root[d] = np.sqrt(share[d]) * _KNOTS

        while levels[point] < _DONE and n_missing < _MISSING:
            level = levels[point]
            stride, key, n_steps = _KNOTS >> level, 0, 0
            for d in range(n):
                is_lead = d == heaviest or (d == largest and d >= n_weights)
                cell[d] = _KNOTS if is_lead else min(int(root[d]), _KNOTS - 1) & -stride
                width[d] = _KNOTS * _KNOTS / (stride * (2 * cell[d] + stride))
                fraction[d] = (share[d] - cell[d] * cell[d] / (_KNOTS * _KNOTS)) * width[d]
                key += cell[d] * steps[d]
                if not is_lead and (fraction[d] > 0 or len(slopes)):
                    k = n_steps
                    while k and fraction[order[k - 1]] < fraction[d]:
                        order[k] = order[k - 1]
                        k -= 1
                    order[k], n_steps = d, n_steps + 1

            total, before, is_known = 0.0, 0.0, True
            for d in range(len(slopes)):
                slopes[d, point] = 0.0
            for step in range(-1, n_steps):
                d = order[max(step, 0)]
                if step >= 0:
                    key, cell[d] = key + stride * steps[d], cell[d] + stride
                slot = _slot(keys, key | 1)
                if not keys[slot]:
                    is_known, at = False, _slot(asked, key | 1)
                    if not asked[at]:
                        asked[at] = key | 1
                        for k in range(n):
                            missing[n_missing, k] = cell[k]
                        n_missing += 1
                rise, before = values[slot] - before, values[slot]
                total += rise * (max(fraction[d], 0.0) if step >= 0 else 1.0)
                lead = heaviest if d < n_weights else largest
                if step >= 0 and len(slopes) and places[lead, point] > 0:
                    slope = scale * rise * width[d] / places[lead, point]
                    slopes[d, point] += slope
                    slopes[lead, point] -= slope * share[d]
            if not is_known:
                break
            if len(slopes):
                slopes[heaviest, point] += total

            change, time = abs(scale * total - found[0, point]), base[point] + scale * total
            if change != change:  # The solver gave up at a corner.
                found[1, point], levels[point] = base[point], _DONE
                break
            found[0, point], found[1, point] = scale * total, change
            is_out = time - 2 * change > bar[point] * (1.03 if level else 1.5)
            levels[point] = (
                _DONE
                if is_out or level == finest or (level > 1 and change <= TOLERANCE * time)
                else level + 1
            )
    return n_missing
