"""How a model is laid out on workers, the rules that a layout must keep, and where the workers lie."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value
from costmodel.machines import Machine
from costmodel.studies.architecture import Architecture
from costmodel.workloads.transformer.layer import Layer, Storage
from schedules.arrays import Ints


class Workers(NamedTuple):
    """So many alike workers. The ranks of one are numbered with tp innermost, then attention_dp, then pp."""

    workers: int = 1
    tp: int = 1
    pp: int = 1
    ep: int = 1
    attention_dp: int = 1

    @property
    def stage_ranks(self) -> int:
        return self.tp * self.attention_dp

    @property
    def ranks(self) -> int:
        """Those of one worker."""
        return self.stage_ranks * self.pp

    @property
    def etp(self) -> int:
        """The ranks that split each expert by tensor."""
        return self.stage_ranks // self.ep

    @property
    def groups(self) -> int:
        """A worker's batches: one for each attention group, in each stage of its pipeline."""
        return self.attention_dp * self.pp

    def faults(self, model: Architecture) -> Iterator[str]:
        tp, ep = self.tp, self.ep
        if model.heads % tp:
            yield f"tp {tp} does not divide the {model.heads} heads"
        if model.kv_heads % tp and tp % model.kv_heads:
            yield f"tp {tp} does not divide the {model.kv_heads} heads of keys and values"
        if ep > 1 and not model.routing:
            yield f"ep {ep} needs a model with experts"
        if self.stage_ranks % ep:
            yield f"ep {ep} does not divide tp {tp} x attention_dp {self.attention_dp}"
        if ep >= 2 * model.experts > 2:
            yield f"ep {ep} is too many for {model.experts} experts"
        if self.pp > model.layers:
            yield f"pp {self.pp} is too many stages for {model.layers} layers"


class Memories(NamedTuple):
    """The machine's memory for each kind of tensor."""

    weights: str
    cache: str
    activations: str


@dataclass(frozen=True)
class Deployment:
    """Without `prefill` workers, those of `decode` do both."""

    model: Architecture
    storage: Storage
    memories: Memories
    decode: Workers
    prefill: Workers | None = None
    is_static: bool = False
    overlaps: bool = False  # Whether exchanges with experts run beside computing.

    @property
    def pools(self) -> tuple[Workers, ...]:
        return (self.decode, self.prefill) if self.prefill else (self.decode,)

    @property
    def gpus(self) -> int:
        return sum(pool.workers * pool.ranks for pool in self.pools)

    @cached_property
    def fault(self) -> str:
        """The first rule that it breaks, if any."""
        of_prefill = (f"prefill: {text}" for text in self.prefill.faults(self.model)) if self.prefill else ()
        return next(iter((*self.decode.faults(self.model), *of_prefill)), "")

    def layer(self, pool: Workers, skew: Value = 1) -> Layer:
        """Where `ep` does not divide the experts, spare copies of some fill the ranks up."""
        layer = Layer(self.model, pool.tp, 1, pool.ep, etp=pool.etp, storage=self.storage, skew=skew)
        layer.n_experts = math.ceil(layer.n_experts)
        return layer


def placed(machine: Machine, pools: Sequence[Workers], is_packed: bool = False) -> list[Ints]:
    """For each pool, a row of ranks for each worker. They follow each other from rank 0.

    Unless they are packed, a worker spans no more nodes, or members of any level, than it must.
    """
    rows, end = list[Ints](), 0
    for pool in pools:
        firsts = (
            first_ranks(machine, pool, end) if not is_packed else end + pool.ranks * np.arange(pool.workers)
        )
        rows.append(firsts[:, None] + np.arange(pool.ranks))
        end = int(firsts[-1]) + pool.ranks
    return rows


def first_ranks(machine: Machine, pool: Workers, start: int) -> Ints:
    """Of each worker, from the rank `start` on. The outermost level is taken to have any size."""
    members = machine.network.strides[1:-1]  # The ranks in a member of each outer level.
    firsts = np.empty(pool.workers, np.int64)
    for worker in range(pool.workers):
        for member in members:
            if -(-(start % member + pool.ranks) // member) > -(-pool.ranks // member):
                start += -start % member
        firsts[worker], start = start, start + pool.ranks
    return firsts
