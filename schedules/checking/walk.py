"""A schedule as plain lists, for the checks that walk it a step at a time."""

from __future__ import annotations

from collections.abc import Iterator

from schedules.errors import InputError
from schedules.steps.ordering import StepError, number_lanes, pair_messages, running_order
from schedules.steps.printing import name_step
from schedules.steps.schedule import Kind, Schedule

# Plain integers compare several times as fast as members of an enum.
SEND, RECEIVE, REDUCE = int(Kind.SEND), int(Kind.RECEIVE), int(Kind.REDUCE)


class Walk:
    """`order` holds the rows as they can run; the other lists are by row. `lane` is unique across ranks."""

    def __init__(self, schedule: Schedule) -> None:
        if schedule.data is None or schedule.request is None:
            raise InputError("the schedule does not record its pieces. Build it with follow_data=True.")
        self.schedule, self.data, self.request = schedule, schedule.data, schedule.request
        messages = pair_messages(schedule)
        self.order: list[int] = running_order(schedule, messages).tolist()
        self.message: list[int] = messages.tolist()
        self.kind: list[int] = schedule.kind.tolist()
        self.rank: list[int] = schedule.rank.tolist()
        self.peer: list[int] = schedule.peer.tolist()
        self.lane: list[int] = number_lanes(schedule).tolist()
        self.awaits: dict[int, list[int]] = {}
        for row, other in schedule.waits.tolist():
            self.awaits.setdefault(row, []).append(other)
        self.awaited: set[int] = set(schedule.waits[:, 1].tolist())
        self._reads, self._writes = (
            [part.tolist() for part in side] for side in (self.data.reads, self.data.writes)
        )

    def reads(self, row: int) -> list[int]:
        starts, values = self._reads
        return values[starts[row] : starts[row + 1]]

    def writes(self, row: int) -> list[int]:
        starts, values = self._writes
        return values[starts[row] : starts[row + 1]]

    def step(self, row: int) -> str:
        return name_step(self.schedule, row)

    def fault(self, row: int, problem: str) -> StepError:
        return StepError(f"Rank {self.rank[row]}, {self.step(row)}: {problem}", row)


def ranks_in(mask: int) -> Iterator[int]:
    """The ranks whose bits are set, ascending."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def name_ranks(mask: int) -> str:
    """The ranks whose bits are set, such as `ranks 1, 2 and 5`."""
    ranks = [str(rank) for rank in ranks_in(mask)]
    if len(ranks) > 6:
        ranks[5:] = [f"{len(ranks) - 5:,} more"]
    return f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {', '.join(ranks[:-1])} and {ranks[-1]}"
