"""One training step: its tasks, their sizes, and what follows from their times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from costmodel.machines import Machine
from costmodel.machines.compute import COMPUTE, COMPUTE_NUMBERS
from costmodel.studies.results import PARALLELISMS
from costmodel.studies.training import SKEW
from costmodel.workloads.transformer.exchanges import SEND, exchanges_of
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.memory import fullest
from costmodel.workloads.transformer.passes import passes_of
from costmodel.workloads.transformer.pipeline import Pipeline
from costmodel.workloads.transformer.roofline import Namer, Roofline
from costmodel.workloads.transformer.shard import Shard
from costmodel.workloads.transformer.tasks import runs_in
from schedules.errors import InputError


def memory_of(machine: Machine) -> str:
    """The memory that holds a rank's tensors."""
    if not machine.memories:
        raise InputError(
            f"training needs a memory, and {machine.name} has none. "
            "Add one, such as memories: {hbm: {bandwidth: 3350 GB/s, capacity: 80 GiB}}."
        )
    return machine.home or next(iter(machine.memories))


def figures_of(machine: Machine, value_of: Callable[[str], Any]) -> dict[str, Any]:
    """What a `TrainingStep` needs of the settings. Ranks that share a memory share its bandwidth."""
    memory = memory_of(machine)
    bandwidth = value_of(f"{memory}.bandwidth") / machine.ranks_sharing(machine.memories[memory])
    own = {key: value_of(key) for key in (SKEW, *(f"{COMPUTE}.{key}" for key in COMPUTE_NUMBERS))}
    return own | {
        "rate": value_of("compute_rate"),
        "bandwidth": bandwidth,
        "node ranks": machine.network.strides[-2],
    }


class TrainingStep:
    """`kernels` has seconds by title. Where a method takes the `exchanges`' seconds, any may be left out."""

    def __init__(
        self, layout: JobLayout, figures: Mapping[str, Any], named: Namer = lambda _, value: value
    ) -> None:
        self.layout, self.shard, self.passes = layout, Shard(layout), passes_of(layout, figures["node ranks"])
        self.skew = (figures[SKEW] - 1) * (1.0 * (layout.ep > 1)) + 1  # A rank with all experts has the mean.
        self.shares_links = (self.shard.copies > 1) & (
            layout.tp * layout.cp * layout.ep > figures["node ranks"]
        )
        kernels = Roofline(layout, self.shard, {**figures, SKEW: self.skew}, named).times()
        self.kernels = {title: named(f"{title} s", time) for title, time in kernels.items()}
        self.exchanges = exchanges_of(layout, self.shard, self.skew)

    @property
    def memory(self) -> Any:
        return fullest(self.layout, self.shard, self.skew)

    def counts(self) -> Counter[str]:
        """How often a rank of one layout runs each task, as the mean over the stages."""
        layout, found = self.layout, Counter({"step overhead": 1.0})
        found[SEND] = 2 * layout.micro_batches * (layout.chunks - 1) / layout.pp
        for pieces, times in zip(self.passes, (layout.micro_batches,) * 2 + (1,) * 3, strict=True):
            for task, copies in zip(pieces, (layout.model.layers, 1, 1), strict=True):
                found += runs_in(task, times * copies / layout.pp)
        return found

    def time(self, exchanges: Mapping[str, Any]) -> Any:
        return Pipeline(self.layout, self.passes, {**self.kernels, **exchanges}).time

    def without_network(self) -> tuple[Any, Any]:
        """If sending took no time: the busiest stage's work, and the time for which that stage is idle."""
        busiest = self._alone.busiest
        return busiest, np.maximum(self._alone.time - busiest, 0)

    def exposed(self, exchanges: Mapping[str, Any]) -> dict[str, Any]:
        """What each kind of parallelism adds to the time, as they are given their collectives in turn."""
        found, given, before = {}, dict[str, Any](), self._alone.time
        for kind in PARALLELISMS:
            own = {title: time for title, time in exchanges.items() if title.startswith(kind)}
            after = self.time(given := given | own) if own else before
            found[kind], before = after - before, after
        return found

    @cached_property
    def _alone(self) -> Pipeline:
        return Pipeline(self.layout, self.passes, self.kernels)
