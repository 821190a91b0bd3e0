"""What `tuner` returns, and the file that the plugin reads."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from costmodel.inputs.units import format_size
from costmodel.outputs.files import write_text
from costmodel.outputs.readable import aligned
from costmodel.programs.library.kernels import RING_COLLECTIVES

ANY = -1
LARGEST = 2**63 - 1
# Below this NCCL itself uses one channel: each needs 8 B for each of LL's 512 threads, and more for other
# protocols (topoGetAlgoInfo in enqueue.cc).
TWO_CHANNELS = 2 * 512 * 8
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

    def is_continued_by(self, other: _Rule) -> bool:
        """Whether the other says the same of the sizes that come next."""
        return other == self._replace(min_bytes=self.max_bytes + 1, max_bytes=other.max_bytes)

    def __str__(self) -> str:
        return ",".join(map(str, self._replace(collective=self.collective.replace("_", ""))))


@dataclass(frozen=True, eq=False)
class Tuning:
    """`table` has a row for each range of sizes of each collective and communicator.

    Its `algorithm` and `protocol` are what to run, and `own_algorithm` and `own_protocol` what NCCL is
    expected to choose by itself. `gain` is the largest share of NCCL's time that is saved in the range, and
    `loss` the largest that is added by keeping off a ring. If the job may sum fp8, `longest_ring` is the most
    ranks that may do so on a ring.
    """

    table: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...]
    longest_ring: int | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plugin's file."""
        write_text(path, self.to_conf())

    def to_conf(self) -> str:
        """The plugin runs a call that no rule takes on one channel, so only such calls are left to NCCL."""
        rules: list[_Rule] = []
        for row in self.table.to_dict("records"):
            rule = _Rule(**{key: row[key] for key in _Rule._fields if key != "channels"})
            if (rule.algorithm, rule.protocol) == (row["own_algorithm"], row["own_protocol"]):
                rule = rule._replace(min_bytes=max(rule.min_bytes, TWO_CHANNELS))
            if rule.min_bytes > rule.max_bytes:
                continue
            if rules and rules[-1].is_continued_by(rule):
                rules[-1] = rules[-1]._replace(max_bytes=rule.max_bytes)
            else:
                rules.append(rule)
        return "".join(f"{rule}\n" for rule in [*rules, *self._last_rules()])

    def _last_rules(self) -> Iterator[_Rule]:
        """For communicators of other shapes, and calls that lack what their own rule names.

        The plugin passes over a rule that NCCL cannot run, so PAT takes only those with one GPU a node.
        """
        for collective in RING_COLLECTIVES:
            ring = _Rule(collective, TWO_CHANNELS, LARGEST, "ring", "simple")
            if collective in ("all_gather", "reduce_scatter"):
                yield ring._replace(algorithm="pat")
            if collective == "all_reduce" and self.longest_ring:
                yield from (ring._replace(ranks=ranks) for ranks in range(2, self.longest_ring + 1))
                yield ring._replace(algorithm="tree")
            else:
                yield ring

    def __str__(self) -> str:
        if not self.table["gain"].any():
            return (
                "No gain is expected beyond the model's error, so run without the plugin.\n"
                "The file keeps NCCL's own choices as far as the plugin allows."
            )
        rows = [["collective", "ranks", "nodes", "from", "to", "NCCL's own", "in the file", "time saved"]]
        rows += [
            [
                row["collective"],
                str(row["ranks"]),
                "any" if row["nodes"] == ANY else str(row["nodes"]),
                format_size(row["min_bytes"]),
                "any size" if row["max_bytes"] == LARGEST else format_size(row["max_bytes"] + 1),
                f"{row['own_algorithm']}/{row['own_protocol']}",
                f"{row['algorithm']}/{row['protocol']}",
                _saving(row["gain"], row["loss"]),
            ]
            for row in self.table.to_dict("records")
            if (row["algorithm"], row["protocol"]) != (row["own_algorithm"], row["own_protocol"])
        ]
        return (
            aligned(rows) + "Elsewhere any gain is within the model's error, and NCCL's own choice is kept."
        )


def _saving(gain: float, loss: float) -> str:
    parts = [f"up to {gain:.0%}"] if gain else []
    if loss:
        parts.append(f"up to {loss:.0%} slower, to keep fp8 off a ring")
    return "; ".join(parts) or "none, but keeps fp8 off a ring"
