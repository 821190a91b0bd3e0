"""The lattice of probes, filled as points need it, and interpolation on it."""

from __future__ import annotations

import math

import numpy as np

from costmodel.model.compiler.correction.probe import MOST_DIRECTIONS, Probe
from costmodel.model.compiler.costs import Costs
from costmodel.model.compiler.graph import TimingGraph
from costmodel.model.kernels.jit import helper, kernel
from costmodel.model.kernels.threads import spread
from schedules.arrays import Floats
from schedules.steps.schedule import Schedule

MOST_HOPS = 200_000  # Resources crossed by all flows. A larger schedule goes uncorrected.
MOST_WORK = 20_000_000  # And so does one that takes the solver more than this, about 50 ms, for one probe.

# Where probes lie along each direction, as fractions of the largest weight. The slower a probe, the fewer,
# since a sweep of k settings may reach some number of corners to the power of k.
_KNOTS = (
    (100_000, (0, 1 / 256, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 0.4, 0.65, 1)),
    (2_000_000, (0, 1 / 64, 1 / 16, 1 / 6, 1 / 3, 0.6, 1)),
    (8_000_000, (0, 1 / 32, 1 / 8, 0.4, 1)),
    (math.inf, (0, 1 / 16, 1 / 3, 1)),
)
_USUAL_DIRECTIONS = 8  # Each one more counts as a probe twice as slow.
_TRIALS = 12
_BITS = 4  # A corner's key has this many bits for each direction.
_MISSING = 4096  # The most corners that one pass over a block of points asks for.
_BLOCK = 32_768
Array = np.ndarray


class Correction:
    """`weights` and `sizes` are the probe's. Safe under threads: a race only repeats a probe."""

    def __init__(self, probe: Probe, knots: tuple[float, ...]) -> None:
        self.weights, self.sizes = probe.weights, probe.sizes
        self._probe, self._knots = probe, np.array(knots, np.float64)
        self._solved: dict[int, float] = {}
        self._table = _hashed({})

    def excess(self, places: Floats, slopes: Floats | None = None) -> Floats:
        """The seconds to add at each column of `places`, the weights and then the sizes.

        `slopes`, of the same shape, is filled with the derivatives.
        """
        excess, slopes = np.empty(places.shape[1]), np.empty((0, 0)) if slopes is None else slopes
        blocks = list(range(0, places.shape[1], _BLOCK))

        def interpolate(first: int) -> list[int]:
            missing, (keys, values) = np.full(4 * _MISSING, -1), self._table
            end = min(first + _BLOCK, len(excess))
            _interpolate(
                places, len(self.weights), self._knots, keys, values, first, end, excess, slopes, missing
            )
            return missing[missing >= 0].tolist()

        while blocks:
            missing = spread(interpolate, blocks)
            blocks = [block for block, keys in zip(blocks, missing, strict=True) if keys]
            if blocks:
                spread(self._solve, sorted({key for keys in missing for key in keys} - self._solved.keys()))
                self._table = _hashed(self._solved.copy())
        return excess

    def _solve(self, key: int) -> None:
        corner = (key >> _BITS * np.arange(self._probe.n_directions)) % 2**_BITS
        excess, _ = self._probe.excess(self._knots[corner], 20 * MOST_WORK)
        self._solved[key] = 0.0 if np.isnan(excess) else excess


def plan_correction(
    schedule: Schedule, costs: Costs, graph: TimingGraph, one_collective: bool
) -> tuple[Correction | None, bool]:
    """The correction, or None, and whether that is because the schedule is too large for one.

    Otherwise None means that counting was exact at a dozen scattered places, as on symmetric patterns.
    """
    if costs.resources.routes.lengths[costs.flows.route].sum() > MOST_HOPS:
        return None, True
    probe = Probe(schedule, costs, graph, one_collective)
    if probe.n_directions > MOST_DIRECTIONS:
        return None, True
    rng = np.random.default_rng(0)
    most_work, differing = 0, 0
    for trial in range(_TRIALS):
        place = 2.0 ** -rng.uniform(0, 2 + trial % 3 * 5, probe.n_directions)
        excess, work = probe.excess(place, MOST_WORK)
        if np.isnan(excess):
            return None, True
        most_work, differing = max(most_work, work), differing + (excess != 0)
        if differing and trial >= 1:
            cost = most_work << max(0, probe.n_directions - _USUAL_DIRECTIONS)
            return Correction(probe, next(knots for limit, knots in _KNOTS if cost <= limit)), False
    return None, False


def _hashed(solved: dict[int, float]) -> tuple[Array, Array]:
    keys = np.full(4 << len(solved).bit_length(), -1)
    values = np.zeros(len(keys))
    _store(np.fromiter(solved, np.int64), np.fromiter(solved.values(), np.float64), keys, values)
    return keys, values


@helper
def _slot(keys: Array, key: int) -> int:
    """Where a key is, or would go."""
    slot = ((key ^ key >> 29) * 0x2545F4914F6CDD1D >> 32) & (len(keys) - 1)
    while keys[slot] >= 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@kernel
def _store(new_keys: Array, new_values: Array, keys: Array, values: Array) -> None:
    for i in range(len(new_keys)):
        slot = _slot(keys, new_keys[i])
        keys[slot], values[slot] = new_keys[i], new_values[i]


@kernel
def _interpolate(
    places: Array, n_weights: int, knots: Array, keys: Array, values: Array, first: int, end: int,
    excess: Array, slopes: Array, missing: Array,
) -> None:  # fmt: skip
    """Linear interpolation on simplices, which needs d + 1 of a cell's 2^d corners.

    From the cell's lowest corner, step along each direction in turn, the one in which the point lies
    furthest first. Corners that are not yet solved are put in `missing`.
    """
    n, top, n_missing = len(places), len(knots) - 1, 0
    order, cells, fraction, largest = (
        np.zeros(n, np.int64),
        np.zeros(n, np.int64),
        np.zeros(n),
        np.zeros(2, np.int64),
    )
    for point in range(first, end):
        largest[0], largest[1] = 0, min(n_weights, n - 1)
        for d in range(n):
            family = int(d >= n_weights)
            if places[d, point] > places[largest[family], point]:
                largest[family] = d
        key = n_steps = 0
        for d in range(n):
            lead = largest[int(d >= n_weights)]
            share = places[d, point] / places[lead, point] if places[lead, point] > 0 else 0.0
            cell = min(cells[d], top - 1)  # Neighbouring points tend to share a cell.
            while cell < top - 1 and share >= knots[cell + 1]:
                cell += 1
            while share < knots[cell]:
                cell -= 1
            cells[d], fraction[d] = cell, (share - knots[cell]) / (knots[cell + 1] - knots[cell])
            key += (top if d == lead else cell) << _BITS * d
            if d != lead and (fraction[d] > 0 or len(slopes)):
                k = n_steps
                while k and fraction[order[k - 1]] < fraction[d]:
                    order[k] = order[k - 1]
                    k -= 1
                order[k], n_steps = d, n_steps + 1

        scale, total, before = places[largest[0], point], 0.0, 0.0
        for d in range(len(slopes)):
            slopes[d, point] = 0.0
        for step in range(-1, n_steps):
            d = order[max(step, 0)]
            key += (step >= 0) << _BITS * d
            slot = _slot(keys, key)
            if keys[slot] < 0 and n_missing < _MISSING:
                at = _slot(missing, key)
                n_missing += missing[at] < 0
                missing[at] = key
            rise, before = values[slot] - before, values[slot]
            total += rise * (fraction[d] if step >= 0 else 1.0)
            lead = largest[int(d >= n_weights)]
            if step >= 0 and len(slopes) and places[lead, point] > 0:
                slope = scale * rise / (knots[cells[d] + 1] - knots[cells[d]]) / places[lead, point]
                slopes[d, point] += slope
                slopes[lead, point] -= slope * places[d, point] / places[lead, point]
        excess[point] = scale * total
        if len(slopes):
            slopes[largest[0], point] += total
