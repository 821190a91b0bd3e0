"""Finding the concurrency at which each of some deployments serves the most, within some targets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from schedules.arrays import Floats

RESULTS = (
    "concurrency",
    "tokens_per_s_per_gpu",
    "tokens_per_s",
    "ttft_s",
    "ttft_p99_s",
    "tpot_s",
    "tpot_p99_s",
)
_COARSE, _FINE = 20, 12  # Loads. The second are between the neighbours of the best of the first.
_NEARLY_THE_MOST = 0.998  # Once the throughput has levelled off, more clients only wait longer.

# For clients on each worker, with a row for each deployment: `RESULTS` of the same shape.
Serving = Callable[[Floats], Mapping[str, Floats]]


class Targets(NamedTuple):
    """The longest mean times to the first token and for each later one."""

    ttft: float
    tpot: float

    def ratio(self, results: Mapping[str, Floats] | pd.DataFrame) -> Floats:
        """The larger share that a latency takes of its target. It is infinite where nothing is served."""
        with np.errstate(invalid="ignore"):
            ratio = np.maximum(results["ttft_s"] / self.ttft, results["tpot_s"] / self.tpot)
        return np.where(np.isfinite(ratio) & (results["tokens_per_s"] > 0), ratio, np.inf)


class Loads(NamedTuple):
    """`best` has a row for each deployment: its best load, or else the one that misses by the least.

    `tried` has all the loads, by the row of their deployment.
    """

    best: pd.DataFrame
    tried: pd.DataFrame


def best_loads(serving: Serving, most: Floats, targets: Targets) -> Loads:
    """`most` is a column of the clients that keep each deployment's workers full."""
    rows = np.arange(len(most))[:, None]
    clients = np.rint(most ** np.linspace(0, 1, _COARSE))
    coarse = serving(clients)
    around = (_best(coarse, targets)[:, None] + np.array([-1, 1])).clip(0, _COARSE - 1)
    low, high = clients[rows, around].T
    fine = serving(np.rint(np.linspace(low, high, _FINE + 2, axis=1)[:, 1:-1]))

    both = {key: np.hstack([coarse[key], fine[key]]) for key in RESULTS}
    order = np.argsort(both["concurrency"], axis=1)
    both = {key: values[rows, order] for key, values in both.items()}
    best, ratio = _best(both, targets), targets.ratio(both)
    table = {key: values[rows[:, 0], best] for key, values in both.items()}
    # What the next load that was tried comes to, which tells what limits this one.
    following = (
        (both["concurrency"] <= table["concurrency"][:, None]).sum(axis=1).clip(max=ratio.shape[1] - 1)
    )
    table |= {f"next {key}": both[key][rows[:, 0], following] for key in ("ttft_s", "tpot_s")}
    tried = pd.DataFrame({key: values.ravel() for key, values in both.items()}, rows.repeat(ratio.shape[1]))
    return Loads(pd.DataFrame(table | {"ratio": ratio[rows[:, 0], best]}), tried[np.isfinite(ratio.ravel())])


def _best(results: Mapping[str, Floats], targets: Targets) -> np.ndarray:
    """The index along each row, whose loads ascend."""
    ratio = targets.ratio(results)
    served = np.where(ratio <= 1, results["tokens_per_s"], 0)
    most = served.max(axis=1, keepdims=True)
    return np.where(
        most[:, 0] > 0, np.argmax(served >= _NEARLY_THE_MOST * most, axis=1), ratio.argmin(axis=1)
    )
