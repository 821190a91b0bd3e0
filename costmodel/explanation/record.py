"""The record that `explain` returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd

from costmodel.explanation.formula import TimeFormula
from costmodel.inputs.display import Units
from costmodel.timing.bounds import Bound


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One point of a study. `print` it to read it. Numbers are bytes, seconds and fractions.

    An infeasible point has a `reason`, and at most the tables `algorithms` and `memories`.
    """

    study: str
    row: int  # Its index in the study's table, from 0.
    n_points: int
    point: dict[str, str]  # Its values on the study's axes.
    what: str  # The collective or program, its ranks and its machine.
    algorithm: str  # With its protocol after a slash, if it has one.
    time_s: float
    reason: str
    notes: tuple[str, ...]  # How the row was chosen, and how far to trust the time.
    contended: bool = False
    bottleneck: str = ""
    breakdown: pd.DataFrame = field(default_factory=pd.DataFrame)  # By phase and part; adds up to `time_s`.
    links: pd.DataFrame = field(default_factory=pd.DataFrame)  # The busiest first.
    levels: pd.DataFrame = field(default_factory=pd.DataFrame)
    memories: pd.DataFrame = field(default_factory=pd.DataFrame)
    schedule_bound: Bound | None = None
    collective_bound: Bound | None = None
    gains: pd.DataFrame = field(default_factory=pd.DataFrame)
    algorithms: pd.DataFrame = field(default_factory=pd.DataFrame)  # The fastest first.
    formula: TimeFormula | None = None
    _link_units: Mapping[str, Units] = field(default_factory=dict, kw_only=True)  # Of bandwidths, by level.
    _as_text: Callable[[Explanation], str] = field(kw_only=True)  # Passed in, as `text` imports this module.
    _as_card: Callable[[Explanation], str] = field(kw_only=True)

    @property
    def feasible(self) -> bool:
        return not self.reason

    @property
    def phases(self) -> pd.DataFrame:
        """The breakdown summed by phase, in the order that they run."""
        return self._summed("phase")

    @property
    def parts(self) -> pd.DataFrame:
        """The breakdown summed by level, memory or other part, the largest first."""
        return self._summed("part").sort_values("time_s", ascending=False, kind="stable", ignore_index=True)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON can hold it: a table is a list of rows, and what is infinite is None."""
        names = [*(f.name for f in fields(self) if not f.kw_only), "feasible", "phases", "parts"]
        return {name: _plain(getattr(self, name)) for name in names}

    def __str__(self) -> str:
        return self._as_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._as_card(self)

    def _summed(self, by: str) -> pd.DataFrame:
        times = ["latency_s", "bandwidth_s", "time_s"]
        return self.breakdown.reindex(columns=[by, *times]).groupby(by, sort=False, as_index=False).sum()


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    elif isinstance(value, Bound):
        value = value._asdict()
    elif isinstance(value, TimeFormula):
        value = {key: getattr(value, key) for key in ("definitions", "nearby", "settings", "left_out")}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
