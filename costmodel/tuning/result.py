"""What `tuner` returns, and the file that the plugin reads."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from costmodel.inputs.units import format_size
from costmodel.outputs.files import write_text
from costmodel.outputs.readable import aligned
from costmodel.programs.library.kernels import RING_COLLECTIVES

ANY = -1
LARGEST = 2**63 - 1
_DEFAULT_CHANNELS = 0  # NCCL keeps its count. With -1, the plugin would leave it one channel.


class _Rule(NamedTuple):
    """A line of the plugin's file."""

    collective: str
    min_bytes: int
    max_bytes: int
    algorithm: str
    protocol: str
    channels: int = _DEFAULT_CHANNELS
    nodes: int = ANY
    ranks: int = ANY

    def __str__(self) -> str:
        return ",".join(map(str, self._replace(collective=self.collective.replace("_", ""))))


@dataclass(frozen=True, eq=False)
class Tuning:
    """`table` has a row for each range of sizes of each collective and count of ranks.

    Its `algorithm` and `protocol` are what to run, and `own_algorithm` and `own_protocol` what NCCL is
    expected to choose by itself. `gain` is the largest share of NCCL's time that is saved in the range.
    """

    table: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plugin's file."""
        write_text(path, self.to_conf())

    def to_conf(self) -> str:
        """The plugin runs a call that no rule takes on one channel, so the last rules take every call."""
        rules: list[_Rule] = []
        for row in self.table.to_dict("records"):
            rule = _Rule(**{key: row[key] for key in _Rule._fields if key != "channels"})
            # A collective's ranges start from 0 and follow each other. Neighbours that agree are one rule.
            if rule.min_bytes and (rule.algorithm, rule.protocol) == (
                rules[-1].algorithm,
                rules[-1].protocol,
            ):
                rules[-1] = rules[-1]._replace(max_bytes=rule.max_bytes)
            else:
                rules.append(rule)
        rules += [_Rule(name, 0, LARGEST, "ring", "simple") for name in RING_COLLECTIVES]
        return "".join(f"{rule}\n" for rule in rules)

    def __str__(self) -> str:
        changed = self.table[self.table["gain"] > 0]
        if changed.empty:
            return "No gain is expected beyond the model's error, so the file keeps NCCL's own choices."
        rows = [["collective", "ranks", "from", "to", "NCCL's own", "in the file", "time saved"]]
        rows += [
            [
                str(row.collective),
                str(row.ranks),
                format_size(float(f"{row.min_bytes}")),
                "any size" if row.max_bytes == LARGEST else format_size(float(f"{row.max_bytes}") + 1),
                f"{row.own_algorithm}/{row.own_protocol}",
                f"{row.algorithm}/{row.protocol}",
                f"up to {row.gain:.0%}",
            ]
            for row in changed.itertuples()
        ]
        return (
            aligned(rows) + "Elsewhere any gain is within the model's error, and NCCL's own choice is kept."
        )
