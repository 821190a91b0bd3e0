"""How a training job is laid out on its ranks, and the rules that a layout must keep."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value, at_least, floor
from costmodel.programs.pipeline import Partition
from costmodel.studies.architecture import Architecture
from costmodel.workloads.transformer.layer import Batch, Layer

NONE, SELECTIVE, FULL = range(3)  # Of `recompute`.
NUMERIC = ("micro_batch", "interleave", "recompute", "zero")


@dataclass(frozen=True)
class JobLayout:
    """The fields after `dtype` are whole numbers and flags, or arrays of them with an entry for each layout.

    Ranks are numbered with tp innermost, then cp, then dp with ep inside it, and pp outermost. The keys in
    `NUMERIC` move no rank, so they may be expressions, and one program then serves all their values.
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
    micro_batch: Any = 1
    interleave: Any = 1
    recompute: Any = NONE
    zero: Any = 0
    sequence_parallel: Any = False

    def take(self, index: Any) -> JobLayout:
        """Some of an array of layouts."""
        columns = {key: value for key, value in self.keys.items() if np.ndim(value)}
        return replace(self, **{key: column[index] for key, column in columns.items()})

    @property
    def keys(self) -> dict[str, Any]:
        """The fields after `dtype`, by name."""
        return {field.name: vars(self)[field.name] for field in fields(self)[2:]}

    @property
    def gpus(self) -> Any:
        return self.tp * self.cp * self.dp * self.pp

    @property
    def copies(self) -> Any:
        """The ranks that hold the same part of a layer."""
        return self.dp * self.cp

    @property
    def expert_copies(self) -> Any:
        return self.copies // self.ep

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

    def layer(self, skew: Value = 1) -> Layer:
        options = {"sequence_parallel": self.sequence_parallel, "flash": self.flash, "dtype": self.dtype}
        return Layer(self.model, self.tp, self.cp, self.ep, skew=skew, **options)

    def has_zero(self, stage: int) -> Value:
        """1 if ZeRO is at this stage or a higher one, and else 0. In a plan it is an expression."""
        return at_least(self.zero, stage)

    def zero_is(self, stage: int) -> Value:
        return self.has_zero(stage) - self.has_zero(stage + 1)

    def recomputes(self, what: int) -> Value:
        """1 if `recompute` is this, and else 0."""
        return at_least(self.recompute, what) - at_least(self.recompute, what + 1)

    def faults(self) -> Iterator[tuple[Any, str]]:
        """For each rule: where it is broken, and what to say then, as a format for the layout."""
        model, tp = self.model, self.tp
        yield model.heads % tp > 0, "tp {0.tp} does not divide the {0.model.heads} heads"
        yield (
            (model.kv_heads % tp > 0) & (tp % model.kv_heads > 0),
            "tp {0.tp} does not divide the {0.model.kv_heads} heads of keys and values",
        )
        yield self.dp % self.ep > 0, "ep {0.ep} does not divide dp {0.dp}"
        yield model.experts % self.ep > 0, "ep {0.ep} does not divide the count of experts, {0.model.experts}"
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
        yield (self.interleave > 1) & (self.pp == 1), "interleave {0.interleave} needs pp above 1"
        yield (
            (self.interleave > 1) & (self.micro_batches % self.pp > 0),
            "to interleave, pp {0.pp} must divide the count of micro-batches, {0.micro_batches:.0f}",
        )

    @property
    def fault(self) -> str:
        """The first rule that one layout breaks, if any."""
        return next((text.format(self) for is_broken, text in self.faults() if is_broken), "")
