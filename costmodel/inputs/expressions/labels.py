"""Columns of text, kept as codes so that no point has a Python object of its own."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Labels(NamedTuple):
    """An array of places in a short list of `names`."""

    codes: Any
    names: tuple[str, ...]

    @classmethod
    def of(cls, text: str) -> Labels:
        return cls(np.int16(0), (text,))

    def item(self) -> str:
        """The text in a column of one point."""
        return self.names[np.asarray(self.codes).item()]


class LabelColumn:
    """Labels filled in a part at a time. They start as empty text."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._codes, self._names = np.zeros(shape, np.int32), {"": 0}

    def put(self, index: Any, labels: Labels) -> None:
        self._codes[index] = self._recoded(labels)

    def put_block(self, rows: slice, shape: tuple[int, ...], labels: Labels) -> None:
        """Fill some rows of a flat column from labels that broadcast to `shape`."""
        self._codes[rows].reshape(shape)[...] = self._recoded(labels)

    @property
    def labels(self) -> Labels:
        return Labels(self._codes, tuple(self._names))

    def _recoded(self, labels: Labels) -> np.ndarray:
        places = [self._names.setdefault(name, len(self._names)) for name in labels.names]
        return np.array(places, np.int32)[labels.codes]
