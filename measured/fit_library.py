"""Fit the constants in costmodel/data/libraries.yaml to all measured systems at once, and rewrite them.

Run it as `python -m measured.fit_library`.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

import numpy as np
import pandas as pd

from costmodel.calibration.fitter import Fitter
from costmodel.calibration.least_squares import Loss, Parameter, Prior, Residuals, robust_fit
from costmodel.calibration.plan import library_spread, named_plan, rounded_text
from costmodel.calibration.rows import usable_rows
from costmodel.inputs.units import TIME
from costmodel.machines import load_machine
from costmodel.machines.library import GPUS, LIBRARY, NODE_PARAMETERS, PARAMETERS
from costmodel.programs.job import Engine
from costmodel.timing.engine import CompiledEngine
from measured.constants_file import rewrite_section
from measured.systems import SHEETS, data_sheet, timings
from schedules.arrays import Floats

MOST_NODES = 16  # Larger runs are left to test the constants.
# A system counts as at most this many rows: in one node, and across nodes, where systems differ far more.
_MOST_ROWS = {False: 100, True: 25}
_SCALES = (0.4, 0.15)  # Systems differ, so an error counts in full up to a larger size than in one fit.
_TYPICAL_SPREAD = 0.6  # The typical system is nearer the start than any one is: this share of their spread.

# Where the fit starts, in microseconds for a time. From NCCL 2.30.7 (src/graph/tuning.cc), unless assumed.
_OF_EACH_GPU = {
    "launch": 6.6, "ll_hop": 0.6, "ll128_hop": 1.9, "simple_hop": 3.4, "nvls_launch": 25,
    "ll_efficiency": 0.41, "ll128_efficiency": 0.75, "simple_efficiency": 0.82, "nvls_efficiency": 0.65,
    "pair_efficiency": 0.8, "channel_launch": 1, "ramp": 2,  # Assumed.
}  # fmt: skip
_OF_ALL = {
    "network_hop": 2.7, "proxy": 1, "simple_proxy": 14, "network_efficiency": 0.96, "tree_efficiency": 0.92,
    "nvls_tree_efficiency": 0.9,  # Its cap on two Hopper nodes, over what NVLS reaches in one.
    "tree_chunk": 2**21,  # Four channels on a NIC, each with steps of 512 KiB.
    "pat_efficiency": 0.75, "pat_step": 2.8,  # No measured run uses PAT, so these stay.
    # Assumed:
    "byte_sum_efficiency": 0.95, "local_copy": 0.5, "local_sum": 0.5, "ll_channels": 10, "nvls_ramp": 8,
    "pair_launch": 5, "pair_local_copy": 0.3, "peer_overhead": 0.5, "cluster_efficiency": 0.9,
    "channel_proxy": 1,
    "send_efficiency": 0.7, "pair_network_efficiency": 0.9, "remote_peer_overhead": 3,
}  # fmt: skip


class JointFit:
    """RCCL has one small file of timings, so it takes Hopper's constants."""

    def __init__(self, tables: dict[str, pd.DataFrame], engine: Engine) -> None:
        self.keys = [("all", key) for key in _OF_ALL]
        self.keys += [(gpu, key) for gpu in GPUS["nccl"] for key in _OF_EACH_GPU]
        self._prior = Prior([_parameter(*key) for key in self.keys])
        self._fitters: dict[bool, dict[str, Fitter]] = {False: {}, True: {}}  # By whether they cross hosts.
        for name, table in tables.items():
            machine = load_machine(data_sheet(name, min(table["nodes"].max(), MOST_NODES)))
            plan = named_plan(machine, [f"{LIBRARY}.{key}" for key in PARAMETERS])
            table = table[table["nodes"] <= MOST_NODES]
            remote, has_nics = table["nodes"] > 1, len(machine.levels) > 1
            # Of a rack's runs across hosts, only the sends show a parameter of the network.
            parts = {
                False: table[~(remote & has_nics)],
                True: table[remote & (has_nics | (table["collective"] == "all_to_all"))],
            }
            for across, rows in parts.items():
                if len(rows):
                    self._fitters[across][name] = Fitter(
                        plan, usable_rows(rows, machine, None, engine), engine
                    )

    def fit(self, without: str = "") -> Floats:
        """The logarithms of the constants, in the order of `keys`.

        A node's constants come from runs in one node, so that a slow network cannot bend them.
        """
        x = self._prior.mean
        for across, fitters in self._fitters.items():
            used = {name: fitter for name, fitter in fitters.items() if name != without}
            weights = np.concatenate([_capped(f.weights, _MOST_ROWS[across]) for f in used.values()])
            is_of_node = np.array([key in NODE_PARAMETERS for _, key in self.keys])
            free = ~is_of_node if across else is_of_node
            for scale in _SCALES:
                x = robust_fit(Loss(partial(self._residuals, used), weights, scale, self._prior), x, free).x
        return x

    def _residuals(self, fitters: dict[str, Fitter], x: Floats) -> Residuals:
        errors, slopes = [], []
        for name, fitter in fitters.items():
            indices = self._indices(name)
            of_system = fitter.job_errors(x[indices]).of_fastest()
            errors.append(of_system.errors)
            slopes.append(np.zeros((len(of_system.errors), len(x))))
            slopes[-1][:, indices] = of_system.slopes
        return Residuals(np.concatenate(errors), np.vstack(slopes))

    def settings(self, x: Floats, system: str) -> dict[str, float]:
        """As a study's settings."""
        return {
            f"{LIBRARY}.{key}": v for key, v in zip(PARAMETERS, np.exp(x[self._indices(system)]), strict=True)
        }

    def _indices(self, system: str) -> list[int]:
        """Where each of the library's parameters stands in `keys`, for a system."""
        gpu = SHEETS.gpu[system] if SHEETS.library[system] == "nccl" else "hopper"
        return [self.keys.index(("all" if key in _OF_ALL else gpu, key)) for key in PARAMETERS]


def _parameter(owner: str, key: str) -> Parameter:
    start, spread = (_OF_ALL | _OF_EACH_GPU)[key], _TYPICAL_SPREAD * library_spread(key)
    if PARAMETERS[key].dimension == TIME:
        start *= 1e-6
    ties: dict[Hashable, float] = {} if owner == "all" else {key: spread}  # Generations of GPUs are alike.
    return Parameter(start, spread, PARAMETERS[key].most, ties)


def _capped(weights: Floats, total: float) -> Floats:
    return weights * min(total / weights.sum(), 1)


def main() -> None:
    joint = JointFit(timings(), CompiledEngine())
    lines: dict[str, list[str]] = {}
    for (owner, key), value in zip(joint.keys, np.exp(joint.fit()), strict=True):
        text = rounded_text(float(f"{value:.3g}"), PARAMETERS[key].dimension)
        lines.setdefault(owner, []).append(f"    {key}: {text}\n")
    print(rewrite_section("figures", lines, anchor="hopper"))


if __name__ == "__main__":
    main()
