"""What `calibrate` returns."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from costmodel.calibration.document import to_yaml
from costmodel.calibration.holdout import Error
from costmodel.calibration.pinning import Unpinned
from costmodel.machines import Machine
from costmodel.outputs.files import write_text
from costmodel.outputs.wording import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMED = 12
_MOST_GROUPS = 5


class HeldOut(NamedTuple):
    """The error on rows left out of a fit, and that of log-log interpolation where it can give a time."""

    model: Error
    interpolation: Error | None


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fitted machine, and how far to trust it.

    `table` has the rows that were fitted, with `predicted_us`: what the engine `model` gives on `machine`.
    `error` is over those. `held_out` has an entry for each scheme of leaving rows out. `fitted` has the value
    of each setting that was fitted, as the file gives it. `notes` say which rows were left out, and what was
    assumed.
    """

    machine: Machine
    error: Error
    held_out: Mapping[str, HeldOut]
    fitted: Mapping[str, str] = field(repr=False)
    unpinned: Unpinned = field(repr=False)
    table: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the machine file."""
        write_text(path, self.to_yaml())

    def to_yaml(self) -> str:
        return to_yaml(self.machine.document)

    def plot(self) -> Figure:
        """Measured against predicted: a panel for each collective, and one of all the errors."""
        from costmodel.calibration.plots import draw

        return draw(self.table, f"{self.machine.name}: {self.error}")

    def __str__(self) -> str:
        lines = [f"Fitted {counted(len(self.fitted), 'setting')} to {counted(len(self.table), 'row')}."]
        if len(self.fitted) <= _MOST_NAMED:
            lines += [f"  {setting}: {value}" for setting, value in self.fitted.items()]
        lines += [
            "",
            f"{'error':38}{'median':>8}{'90th':>8}   interpolation",
            _line("fitted rows", self.error),
        ]
        if self.table["collective"].nunique() > 1:
            for collective, rows in self.table.groupby("collective"):
                lines.append(_line(f"  {collective}", Error.of(rows["predicted_us"], rows["time_us"])))
        lines += [_line(f"held out: {scheme}", *errors) for scheme, errors in self.held_out.items()]
        if self.unpinned.alone or self.unpinned.together:
            lines += ["", "The measurements do not pin these down, so they rest on their starting values:"]
            if self.unpinned.alone:
                lines.append(_wrapped("too little effect", self.unpinned.alone))
            lines += [_wrapped("only together", group) for group in self.unpinned.together[:_MOST_GROUPS]]
            if more := len(self.unpinned.together[_MOST_GROUPS:]):
                lines.append(f"  and {more} more such groups, named in the file")
        return "\n".join(lines)


def _line(what: str, error: Error | None, interpolation: Error | None = None) -> str:
    text = f"{what:38}" + (f"{error.median:8.1%}{error.p90:8.1%}" if error else "")
    return text + (f"   {interpolation.median:.1%}, {interpolation.p90:.1%}" if interpolation else "")


def _wrapped(why: str, names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more, named in the file" if len(names) > _MOST_NAMED else ""
    text = f"{why}: {', '.join(names[:_MOST_NAMED])}{more}"
    return textwrap.fill(text, 110, initial_indent="  ", subsequent_indent="    ")
