"""Giving a library to a machine that has none, so that there are figures to fit."""

from __future__ import annotations

import math

from costmodel.machines import Machine, load_machine
from costmodel.machines.library import FASTEST, LIBRARY
from costmodel.programs.library.ways import SUMMED_IN_SWITCH
from schedules.network import TOPOLOGIES

_NVLINK = {"ampere": 300e9, "hopper": 450e9, "blackwell": 900e9}  # One GPU's, one way.
_IN_THE_FIGURES = ("launch_latency", "step_latency", "send_overhead", "reduce_bandwidth")


def with_library(machine: Machine) -> tuple[Machine, str]:
    """The machine with NCCL in place of what its figures cover, and a note that says so."""
    inner = machine.levels[0]
    rate = machine[f"{inner.name}.bandwidth"] if f"{inner.name}.bandwidth" in machine.definitions else 1.0
    gpus = [gpu for gpu in _NVLINK if gpu != "ampere" or not set(inner.in_network) & set(SUMMED_IN_SWITCH)]
    gpu = min(gpus, key=lambda gpu: abs(math.log(rate / _NVLINK[gpu])))
    library: dict[str, object] = {"name": "nccl", "gpu": gpu}
    if type(inner.topology) is not TOPOLOGIES["switch"] or not 0.8 < rate / _NVLINK[gpu] < 1.25:
        library["choice"] = FASTEST  # NCCL's estimates are for its own GPUs.
    dropped = (*_IN_THE_FIGURES, "protocols", "auto", "calibration")
    document = {key: value for key, value in machine.document.items() if key not in dropped}
    adopted = load_machine({"name": machine.name, **document, LIBRARY: library})
    note = f"the machine names no library, so NCCL on {gpu} is assumed."
    if replaced := [key for key in (*_IN_THE_FIGURES, "protocols") if key in machine.document]:
        note += f" Its figures take the place of {', '.join(replaced)}."
    return adopted, note
