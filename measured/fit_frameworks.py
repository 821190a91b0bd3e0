"""Fit the constants of the frameworks' kernels to exchanges/, and rewrite them in libraries.yaml.

Run it as `python -m measured.fit_frameworks`.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

import costmodel
from costmodel.calibration.least_squares import (
    Loss,
    Parameter,
    Prior,
    Residuals,
    log_times_and_slopes,
    robust_fit,
)
from costmodel.calibration.plan import rounded_text
from costmodel.machines.library import GPUS, LIBRARY, LIBRARY_NUMBERS
from costmodel.studies.work import ROUTING
from measured.constants_file import rewrite_section
from measured.framework_runs import data_sheet, exchanges, small_all_reduces
from schedules.arrays import Floats

_ALL = "all"
_SCALE = 0.2  # An error counts in full up to about this size.
_ROWS_OF_A_KERNEL = 30  # Each kernel of each source counts as at most this many rows.
_TIME_SPREAD, _SHARE_SPREAD = 0.7, 0.3  # How far a constant's logarithm is expected to lie from its start.
_GENERATION_SPREAD = 0.3  # How far one generation of GPUs is expected to depart from the others.
_STEP = 0.01

Starts = Mapping[tuple[str, str], float]  # By owner and name: where a fit starts, in seconds and bytes.


def _launches(gpu: str) -> Starts:
    """From what a generation takes under NCCL to start a kernel, and for a hop that waits for a flag."""
    machine = costmodel.load_machine(data_sheet(gpu, 8, 1))
    launch, barrier = machine[f"{LIBRARY}.launch"], machine[f"{LIBRARY}.simple_hop"]
    # Assumed: a kernel that exchanges the counts and one that moves the tokens, each with two barriers.
    high_throughput = 2 * (launch + 2 * barrier)
    return {
        (gpu, "low_latency_launch"): 2 * launch,  # A phase that sends, and one that receives.
        (gpu, "dispatch_launch"): high_throughput,
        (gpu, "combine_launch"): high_throughput,
    }


# NCCL 2.30.7 (src/graph/tuning.cc) takes 3.4 us for a hop that waits for a flag, and 14 us for such a hop
# across the network. Its kernels reach about 0.8 of NVLink, and 0.9 of a NIC.
EXCHANGE_STARTS: Starts = {
    **{key: start for gpu in GPUS["nccl"] for key, start in _launches(gpu).items()},
    (_ALL, "node_handshake"): 14e-6,
    (_ALL, "low_latency_network_hop"): 14e-6,
    (_ALL, "high_throughput_network_hop"): 14e-6,
    (_ALL, "low_latency_efficiency"): 0.8,
    (_ALL, "high_throughput_efficiency"): 0.8,
    (_ALL, "exchange_network_efficiency"): 0.9,
    (_ALL, "sm_bandwidth"): 20e9,  # What NCCL expects of a channel, which is one SM, on Ampere.
}
SHOT_STARTS: Starts = {
    (_ALL, "shot_hop"): 3.4e-6,
    **{(gpu, "shot_efficiency"): 0.8 for gpu in GPUS["nccl"]},
    **{(gpu, "shot_launch"): 2e-6 for gpu in GPUS["nccl"]},  # Assumed, for a kernel in a CUDA graph.
}
_NOT_FITTED = "    exchange_sms: 20\n"  # DeepEP's default.


class Runs:
    """Measured runs, with a compiled model for each structure among them."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        settings = [key for key in ("collective", "algorithm", "protocol", *ROUTING) if key in table]
        self._models = []
        for (gpu, per_node, ranks, *values), rows in table.groupby(["gpu", "per_node", "ranks", *settings]):
            machine = data_sheet(gpu, int(per_node), int(ranks // per_node))
            model = costmodel.compile(machine, dict(zip(settings, values, strict=True)), dtype="bf16")
            columns = {"size": "size", "gpu.bandwidth": "nvlink", f"{LIBRARY}.exchange_sms": "sms"}
            point = {key: rows[column].to_numpy(float) for key, column in columns.items()}
            self._models.append((gpu, model, rows.index.to_numpy(), point))

    def seconds(self, constants: Mapping[tuple[str, str], Floats | float]) -> Floats:
        """The runs lie along the last axis, against which the constants broadcast. Others are as shipped."""
        times = np.empty(np.broadcast_shapes(len(self.table), *map(np.shape, constants.values())))
        for gpu, model, rows, point in self._models:
            given = {f"{LIBRARY}.{key}": v for (owner, key), v in constants.items() if owner in (_ALL, gpu)}
            times[..., rows] = model.evaluate(point | given)
        return times

    def fit(self, starts: Starts, without: str = "") -> dict[tuple[str, str], float]:
        """The constants that suit all the sources but one."""
        table, prior = self.table, Prior([_parameter(*key, start) for key, start in starts.items()])
        measured = np.log(table["time_us"].to_numpy() * 1e-6)
        alike = table.groupby(["source", "protocol"])["time_us"].transform("size").to_numpy()
        weights = np.minimum(_ROWS_OF_A_KERNEL / alike, 1) * (table["source"] != without).to_numpy()

        def times(trials: Floats) -> Floats:
            return self.seconds(dict(zip(starts, trials.T[:, :, None], strict=True)))

        def residuals(x: Floats) -> Residuals:
            logs, slopes = log_times_and_slopes(times, x, _STEP)
            return Residuals(logs - measured, slopes.T)

        x = robust_fit(Loss(residuals, weights, _SCALE, prior), prior.mean).x
        return dict(zip(starts, np.exp(x).tolist(), strict=True))


def _parameter(owner: str, key: str, start: float) -> Parameter:
    most = LIBRARY_NUMBERS[key].most
    spread = _SHARE_SPREAD if most == 1 else _TIME_SPREAD
    if owner == _ALL:
        return Parameter(start, spread, most)
    return Parameter(start, _GENERATION_SPREAD, most, {key: spread})


def main() -> None:
    constants = Runs(exchanges()).fit(EXCHANGE_STARTS) | Runs(small_all_reduces()).fit(SHOT_STARTS)
    lines = {_ALL: [_NOT_FITTED]}
    for (owner, key), value in constants.items():
        text = rounded_text(float(f"{value:.3g}"), LIBRARY_NUMBERS[key].dimension)
        lines.setdefault(owner, []).append(f"    {key}: {text}\n")
    print(rewrite_section("frameworks", lines, anchor="hopper_frameworks"))


if __name__ == "__main__":
    main()
