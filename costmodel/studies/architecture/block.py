"""What every kind of block knows about itself.

Amounts are for one of `tp` ranks, in the forward pass. A width counts the elements of one token. The norm
before a block and the residual sum after it belong to the model.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from costmodel.inputs.expressions.arithmetic import Value, larger
from costmodel.studies.architecture.batch import Batch
from schedules.errors import InputError


class Matrix(NamedTuple):
    """A matrix of weights. One that is `replicated` is whole on every rank of `tp`."""

    inputs: Value
    outputs: Value
    replicated: bool = False


class Stored(NamedTuple):
    """The widths that the backward pass needs. Only a GEMM reads the `operands`, so they may be narrower."""

    activations: Value
    operands: Value = 0


class Cache(NamedTuple):
    """What inference keeps of each token, for at most `limit` tokens of a sequence."""

    width: Value
    limit: float = math.inf


class Scores(NamedTuple):
    """The shape of softmax attention: its heads, and the widths of all their queries and outputs."""

    heads: Value = 0
    queries: Value = 0
    outputs: Value = 0

    @property
    def flops(self) -> Value:
        """For one token and one key: a GEMM for the scores, and one for the weighted sum of the values."""
        return 2 * (self.queries + self.outputs)


class Method(Enum):
    SOFTMAX = auto()
    INDEX = auto()  # Ranks the keys for sparse attention.
    SCAN = auto()


class Mixing(NamedTuple):
    """Work between the tokens of a batch. It reads `cached` elements, and moves `state_bytes` besides."""

    title: str
    method: Method
    flops: Value
    cached: Value = 0
    state_bytes: Value = 0


@dataclass(frozen=True, kw_only=True)
class Block(ABC):
    """A block reads and writes `hidden` elements of each token. Its other fields are its keys inline."""

    launches: ClassVar[int]  # Its kernels, with the norm and the residual sum.

    hidden: int

    @abstractmethod
    def matrices(self, tp: int) -> list[Matrix]:
        """Those that every token passes."""

    @property
    @abstractmethod
    def vectors(self) -> int:
        """The parameters outside matrices: biases, inner norms and convolutions."""

    @abstractmethod
    def elementwise_bytes(self, tp: int) -> Value:
        """What the kernels between its GEMMs read and write for each token, in 16 bits."""

    @abstractmethod
    def stored(self, tp: int) -> Stored:
        """What training keeps of each token."""

    @property
    def parameters(self) -> int:
        return round(weights_in(self.matrices(1))) + self.vectors

    @property
    def active_weights(self) -> int:
        """The weights that one token is multiplied by."""
        return round(weights_in(self.matrices(1)))

    @property
    def split_heads(self) -> int:
        """The heads that `tp` must divide, or 0."""
        return 0

    def expansions(self, tp: int) -> list[Matrix]:
        """Those of its matrices that widen a latent, so that their outputs are cheap to compute again."""
        return []

    def mixing(self, batch: Batch, tp: int) -> list[Mixing]:
        return []

    def scores(self, tp: int) -> Scores:
        return Scores()

    def caches(self, tp: int) -> list[Cache]:
        return []

    def state_bytes(self, tp: int) -> Value:
        """What inference keeps for a sequence of any length."""
        return 0

    def context_width(self, tp: int, cp: int) -> Value:
        """The buffer that context parallelism exchanges, for each of the rank's own tokens."""
        return 0


def weights_in(matrices: Iterable[Matrix]) -> Value:
    return sum(matrix.inputs * matrix.outputs for matrix in matrices)


def heads_on_rank(heads: int, tp: int) -> Value:
    """For heads that others share, such as those of keys. Past their count, each rank holds a copy of one."""
    return larger(heads / tp, 1)


def check_divides(few: int, what: str, heads: int) -> None:
    if heads % few:
        raise InputError(f"{few} {what} do not divide {heads} heads.")
