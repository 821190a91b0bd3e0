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
        self._free_list = [(base, total)] if total else []
        self._live: dict[int, tuple[int, int | None]] = {}  # By address: a block's bytes and its tag.

    @property
    def free_blocks(self) -> tuple[tuple[int, int], ...]:
        """(address, bytes) of each free block, in order."""
        return tuple(self._free_list)

    def alloc(self, nbytes: int, tag: int | None = None) -> int:
        """The address of the lowest free block that is large enough. `tag` marks whose it is."""
        nbytes = checks.whole(nbytes, "nbytes", 1)
        for index, (pa, size) in enumerate(self._free_list):
            if size >= nbytes:
                self._free_list[index : index + 1] = [(pa + nbytes, size - nbytes)] if size > nbytes else []
                self._live[pa] = (nbytes, tag)
                self.used += nbytes
                return pa
        free, largest = self.total - self.used, max((size for _, size in self._free_list), default=0)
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
        first = last = bisect_left(self._free_list, (pa, 0))
        if first and sum(self._free_list[first - 1]) == start:  # The free block before it ends here.
            first -= 1
            start = self._free_list[first][0]
        if last < len(self._free_list) and self._free_list[last][0] == stop:
            stop += self._free_list[last][1]
            last += 1
        self._free_list[first:last] = [(start, stop - start)]


def _size(nbytes: int) -> str:
    """The exact count, since a request can miss by one byte, and a rounded one to read."""
    return f"{nbytes} B ({format_size(nbytes)})" if 1 << 10 <= nbytes < 1 << 64 else f"{nbytes} B"
