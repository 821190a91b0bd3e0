"""Which kinds of layer each stage of a pipeline holds, where a model's layers differ."""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np

from costmodel.inputs.expressions import Expr, name, number
from costmodel.inputs.expressions.arithmetic import Value, at_least
from costmodel.programs.pipeline import Partition
from costmodel.studies.architecture import Architecture
from costmodel.studies.architecture.model import Blocks
from schedules.arrays import Floats, Ints


class StageLayers:
    """Stages and `interleave` may be arrays, and `interleave` an expression.

    A share that depends on that expression is a name, which `definitions` defines.
    """

    def __init__(self, model: Architecture, partition: Partition, is_mirrored: bool) -> None:
        self._kinds, self._interleave = list(model.layer_kinds), partition.interleave
        self.differ = len(self._kinds) > 1 and partition.n_stages > 1
        if isinstance(self._interleave, Expr):  # The embedding and the loss may each have a chunk.
            self._interleaves = np.arange(1, (model.layers + 2) // partition.n_stages + 1)
        else:
            self._interleaves = np.unique(self._interleave).astype(int)
        self._model, self._n_stages, self._is_mirrored = model, partition.n_stages, is_mirrored

    def shares(self, stage: Value) -> dict[Blocks, Value]:
        """Each kind's share of a stage's layers."""
        if isinstance(self._interleave, Expr):
            shares = [self._named_share(self.first_alike[stage], k) for k in range(len(self._kinds))]
        else:
            table = self._shares[np.searchsorted(self._interleaves, self._interleave), stage]
            shares = table.tolist() if table.ndim == 1 else list(np.moveaxis(table, -1, 0))
        return {kind: share for kind, share in zip(self._kinds, shares, strict=True) if np.any(share != 0)}

    @cached_property
    def first_alike(self) -> list[int]:
        """For each stage, the first that has the same shares."""
        return _first_equal(self._shares) if self.differ else [0] * self._n_stages

    @cached_property
    def first_equal(self) -> list[int]:
        """For each stage, the first that has as many layers of each kind."""
        return _first_equal(self._counts)

    @cached_property
    def definitions(self) -> dict[str, Expr]:
        """Each share is a staircase, with a step wherever one more chunk changes it."""
        definitions = {}
        for stage in set(self.first_alike) if self.differ else ():
            for kind, shares in enumerate(self._shares[:, stage].T):
                if isinstance(self._interleave, Expr) and np.ptp(shares):
                    rises = zip(self._interleaves[1:].tolist(), np.diff(shares).tolist(), strict=True)
                    steps = (rise * at_least(self._interleave, chunks) for chunks, rise in rises if rise)
                    definitions[_title(stage, kind)] = sum(steps, number(shares[0]))
        return definitions

    def _named_share(self, stage: int, kind: int) -> Value:
        title = _title(stage, kind)
        return name(title) if title in self.definitions else float(self._shares[0, stage, kind])

    @cached_property
    def _counts(self) -> Ints:
        """By interleave, stage and kind."""
        counts = np.array([_counts(self._model, self._n_stages, int(v)) for v in self._interleaves])
        return counts + counts[:, ::-1] if self._is_mirrored else counts

    @cached_property
    def _shares(self) -> Floats:
        """A stage that has no layer takes the shares of the whole model."""
        counts = self._counts
        counts = np.where(counts.any(axis=2, keepdims=True), counts, counts.sum(axis=1, keepdims=True))
        return counts / counts.sum(axis=2, keepdims=True)


@lru_cache(maxsize=1024)
def _counts(model: Architecture, n_stages: int, interleave: int) -> Ints:
    """The layers of each kind on each stage."""
    layers_of_chunks = Partition(model.layers, n_stages, interleave).layers_of_chunks()
    stages = np.repeat(np.arange(len(layers_of_chunks)) % n_stages, layers_of_chunks)
    index_of = {kind: index for index, kind in enumerate(model.layer_kinds)}
    cells = stages * len(index_of) + np.array([index_of[layer] for layer in model.stack])
    return np.bincount(cells, minlength=n_stages * len(index_of)).reshape(n_stages, -1)


def _first_equal(table: np.ndarray) -> list[int]:
    """For each stage of a table by interleave, stage and kind, the first stage that has the same entries."""
    first: dict[bytes, int] = {}
    return [first.setdefault(table[:, stage].tobytes(), stage) for stage in range(table.shape[1])]


def _title(stage: int, kind: int) -> str:
    return f"share of stage {stage}'s layers that are of kind {kind}"
