"""Counting calls in memory that does not grow with the length of the log."""

from __future__ import annotations

from costmodel.comms.logs.records import LoggedCall, Member

_FIRST_LIMIT = 50_000
_FEW_SIZES = 1_000
_PRECISIONS = (8, 5)


class CallTally:
    """Counts equal calls of each member.

    A job whose sizes never repeat, such as a mixture of experts, would need an entry a line. Once it has
    too many, sizes are rounded to `bits` significant bits, which moves each by at most 2 ** -bits of itself.
    """

    def __init__(self) -> None:
        self.bits: int | None = None
        self._members: list[Member] = []
        self._shared: dict[LoggedCall, LoggedCall] = {}
        self._entries = 0
        self._limit = _FIRST_LIMIT

    def add(self, member: Member, call: LoggedCall) -> None:
        """Count one call."""
        if not member.calls:
            self._members.append(member)
        self._count(member, call, 1)
        if self._entries > self._limit:
            self._make_room()

    def _count(self, member: Member, call: LoggedCall, times: int) -> None:
        if self.bits and (spare := call.elements.bit_length() - self.bits) > 0:
            elements = (call.elements + (1 << spare - 1)) >> spare << spare
            call = LoggedCall(call.collective, elements, call.dtype, call.root)
        if call in member.calls:
            member.calls[call] += times
        else:
            member.calls[self._shared.setdefault(call, call)] = times
            self._entries += 1

    def _make_room(self) -> None:
        coarser = [bits for bits in _PRECISIONS if self.bits is None or bits < self.bits]
        if coarser and len({call.elements for call in self._shared}) > _FEW_SIZES:
            self.bits, self._shared, self._entries = coarser[0], {}, 0
            for member in self._members:
                calls, member.calls = member.calls, {}
                for call, times in calls.items():
                    self._count(member, call, times)
        # What remains comes from the number of ranks, not from the length of the log.
        self._limit = max(self._limit, 2 * self._entries)
