"""How a training job is laid out on its ranks, and the rules that a layout must keep."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from costmodel.studies.architecture import Architecture

NONE, SELECTIVE, FULL = range(3)  # Of `recompute`.


@dataclass(frozen=True)
class JobLayout:
    """The fields after `dtype` are whole numbers and flags, or arrays of them with an entry for each layout.

    The layers are cut into `pp` x `interleave` chunks, and stage s holds chunks s, s + pp and so on.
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
        own = {f.name: getattr(self, f.name) for f in fields(self)}
        return replace(self, **{k: v[index] for k, v in own.items() if isinstance(v, np.ndarray) and v.ndim})

    @property
    def gpus(self) -> Any:
        return self.tp * self.cp * self.dp * self.pp

    @cached_property
    def micro_batches(self) -> Any:
        return self.global_batch // (self.dp * self.micro_batch)

    @cached_property
    def tokens(self) -> Any:
        """Of one micro-batch, on one rank."""
        return 1.0 * self.micro_batch * self.seq / self.cp

    @cached_property
    def own_tokens(self) -> Any:
        """Those that a rank holds between the products, where the heads are not split."""
        return self.tokens / np.where(self.sequence_parallel, self.tp, 1)

    @cached_property
    def chunks(self) -> Any:
        return self.pp * self.interleave

    @cached_property
    def _longest(self) -> Any:
        return -(-self.model.layers // self.chunks)

    @cached_property
    def _n_short(self) -> Any:
        """Chunks with a layer less: the last, which has the loss, then the first, which hold most."""
        return self._longest * self.chunks - self.model.layers

    @cached_property
    def _n_leading(self) -> Any:
        """Those of them that come first."""
        return np.maximum(self._n_short - 1, 0)

    @cached_property
    def _rounds_short(self) -> Any:
        return self._n_leading // self.pp

    @cached_property
    def first_full_stage(self) -> Any:
        """From this stage on, all but the last have the most layers."""
        return self._n_leading % self.pp

    def layers_before(self, chunk: Any) -> Any:
        whole = chunk * self._longest - np.minimum(chunk, self._n_leading)
        return np.minimum(whole, self.model.layers)

    def chunk_layers(self, chunk: Any) -> Any:
        return self.layers_before(chunk + 1) - self.layers_before(chunk)

    def stage_layers(self, stage: Any) -> Any:
        leading = self._rounds_short + (stage < self.first_full_stage)
        return self.interleave * self._longest - leading - ((stage == self.pp - 1) & (self._n_short > 0))

    def warm_up(self, stage: Any) -> Any:
        """The forward passes of a chunk that a stage runs before it takes turns, as Megatron-LM does."""
        later = self.pp - 1 - stage
        wanted = np.where(self.interleave > 1, 2 * later + self.chunks - self.pp, later)
        return np.minimum(wanted, self.micro_batches * self.interleave)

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
        yield (
            self.chunks > model.layers + 2,  # The embedding and the loss may each have a chunk to themselves.
            "pp {0.pp} x interleave {0.interleave} is too many chunks for {0.model.layers} layers",
        )
        yield (self.interleave > 1) & (self.pp == 1), "interleave {0.interleave} needs pp above 1"
        yield (
            (self.interleave > 1) & (self.micro_batches % self.pp > 0),
            "to interleave, pp {0.pp} must divide the count of micro-batches, {0.micro_batches}",
        )

    @property
    def fault(self) -> str:
        """The first rule that one layout breaks, if any."""
        return next((text.format(self) for is_broken, text in self.faults() if is_broken), "")
