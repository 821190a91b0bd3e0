"""How a training job is split among its ranks, and the rules that a layout must keep."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value, at_least, floor
from costmodel.programs.passes import PipelineSchedule
from costmodel.programs.pipeline import Partition
from costmodel.studies.architecture import Architecture
from costmodel.studies.training import DEFAULT_ORDER
from costmodel.studies.work import AUTO
from costmodel.workloads.transformer.layer import Batch, Layer
from costmodel.workloads.transformer.pipelines import SCHEDULES
from costmodel.workloads.transformer.stage_layers import StageLayers

NONE, SELECTIVE, FULL = range(3)  # Of `recompute`.
NUMERIC = ("micro_batch", "interleave", "recompute", "zero")


class Spacing(NamedTuple):
    """Groups that span the axes `over` of a stage's ranks, which make a grid of `sizes`, innermost first.

    With a `run`, each such group is cut into runs of that many ranks. Those are the groups or, with `across`,
    the ranks that have the same place in their runs.
    """

    sizes: tuple[int, ...]
    over: tuple[int, ...]
    run: int = 0
    across: bool = False

    @property
    def size(self) -> int:
        whole = math.prod(self.sizes[axis] for axis in self.over)
        if not self.run:
            return whole
        return whole // self.run if self.across else self.run


class Copies(NamedTuple):
    """The ranks that hold the same weights. ZeRO shards those over `shard` of them, in so many `replicas`."""

    spacing: Spacing
    shard: int

    @property
    def replicas(self) -> int:
        return self.spacing.size // self.shard

    @property
    def sharing(self) -> Spacing:
        """The groups that hold one replica between them."""
        return self.spacing._replace(run=self.shard) if self.replicas > 1 else self.spacing

    @property
    def replicating(self) -> Spacing:
        """The groups that hold the same shard."""
        return self.spacing._replace(run=self.shard, across=True)


@dataclass(frozen=True)
class JobLayout:
    """A field for each key of `training`. Those after `dtype` may be arrays, with an entry for each layout.

    The keys in `NUMERIC` move no rank, so they may be expressions, and one program then serves all their
    values. An `etp` or a `shard` of 0 and an `ep_overlap` of None stand for their defaults.

    As in Megatron-LM, the ranks of a stage make two grids: one of tp, cp and dp, and for the experts one of
    etp, ep and what is left.
    """

    model: Architecture
    dtype: str
    seq: Any
    global_batch: Any
    flash: Any = True
    tp: Any = 1
    pp: Any = 1
    dp: Any = 1
    cp: Any = 1
    ep: Any = 1
    etp: Any = 0
    order: Any = DEFAULT_ORDER
    micro_batch: Any = 1
    schedule: Any = "1f1b"
    interleave: Any = 1
    recompute: Any = NONE
    zero: Any = 0
    shard: Any = 0
    sequence_parallel: Any = False
    dispatch: Any = AUTO
    ep_overlap: Any = None
    tp_overlap: Any = False

    @property
    def keys(self) -> dict[str, Any]:
        """The fields after `dtype`, by name."""
        return {field.name: vars(self)[field.name] for field in fields(self)[2:]}

    # Its ranks.

    @property
    def gpus(self) -> Any:
        return self.stage_size * self.pp

    @property
    def stage_size(self) -> Any:
        return self.tp * self.cp * self.dp

    @cached_property
    def expert_tp(self) -> Any:
        """`etp`. By default it is the largest divisor of tp that leaves room for ep."""
        given = self.etp * (self.model.experts > 1)
        size = np.where(given, given, np.gcd(self.tp, self.stage_size // self.ep))
        return size if size.ndim else int(size)

    @cached_property
    def dense_grid(self) -> dict[str, int]:
        """The sizes of the axes of a stage's ranks, innermost first."""
        return self._in_order({"tp": self.tp, "cp": self.cp, "dp": self.dp})

    @cached_property
    def expert_grid(self) -> dict[str, int]:
        """The same for the experts, whose "tp" is etp."""
        rest = self.stage_size // (self.expert_tp * self.ep)
        return self._in_order({"tp": self.expert_tp, "ep": self.ep, "dp": rest})

    @cached_property
    def inside_pp(self) -> int:
        """How many consecutive ranks belong to one stage: all of its own if pp is outermost."""
        inner = self.order.partition("pp")[0].split("-")
        grids = self.dense_grid, self.expert_grid
        return math.lcm(*(math.prod(grid.get(axis, 1) for axis in inner) for grid in grids))

    def groups(self, *axes: str) -> Spacing:
        return _spacing(self.dense_grid, axes)

    def expert_groups(self, *axes: str) -> Spacing:
        return _spacing(self.expert_grid, axes)

    @cached_property
    def copies(self) -> Copies:
        return Copies(self.groups("cp", "dp"), self.shard or self.cp * self.dp)

    @cached_property
    def expert_copies(self) -> Copies:
        """Experts have as many replicas as the other weights, as far as their copies allow."""
        spacing = self.expert_groups("dp")
        return Copies(spacing, spacing.size // math.gcd(spacing.size, self.copies.replicas))

    def _in_order(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {axis: int(sizes[axis]) for axis in self.order.split("-") if axis in sizes}

    # Its work.

    @cached_property
    def micro_batches(self) -> Value:
        return floor(self.global_batch / (self.dp * self.micro_batch))

    @cached_property
    def batch(self) -> Batch:
        """One micro-batch, on one rank."""
        return Batch.of_sequences(self.seq / self.cp * self.micro_batch, self.seq)

    @cached_property
    def partition(self) -> Partition:
        return Partition(self.model.layers, self.pp, self.interleave)

    @cached_property
    def pipeline_schedule(self) -> PipelineSchedule:
        return SCHEDULES[self.schedule](overlaps=bool(self.ep_overlap and self.ep > 1))

    @cached_property
    def stage_layers(self) -> StageLayers:
        return StageLayers(self.model, self.partition, self.pipeline_schedule.is_mirrored)

    def on_stage(self, layer: Layer, stage: Value) -> Layer:
        """The mean of a stage's own layers, given that of the model's."""
        return layer.of_kinds(self.stage_layers.shares(stage)) if self.stage_layers.differ else layer

    def layer(self, skew: Value = 1) -> Layer:
        options = {"sequence_parallel": self.sequence_parallel, "flash": self.flash, "dtype": self.dtype}
        return Layer(self.model, self.tp, self.cp, self.ep, etp=self.expert_tp, skew=skew, **options)

    def has_zero(self, stage: int) -> Value:
        """1 if ZeRO is at this stage or a higher one, and else 0. In a plan it is an expression."""
        return at_least(self.zero, stage)

    def zero_is(self, stage: int) -> Value:
        return self.has_zero(stage) - self.has_zero(stage + 1)

    def recomputes(self, what: int) -> Value:
        """1 if `recompute` is this, and else 0."""
        return at_least(self.recompute, what) - at_least(self.recompute, what + 1)

    # Its rules.

    def faults(self) -> Iterator[tuple[Any, str]]:
        """For each rule: where it is broken, and what to say then, as a format for the layout."""
        model, tp = self.model, self.tp
        yield model.heads % tp > 0, "tp {0.tp} does not divide the {0.model.heads} heads"
        yield (
            (model.kv_heads % tp > 0) & (tp % model.kv_heads > 0),
            "tp {0.tp} does not divide the {0.model.kv_heads} heads of keys and values",
        )
        yield model.experts % self.ep > 0, "ep {0.ep} does not divide the count of experts, {0.model.experts}"
        yield self.stage_size % self.ep > 0, "ep {0.ep} does not divide tp x cp x dp, {0.stage_size}"
        yield (
            self.stage_size % (self.ep * self.expert_tp) > 0,
            "ep {0.ep} x etp {0.etp} does not divide tp x cp x dp, {0.stage_size}",
        )
        yield (
            self.cp * self.dp % np.maximum(self.shard, 1) > 0,
            "shard {0.shard} does not divide cp {0.cp} x dp {0.dp}",
        )
        yield self.seq % self.cp > 0, "cp {0.cp} does not divide seq {0.seq}"
        yield (
            self.sequence_parallel & (self.seq % (self.cp * tp) > 0),
            "with sequence_parallel, tp {0.tp} x cp {0.cp} must divide seq {0.seq}",
        )
        yield (
            self.global_batch % (self.dp * self.micro_batch) > 0,
            "dp {0.dp} x micro_batch {0.micro_batch} does not divide global_batch {0.global_batch}",
        )
        # The embedding and the loss may each have a chunk to themselves.
        yield (
            self.pp * self.interleave > model.layers + 2,
            "pp {0.pp} x interleave {0.interleave} is too many chunks for {0.model.layers} layers",
        )
        for title, schedule in SCHEDULES.items():
            if np.any(is_taken := self.schedule == title):
                for is_broken, text in schedule().faults(self.pp, self.interleave, self.micro_batches):
                    yield is_taken & is_broken, text

    @property
    def fault(self) -> str:
        """The first rule that one layout breaks, if any."""
        return next((text.format(self) for is_broken, text in self.faults() if is_broken), "")


def _spacing(grid: Mapping[str, int], over: tuple[str, ...]) -> Spacing:
    """With neighbouring axes joined, so that equal groups have equal spacings."""
    sizes, is_spanned = list[int](), list[bool]()
    for axis, size in grid.items():
        if is_spanned and is_spanned[-1] == (axis in over):
            sizes[-1] *= size
        elif size > 1:
            sizes.append(size)
            is_spanned.append(axis in over)
    return Spacing(tuple(sizes), tuple(k for k, spanned in enumerate(is_spanned) if spanned))
