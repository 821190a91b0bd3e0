"""The tokens of one pass through a layer, and the keys that a mask lets them see."""

from __future__ import annotations

import math
from enum import Enum, auto
from typing import NamedTuple

from costmodel.inputs.expressions.arithmetic import Value, floor, larger, smaller


class Phase(Enum):
    WHOLE = auto()  # Whole sequences, which read no cache.
    CHUNK = auto()  # A part of a prompt, whose earlier tokens are cached.
    DECODE = auto()


class Batch(NamedTuple):
    """The `tokens` that a rank works on. Each value is a number or an expression.

    Their sequences are `context` tokens long, with the new ones. For each of `sequences`, the first `past`
    tokens are in the cache.
    """

    tokens: Value
    context: Value
    past: Value = 0
    sequences: Value = 0
    phase: Phase = Phase.WHOLE

    @classmethod
    def of_sequences(cls, tokens: Value, length: Value) -> Batch:
        """For training, or the prefill of whole prompts."""
        return cls(tokens, length)

    @classmethod
    def of_chunks(cls, sequences: Value, new: Value, past: Value) -> Batch:
        """For prefill: `new` tokens of each sequence, after `past` that are cached."""
        return cls(sequences * new, past + new, past, sequences, Phase.CHUNK)

    @classmethod
    def of_next_tokens(cls, sequences: Value, context: Value, new: Value = 1) -> Batch:
        """For decode. `new` is above 1 where a step checks the guesses of speculative decoding."""
        return cls(sequences * new, context, context - new, sequences, Phase.DECODE)

    @property
    def is_decode(self) -> bool:
        return self.phase is Phase.DECODE


class Mask(NamedTuple):
    """A causal mask. A token may see only the last `window` keys, or only those of its own `chunk`."""

    window: int = 0
    chunk: int = 0

    @property
    def limit(self) -> float:
        """The most keys that a token sees."""
        return self.window or self.chunk or math.inf

    def mean_keys(self, batch: Batch) -> Value:
        """The keys that a token of the batch sees, on average."""
        if batch.is_decode:
            return self._keys_at(batch.context)
        if self.limit == math.inf:
            return (batch.context + batch.past) / 2
        pairs = self._pairs(batch.context) - self._pairs(batch.past)
        return pairs / larger(batch.context - batch.past, 1)

    def cached_keys(self, batch: Batch) -> Value:
        """The keys that the whole batch reads from the cache."""
        if batch.phase is Phase.WHOLE:
            return 0
        if batch.is_decode:
            return batch.sequences * self._keys_at(batch.context)
        return batch.sequences * (self._keys_at(batch.past + 1) - 1)

    def _keys_at(self, position: Value) -> Value:
        """Those that one token sees, with its own. The first token's position is 1."""
        if self.window:
            return smaller(position, self.window)
        if self.chunk:
            return position - self.chunk * larger(floor((position - 1) / self.chunk), 0)
        return position

    def _pairs(self, length: Value) -> Value:
        """The area of the mask over the first `length` tokens: a triangle and a band, or many triangles."""
        if self.window:
            ramp = smaller(length, self.window)
            return ramp * ramp / 2 + (length - ramp) * self.window
        in_full_chunks = self.chunk * floor(length / self.chunk)
        rest = length - in_full_chunks
        return (in_full_chunks * self.chunk + rest * rest) / 2


CAUSAL = Mask()
