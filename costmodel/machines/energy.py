"""Energy, as expressions in what a schedule uses: the bytes that it moves and the operations that it does."""

from __future__ import annotations

from collections.abc import Container

from costmodel.inputs.expressions import Expr, name
from costmodel.machines.machine import Machine
from schedules.steps.schedule import HOST

ENERGY_J = "energy_j"  # The result's name in an expression.
IDLE_POWER = "idle_power"
REDUCED, OPERATIONS = "reduce.bytes", "compute.operations"


def movers(machine: Machine) -> list[str]:
    """The parts that move data. Each has an `energy` for a byte, and a count of `bytes`."""
    host = [HOST] if machine.host else []
    return [*machine.network.names, *machine.memories, *host]


def energy_settings(machine: Machine) -> dict[str, tuple[str, str]]:
    """For each part of the energy: its setting, and what that is multiplied by."""
    return {owner: (f"{owner}.energy", f"{owner}.bytes") for owner in movers(machine)} | {
        "reduce": ("reduce_energy", REDUCED),
        "compute": ("compute_energy", OPERATIONS),
        "idle": (IDLE_POWER, "time_s"),
    }


def energy_parts(machine: Machine, defined: Container[str], n_ranks: int) -> dict[str, Expr]:
    """Joules, for the parts whose settings are `defined`. `n_ranks` ranks draw idle power."""
    return {
        part: name(setting) * name(amount) * (n_ranks if setting == IDLE_POWER else 1)
        for part, (setting, amount) in energy_settings(machine).items()
        if setting in defined
    }
