"""Counting calls, a batch at a time, in memory that does not grow with the length of the log."""

from __future__ import annotations

from array import array
from collections import Counter
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from costmodel.comms.logs import formats
from costmodel.comms.logs.columns import distinct
from costmodel.comms.logs.history import CallHistory
from costmodel.comms.logs.messages import CallColumns
from costmodel.comms.logs.records import ROOTED, TRANSFERS, CallKind, LoggedCall, Member
from schedules.arrays import Ints

NOBODY = 0  # The number of the caller of a call that cannot be put down to a member.

_BATCH = 1 << 16  # Calls that are counted at once, at least.
# Sizes are rounded once the tally has more than `_FIRST_LIMIT` entries and `_FEW_SIZES` sizes. Once they have
# been, `_SECOND_LIMIT` entries are enough to round them further.
_FIRST_LIMIT = 50_000
_SECOND_LIMIT = 250_000
_FEW_SIZES = 1_000
_PRECISIONS = (8, 5)  # The significant bits kept by the first rounding, and by the second.
_CALL_BITS = 32
_CALL_MASK = (1 << _CALL_BITS) - 1
_REDUCING = frozenset({"all_reduce", "reduce_scatter", "reduce"})
_UNKNOWN = CallKind("", "", None, -1)  # No member has such a root.


def rounded(elements: Any, bits: int | None) -> Any:
    """Counts of elements, to `bits` significant bits."""
    if bits is None:
        return elements
    bit_length = np.frexp(elements)[1].astype(np.int64)
    dropped = np.maximum(bit_length - bits, 0)
    half = (1 << dropped) >> 1
    return ((elements + half) >> dropped) << dropped


class CallTally:
    """Counts equal calls of each member, and passes collectives on to a history.

    A job whose sizes never repeat, such as a mixture of experts, would need an entry a line. Once it has
    too many, sizes are rounded to `bits` significant bits, which moves each by at most 2 ** -bits of itself.
    """

    def __init__(self, counts: Counter[str], history: CallHistory | None) -> None:
        self.bits: int | None = None
        self._counts, self._history = counts, history
        self._members, self._sizes = [Member("", 0, 0, 0)], array("q", [0])
        self._numbers: dict[Member, int] = {}
        self._kinds = [_UNKNOWN]
        self._kind_numbers = {_UNKNOWN: 0}
        self._batch: list[Ints] = []  # Rows of callers, opCounts, kinds and elements.
        self._collectives: list[Ints] = []  # Likewise.
        self._waiting = 0
        self._calls: Ints = np.zeros((2, 0), np.int64)  # A column for each call: its kind and elements.
        self._keys = np.zeros(0, np.int64)  # The entries, sorted: `caller << _CALL_BITS | call's column`.
        self._times = np.zeros(0, np.int64)  # How often each entry's call was made.

    def number_of(self, member: Member) -> int:
        """The number by which `add` knows a member."""
        if member not in self._numbers:
            self._numbers[member] = len(self._members)
            self._members.append(member)
            self._sizes.append(member.size)
        return self._numbers[member]

    def add(self, callers: Ints, calls: CallColumns) -> None:
        if not len(callers):
            return
        names, details = calls.names, calls.details
        codes, firsts = distinct(names.codes * len(details.values) + details.codes)
        pairs = zip(names.codes[firsts].tolist(), details.codes[firsts].tolist(), strict=True)
        kinds = [_kind(names.values[name], details.values[detail]) for name, detail in pairs]
        by_code = [(self._kind_number(kind), kind.root, kind.collective in TRANSFERS) for kind in kinds]
        numbers, roots, is_transfer = np.array(by_code).T.take(codes, axis=1)
        has_caller = callers != NOBODY
        is_valid = (roots >= 0) & (roots < np.asarray(self._sizes)[callers])
        self._counts["coll"] += len(callers)
        self._counts["coll_damaged"] += int((~has_caller).sum())
        self._counts["coll_unknown"] += int((has_caller & ~is_valid).sum())
        rows = np.array([callers, calls.op_counts, numbers, calls.elements])
        for batch, kept in ((self._batch, is_valid), (self._collectives, is_valid & (is_transfer == 0))):
            batch.append(rows if kept.all() else rows.compress(kept, axis=1))
        self._waiting += len(callers)
        if self._waiting >= max(_BATCH, len(self._keys) // 16):
            self._flush()

    def finish(self) -> None:
        """Give each member its `calls`."""
        self._flush()
        kinds = map(self._kinds.__getitem__, self._calls[0].tolist())
        calls = [
            LoggedCall(kind.collective, size, kind.dtype, kind.root)
            for kind, size in zip(kinds, self._calls[1].tolist(), strict=True)
        ]
        ends = self._keys.searchsorted(np.arange(len(self._members) + 1) << _CALL_BITS)
        shared_tallies: dict[bytes, dict[LoggedCall, int]] = {}
        for member, (start, end) in zip(self._members, pairwise(ends.tolist()), strict=True):
            codes, times = self._keys[start:end] & _CALL_MASK, self._times[start:end]
            member.calls = counted = shared_tallies.setdefault(codes.tobytes() + times.tobytes(), {})
            if not counted:
                for code, n in zip(codes.tolist(), times.tolist(), strict=True):
                    counted[calls[code]] = counted.get(calls[code], 0) + n  # Kinds may differ in reduction.

    def _kind_number(self, kind: CallKind) -> int:
        if kind not in self._kind_numbers:
            self._kind_numbers[kind] = len(self._kinds)
            self._kinds.append(kind)
        return self._kind_numbers[kind]

    def _flush(self) -> None:
        if not self._batch:
            return
        if self._history is not None:
            self._history.add(self._members, self._kinds, np.hstack(self._collectives))
        callers, _, kinds, elements = np.hstack(self._batch)
        self._batch, self._collectives, self._waiting = [], [], 0
        known = self._calls.shape[1]
        codes = self._set_calls(np.hstack((self._calls, (kinds, rounded(elements, self.bits)))))
        self._count(*np.unique(callers << _CALL_BITS | codes[known:], return_counts=True))
        for bits in _PRECISIONS:
            if (self.bits is None or bits < self.bits) and self._has_too_many_sizes():
                self._round(bits)

    def _has_too_many_sizes(self) -> bool:
        if self.bits and len(self._keys) > _SECOND_LIMIT:
            return True
        # With few sizes, the entries come from the number of ranks and not from the length of the log.
        return len(self._keys) > _FIRST_LIMIT and len(distinct(self._calls[1])[1]) > _FEW_SIZES

    def _set_calls(self, calls: Ints) -> Ints:
        """Keep the distinct columns, in their order. Returns where each column went."""
        codes, firsts = distinct(*calls)
        self._calls = calls.take(firsts, axis=1)
        return codes

    def _count(self, keys: Ints, times: Ints) -> None:
        indices = self._keys.searchsorted(keys)
        is_new = indices == self._keys.searchsorted(keys, "right")
        self._times[indices[~is_new]] += times[~is_new]
        self._keys = np.insert(self._keys, indices[is_new], keys[is_new])
        self._times = np.insert(self._times, indices[is_new], times[is_new])

    def _round(self, bits: int) -> None:
        self.bits, self._calls[1] = bits, rounded(self._calls[1], bits)
        codes = self._set_calls(self._calls)[self._keys & _CALL_MASK]
        self._keys, indices = np.unique(self._keys & ~_CALL_MASK | codes, return_inverse=True)
        self._times = np.bincount(indices, self._times).astype(np.int64)


@lru_cache(maxsize=1 << 14)
def _kind(name: str, details: str) -> CallKind:
    collective = formats.collective_named(name.removesuffix(":"))
    datatype, op, root = details.split()[1::2]
    if collective is None or int(datatype) >= len(formats.DATATYPES):
        return _UNKNOWN
    return CallKind(
        collective,
        formats.DATATYPES[int(datatype)],
        # Each rank numbers a user's own reductions differently.
        formats.REDUCTIONS.get(op, "custom") if collective in _REDUCING else None,
        int(root) if collective in ROOTED | TRANSFERS else 0,
    )
