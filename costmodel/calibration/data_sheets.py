"""Whether measured runs were on the machine that is being fitted to them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from costmodel.machines import Machine
from costmodel.outputs.wording import counted


class Measured(Protocol):
    @property
    def place(self) -> str: ...

    @property
    def hardware(self) -> Mapping[str, Any]: ...


def sheet_mismatches(
    runs: Sequence[Measured], machine: Machine, sheet: Mapping[str, tuple[str, float]]
) -> Iterator[str]:
    """`sheet` has, for some columns of hardware, a setting and the factor that gives the column's unit."""
    for column, (setting, scale) in sheet.items():
        if setting not in machine.definitions and setting not in machine.counts:
            continue
        nominal = machine[setting] * scale
        if others := [run for run in runs if abs(run.hardware.get(column, nominal) / nominal - 1) > 0.02]:
            yield (
                f"{others[0].place}: {column} is {others[0].hardware[column]:g}, but {setting} makes it "
                f"{nominal:g} on {machine.name}. That is used for {counted(len(others), 'such run')}."
            )
