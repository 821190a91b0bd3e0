"""What a row of nccl-tests gives away about its collective and its ranks.

busbw is algbw times 2(n - 1)/n for an all-reduce on n ranks, (n - 1)/n where the buffer is cut into a piece
for each rank, and 1 otherwise. Where it is cut, `count` is the elements of one piece.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from costmodel.inputs.dtypes import dtype_itemsize

LARGEST_COUNT = 2**53  # Of bytes or ranks: above it, a float no longer holds every whole number.

_IN_PIECES = frozenset({"all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"})
TESTED = _IN_PIECES | {"all_reduce", "reduce", "broadcast", "send_recv"}
_REDUCING = frozenset({"all_reduce", "reduce", "reduce_scatter"})
_ROOTED = frozenset({"reduce", "broadcast", "gather", "scatter"})
_UNCHECKED_IN_PLACE = frozenset({"all_to_all", "send_recv"})
_ANY_RATIO = (0.0, math.inf)


class Evidence(NamedTuple):
    """What a row, or all the rows of a run, can tell."""

    ratio: tuple[float, float] = _ANY_RATIO  # The least and the greatest that busbw / algbw can be.
    pieces: int | None = None  # The size over the bytes of `count` elements.
    tests: frozenset[str] = TESTED  # The tests that print such a redop, root and #wrong.

    @property
    def is_one_rank(self) -> bool:
        return self.ratio[1] < 0.5  # On two ranks or more, busbw is at least half of algbw.

    def ranks(self, collective: str) -> range:
        """The rank counts on which `collective` gives such rows."""
        low, high = self.ratio
        if collective not in TESTED:
            return range(1, LARGEST_COUNT)
        if collective not in _IN_PIECES and self.pieces not in (None, 1):
            return range(0)
        if collective == "all_reduce":
            return _ranks_with_share(low / 2, high / 2)
        if collective not in _IN_PIECES:
            return range(1, LARGEST_COUNT) if low <= 1 <= high else range(0)
        counts = _ranks_with_share(low, high)
        if not self.pieces:
            return counts
        return range(self.pieces, self.pieces + 1) if self.pieces in counts else range(0)

    def collectives(self) -> set[str]:
        """The collectives whose numbers fit. Labels differ between versions, so they only break ties."""
        possible = {collective for collective in TESTED if self.ranks(collective)}
        return possible & self.tests or possible


NO_EVIDENCE = Evidence()


def common_evidence(rows: Sequence[Evidence]) -> Evidence:
    """What all the rows agree on. Where they disagree, nothing is known."""
    low, high = max(row.ratio[0] for row in rows), min(row.ratio[1] for row in rows)
    pieces = {row.pieces for row in rows} - {None}
    return Evidence(
        (low, high) if low <= high else _ANY_RATIO,
        pieces.pop() if len(pieces) == 1 else None,
        TESTED.intersection(*{row.tests for row in rows}),
    )


def bus_factor(collective: str, ranks: int) -> float:
    share = (ranks - 1) / ranks
    if collective == "all_reduce":
        return 2 * share
    return share if collective in _IN_PIECES else 1


def busbw_ratio(algbw: str, busbw: str) -> tuple[float, float]:
    """The least and the greatest ratio that round to the printed values."""
    try:
        (alg, alg_error), (bus, bus_error) = _rounded(algbw), _rounded(busbw)
    except (ArithmeticError, ValueError):
        return _ANY_RATIO
    if alg <= alg_error or bus < 0:
        return _ANY_RATIO
    return max(0, bus - bus_error) / (alg + alg_error), (bus + bus_error) / (alg - alg_error)


def pieces_of(size: float, count: float, dtype: str | None) -> int | None:
    if not (dtype and 0 < count <= size <= LARGEST_COUNT):
        return None
    pieces, rest = divmod(size, count * dtype_itemsize(dtype))
    return None if rest else int(pieces)


@lru_cache(maxsize=64)
def tests_with_labels(
    reduces: bool | None, rooted: bool | None, checks_in_place: bool | None = None
) -> frozenset[str]:
    """The tests whose rows do, or do not, name a reduction, name a root and check in-place results.

    None leaves that question open.
    """
    tests = TESTED
    if reduces is not None:  # sendrecv_perf prints "sum", and reduces nothing.
        tests &= (_REDUCING if reduces else TESTED - _REDUCING) | {"send_recv"}
    if rooted is not None:
        tests &= _ROOTED if rooted else TESTED - _ROOTED
    if checks_in_place is not None:
        tests &= TESTED - _UNCHECKED_IN_PLACE if checks_in_place else _UNCHECKED_IN_PLACE
    return tests


def _rounded(text: str) -> tuple[float, float]:
    """A printed value and its rounding error: just over half of its last digit, and at least 0.006."""
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value, 0.6 * 10.0 ** max(-2, int(Decimal(text).as_tuple().exponent))


def _ranks_with_share(low: float, high: float) -> range:
    """The n for which (n - 1)/n lies within the bounds."""
    if low >= 1:
        return range(0)
    return range(math.ceil(1 / (1 - low)), math.floor(1 / (1 - high)) + 1 if high < 1 else LARGEST_COUNT)
