"""Each member's collectives in order, kept on disk until it is known which members to compare."""

from __future__ import annotations

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from costmodel.comms.logs.columns import indices_by_number
from costmodel.comms.logs.records import CallKind, Member

_CALL_BYTES = 3 * 8  # The opCount, the number of the kind, and the elements.
_PAGE_CALLS = 128
_PAGE_BYTES = _PAGE_CALLS * _CALL_BYTES
_MAX_DIGESTS = 1 << 17


class CallHistory:
    """Calls are kept in pages. Ranks that agree fill equal pages, and these are written once."""

    def __init__(self, file: IO[bytes]) -> None:
        self.kinds: Sequence[CallKind] = ()
        self._file, self._n_pages = file, 0
        self._digests: dict[bytes, int] = {}
        self._pages: dict[Member, array[int]] = defaultdict(lambda: array("I"))
        self._last_pages: dict[Member, bytes] = {}  # Each member's last page, which is not full.

    def add(self, members: Sequence[Member], kinds: Sequence[CallKind], calls: np.ndarray) -> None:
        """Take calls, as four rows: indices in `members`, opCounts, indices in `kinds`, and elements."""
        self.kinds = kinds
        rows = np.ascontiguousarray(calls[1:].T)
        for number, indices in indices_by_number(calls[0]):
            member = members[number]
            pending = self._last_pages.get(member, b"") + rows.take(indices, axis=0).tobytes()
            full = len(pending) - len(pending) % _PAGE_BYTES
            for start in range(0, full, _PAGE_BYTES):
                self._pages[member].append(self._page_number(pending[start : start + _PAGE_BYTES]))
            self._last_pages[member] = pending[full:]

    def count(self, member: Member) -> int:
        return (
            len(self._pages.get(member, ())) * _PAGE_CALLS
            + len(self._last_pages.get(member, b"")) // _CALL_BYTES
        )

    def key(self, member: Member) -> tuple[bytes, bytes]:
        """Members with equal keys logged the same calls at the same opCounts."""
        return bytes(self._pages.get(member, b"")), self._last_pages.get(member, b"")

    def pages(self, member: Member) -> Iterator[np.ndarray]:
        """A member's calls, a row for each: its opCount, its index in `kinds`, and its elements."""
        for number in self._pages.get(member, ()):
            self._file.seek(number * _PAGE_BYTES)
            yield _rows(self._file.read(_PAGE_BYTES))
        if self._last_pages.get(member):
            yield _rows(self._last_pages[member])

    def _page_number(self, page: bytes) -> int:
        """Write a page, unless an equal one is known to be in the file."""
        digest = hashlib.sha256(page).digest()
        if digest not in self._digests:
            if len(self._digests) >= _MAX_DIGESTS:
                self._digests.clear()
            self._file.write(page)
            self._digests[digest] = self._n_pages
            self._n_pages += 1
        return self._digests[digest]


def _rows(page: bytes) -> np.ndarray:
    return np.frombuffer(page, np.uint64).reshape(-1, 3)
