"""One memory's free space: first fit, with freed neighbours merged."""

from __future__ import annotations

from bisect import bisect_left

from costmodel.inputs.units import format_size
from costmodel.placement import checks
from schedules.errors import InputError


class AllocationError(InputError):
    """A memory has no room for a request, or was asked to free a block that it does not hold.

    For want of room, `needed`, `free` and `largest` (the largest free block) are bytes; otherwise None.
    """

    def __init__(
        self, message: str, needed: int | None = None, free: int | None = None, largest: int | None = None
    ) -> None:
        super().__init__(message)
        self.needed, self.free, self.largest = needed, free, largest


class Pool:
    """The `total` bytes from physical address `base`. `name` stands for it in messages."""

    def __init__(self, name: str, base: int, total: int) -> None:
        self.name, self.base, self.total = name, base, total
        self.used = 0
        self._holes = [(base, total)] if total else []
        self._live: dict[int, tuple[int, int | None]] = {}

    @property
    def free_blocks(self) -> tuple[tuple[int, int], ...]:
        """(address, bytes) of each free block, in order."""
        return tuple(self._holes)

    def alloc(self, nbytes: int, tag: int | None = None) -> int:
        """The address of the lowest free block that is large enough. `tag` marks whose it is."""
        nbytes = checks.whole(nbytes, "nbytes", 1)
        for index, (pa, room) in enumerate(self._holes):
            if room >= nbytes:
                self._holes[index : index + 1] = [(pa + nbytes, room - nbytes)] if room > nbytes else []
                self._live[pa] = (nbytes, tag)
                self.used += nbytes
                return pa
        free, largest = self.total - self.used, max((room for _, room in self._holes), default=0)
        scattered = f", and the largest free block is {_size(largest)}" if largest < free else ""
        message = f"No room in {self.name}: need {_size(nbytes)}, but {_size(free)} is free{scattered}."
        raise AllocationError(message, nbytes, free, largest)

    def check_live(self, pa: int, nbytes: int, tag: int | None = None) -> None:
        """Raise `AllocationError` unless exactly this block is allocated, and under `tag` if one is given."""
        if not self.base <= pa < self.base + self.total:
            cause = "the address belongs to another memory"
        elif pa not in self._live:
            cause = "no block starts there; it was freed already, or never allocated"
        elif self._live[pa][0] != nbytes:
            cause = f"the block there has {_size(self._live[pa][0])}"
        elif tag is not None and self._live[pa][1] != tag:
            cause = "the block there belongs to another allocation"
        else:
            return
        raise AllocationError(f"Cannot free {_size(nbytes)} at {pa:#x} in {self.name}: {cause}.")

    def free(self, pa: int, nbytes: int) -> None:
        """Give back a whole block that `alloc` returned."""
        pa, nbytes = checks.whole(pa, "pa"), checks.whole(nbytes, "nbytes", 1)
        self.check_live(pa, nbytes)
        del self._live[pa]
        self.used -= nbytes
        start, stop = pa, pa + nbytes
        first = last = bisect_left(self._holes, (pa, 0))
        if first and sum(self._holes[first - 1]) == start:
            first -= 1
            start = self._holes[first][0]
        if last < len(self._holes) and self._holes[last][0] == stop:
            stop += self._holes[last][1]
            last += 1
        self._holes[first:last] = [(start, stop - start)]


def _size(nbytes: int) -> str:
    """The exact count, since a request can miss by one byte, and a rounded one to read."""
    return f"{nbytes} B ({format_size(nbytes)})" if 1 << 10 <= nbytes < 1 << 64 else f"{nbytes} B"
