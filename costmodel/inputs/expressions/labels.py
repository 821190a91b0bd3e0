"""Columns of text, kept as codes so that no point has a Python object of its own."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np


class Labels(NamedTuple):
    """An array of indices into a short list of `names`."""

    codes: Any
    names: tuple[str, ...]

    @classmethod
    def of(cls, text: str) -> Labels:
        return cls(np.int16(0), (text,))

    def item(self) -> str:
        """The text in a column of one point."""
        return self.names[np.asarray(self.codes).item()]

    def tidied(self, sort: bool = False) -> Labels:
        """The same labels without unused or repeated names, and with codes of the narrowest type."""
        is_used = np.zeros(len(self.names), bool)
        is_used[self.codes] = True
        used = list(dict.fromkeys(itertools.compress(self.names, is_used)))
        indices = {name: index for index, name in enumerate(sorted(used) if sort else used)}
        codes = np.array([indices.get(name, 0) for name in self.names], np.min_scalar_type(-len(indices) - 1))
        return Labels(codes[self.codes], tuple(indices))


class LabelColumn:
    """Labels filled in a part at a time. They start as empty text."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._codes, self._names = np.zeros(shape, np.int16), {"": 0}

    def put(self, index: Any, labels: Labels) -> None:
        indices = [self._names.setdefault(name, len(self._names)) for name in labels.names]
        if len(self._names) > np.iinfo(self._codes.dtype).max:
            self._codes = self._codes.astype(np.int32)
        self._codes[index] = np.array(indices, self._codes.dtype).take(labels.codes)

    @property
    def labels(self) -> Labels:
        return Labels(self._codes, tuple(self._names))
