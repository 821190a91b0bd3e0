"""The ways to name pieces of a buffer, for many steps at once."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from schedules.arrays import Ints, Ragged, count_up
from schedules.errors import InputError, TooLarge
from schedules.limits import MAX_TRACKED_PIECES


class Span(NamedTuple):
    """`count` pieces, `stride` apart, from `start`; each may be an array, with a value for each rank.

    In the data and output buffers a span goes round from the last piece to the first.
    """

    start: Any
    count: Any = 1
    stride: Any = 1


Pieces = Span | ArrayLike | range
Named = Span | Ints  # Pieces once checked: a span, or a row for each step.


def as_named(pieces: Pieces, n: int) -> Named:
    """The pieces given for `n` steps, checked. Raises `InputError` if they do not fit that many."""
    if isinstance(pieces, Span):
        span = Span(*(part if type(part) is int else integers(part, "a span's parts") for part in pieces))
        is_misshapen = any(type(part) is not int and part.shape not in ((), (1,), (n,)) for part in span)
        is_negative = span.count < 0 if type(span.count) is int else (span.count < 0).any()
        if is_misshapen or is_negative:
            raise InputError(
                f"a span for {n} ranks needs one value or {n} in each part, and no negative count."
            )
        return span
    values = integers(pieces, "pieces")
    is_one_piece_each = values.ndim == 0 or (values.shape == (n,) and n != 1)
    if is_one_piece_each:
        return Span(values)
    is_one_row_each = (values.ndim == 2 and len(values) == n) or (values.ndim == 1 and n == 1)
    if not is_one_row_each:
        raise InputError(f"{n} ranks were given pieces of shape {values.shape}. Give a piece or a row each.")
    return values.reshape(n, values.shape[-1])


def count_of(pieces: Named | None) -> Any:
    """How many pieces each step names: one number for all, or an array."""
    if pieces is None:
        return 0
    return pieces.count if isinstance(pieces, Span) else pieces.shape[1]


def integers(value: Any, what: str) -> Ints:
    array = np.asarray(value)
    if array.dtype.kind not in "iu" and array.size:
        raise InputError(f"{what} must be whole numbers, not {array.ravel()[0]}. Divide with //.")
    return array.astype(np.int64, copy=False)


def whole_number(value: Any, what: str, least: int, most: int) -> int:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def check_pieces(count: float) -> None:
    if count > MAX_TRACKED_PIECES:
        raise TooLarge(
            f"its steps name more than {MAX_TRACKED_PIECES:,} pieces, the most that can be verified. "
            "Use fewer ranks or chunks."
        )


class PieceLog:
    """The pieces that each step reads and writes, listed one by one."""

    def __init__(self) -> None:
        self._sides: tuple[list[Ragged], list[Ragged]] = ([], [])
        self._total = 0

    def add(self, n: int, cut: int, *batches: tuple[Named | None, Named | None]) -> None:
        """Record the reads and writes of batches of `n` steps, interleaved: a step from each in turn."""
        for side, pieces_by_batch in zip(self._sides, zip(*batches, strict=True), strict=True):
            listed = [self._listed(pieces, n, cut) for pieces in pieces_by_batch]
            if len(listed) == 1:
                side.append(listed[0])
            else:
                interleaved = np.arange(n * len(listed)).reshape(len(listed), n).T.ravel()
                side.append(Ragged.concatenate(listed).take(interleaved))

    def finish(self) -> tuple[Ragged, Ragged]:
        """The reads and the writes."""
        return Ragged.concatenate(self._sides[0]), Ragged.concatenate(self._sides[1])

    def _listed(self, pieces: Named | None, n: int, cut: int) -> Ragged:
        if pieces is None:
            return Ragged(np.zeros(n + 1, np.int64), np.zeros(0, np.int64))
        lengths = np.full(n, count_of(pieces))
        self._total += lengths.sum(dtype=float)
        check_pieces(self._total)
        if isinstance(pieces, Span):
            step, k = count_up(lengths)
            start, stride = (np.full(n, part)[step] for part in (pieces.start, pieces.stride))
            wrapped = start - start % cut + (start + k * stride) % cut
            values = np.where(start < 2 * cut, wrapped, start + k * stride)
        else:
            values = pieces.flatten()
        if (values < 0).any():
            raise InputError(f"piece {values.min()} is negative. Pieces are numbered from 0.")
        return Ragged.from_lengths(lengths, values)
