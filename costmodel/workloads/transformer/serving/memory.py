"""What a worker's ranks hold, and so how many requests fit."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from costmodel.inputs.expressions import name
from costmodel.inputs.expressions.arithmetic import Value, floor, larger, smaller
from costmodel.machines import Machine
from costmodel.programs.mix import Limit
from costmodel.workloads.transformer.layer import Batch, Layer
from costmodel.workloads.transformer.serving.deployment import Deployment, Workers

MEMORY_SHARE, BUDGET = "serving.memory_share", "serving.max_batch_tokens"


class Held(NamedTuple):
    """Bytes on one rank."""

    weights: Value
    cache: Value
    activations: Value


class WorkerMemory:
    """A request is admitted only if the cache has room for all its `tokens`."""

    def __init__(self, machine: Machine, deployment: Deployment, pool: Workers, tokens: Value) -> None:
        self._machine, self._memories, self._pool = machine, deployment.memories, pool
        model, layer = deployment.model, deployment.layer(pool)
        activations = layer.stored_bytes(Batch.of_sequences(name(BUDGET), 1))  # Those of one layer are live.
        stages = {}
        for stage in range(pool.pp):
            indices = range(model.layers * stage // pool.pp, model.layers * (stage + 1) // pool.pp)
            n_tables = (stage == 0) + (stage == pool.pp - 1 and not (model.tied and pool.pp == 1))
            kinds = tuple(model.stack[index] for index in indices)
            stages[kinds, n_tables] = _of_stage(layer.of_layers(indices), len(indices), n_tables, tokens)
        self._stages = [Held(weights, cache, activations) for weights, cache in stages.values()]

    @cached_property
    def requests(self) -> Value:
        """The most that a worker's caches hold."""
        memory = self._memories.cache
        each = ((self._free(memory) - self._in(memory, s._replace(cache=0))) / s.cache for s in self._stages)
        return self._pool.attention_dp * larger(floor(smaller(*each)), 0)

    def limits(self, whose: str = "") -> list[Limit]:
        """The weights must fit, and then one request's cache."""
        limits = []
        for memory in dict.fromkeys((self._memories.weights, self._memories.activations)):
            what = "weights" if memory == self._memories.weights else "activations"
            needed = larger(*(self._in(memory, stage._replace(cache=0)) for stage in self._stages))
            limits.append(
                Limit(needed - self._free(memory), f"{whose}the {what} do not fit in {memory}", True)
            )
        memory = self._memories.cache
        needed = larger(*(self._in(memory, stage) for stage in self._stages))
        reason = f"{whose}one request's cache does not fit in {memory}"
        return [*limits, Limit(needed - self._free(memory), reason, True)]

    def held(self, requests: Value) -> Held:
        """The most of each kind on any rank, when the worker has so many requests."""
        weights, cache, activations = (larger(*sizes) for sizes in zip(*self._stages, strict=True))
        return Held(weights, cache * larger(requests / self._pool.attention_dp, 1), activations)

    def _in(self, memory: str, held: Held) -> Value:
        return sum(size for size, home in zip(held, self._memories, strict=True) if home == memory)

    def _free(self, memory: str) -> Value:
        """A rank's part of a memory."""
        usable = name(f"{memory}.capacity") * name(MEMORY_SHARE) - name(f"{memory}.reserved")
        return usable / self._machine.ranks_sharing(self._machine.memories[memory])


def _of_stage(layer: Layer, n_layers: int, n_tables: int, tokens: Value) -> tuple[Value, Value]:
    """Its weights, and a request's cache. A stage with no attention is given a byte of that."""
    weights = n_layers * layer.weight_bytes + 2 * n_tables * layer.table
    return weights, larger(n_layers * layer.cache_bytes(tokens), 1)
