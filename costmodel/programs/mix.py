"""A mix: blocks that recur in proportions which are formulas, as the steps of a serving deployment do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import Value
from costmodel.programs.roofline import Roofline


class Recurring(NamedTuple):
    """A block, by its index. Its `time` is a name that later blocks and the mix's formulas may use.

    It lies `on_path` times on the way that the mix's time follows. Within that time, its collectives and
    sends run `runs` times on all their groups. A block that is only tried, for its time, has 0 for both.
    """

    block: int
    time: str
    on_path: Value = 0
    runs: Value = 0


class Limit(NamedTuple):
    """A point is infeasible where `excess` is above 0. If that `is_bytes`, the reason says how many."""

    excess: Value
    reason: str
    is_bytes: bool = False


class Mix(NamedTuple):
    """Its time is the sum of its blocks' times, each as often as it is on the path."""

    blocks: Sequence[Recurring]
    results: Mapping[str, Value]  # By the names of their columns.
    used: Mapping[str, Value] = {}  # By the kernels, under the keys of `Pricer.used`.
    error: Value = 0  # The relative error to expect of the formulas themselves.
    limits: Sequence[Limit] = ()


class KernelKind(NamedTuple):
    roofline: Roofline
    memory: str  # The one whose bandwidth the roofline has.
