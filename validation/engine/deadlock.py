"""Saying why a simulation stopped with steps left to do."""

from __future__ import annotations

from collections.abc import Collection

from schedules.errors import InputError
from validation.engine.layout import Layout

_WAITS_NAMED = 12


class Deadlock(InputError):
    """Lanes wait for each other. `cycle` holds the steps at which they do, each waiting for the next."""

    cycle: tuple[int, ...] = ()


def find_deadlock(layout: Layout, unfinished: Collection[int]) -> Deadlock:
    """Follow the waits from a stuck lane until they come round."""
    stuck_at = {key: next((s for s in steps if s in unfinished), -1) for key, steps in layout.lanes.items()}
    needs: dict[int, list[int]] = {}
    for channel in layout.channels:
        earlier: list[int] = []  # What is still undone of the messages before, which hold the channel.
        for message in channel.messages:
            for receive in message.receives:
                needs[receive] = [*message.sends, *earlier]
            earlier = earlier or [s for s in (*message.sends, *message.receives) if s in unfinished]

    visited: dict[int, int] = {}
    step = min(step for step in stuck_at.values() if step >= 0)
    while step not in visited:
        visited[step] = len(visited)
        awaited = next(s for s in (*layout.waits.get(step, ()), *needs.get(step, ())) if s in unfinished)
        step = stuck_at[layout.rank[awaited], layout.lane[awaited]]
    cycle = list(visited)[visited[step] :]

    def who(step: int) -> str:
        lane = f" lane {layout.lane[step]}" if layout.schedule.n_lanes > 1 else ""
        return f"rank {layout.rank[step]}{lane}"

    waits = [
        f"waits at step {step} for {who(other)}"
        for step, other in zip(cycle, [*cycle[1:], cycle[0]], strict=True)
    ]
    more = f", and so on round {len(waits):,} lanes" if len(waits) > _WAITS_NAMED else ""
    error = Deadlock(
        f"The schedule cannot finish: {who(cycle[0])} {', which '.join(waits[:_WAITS_NAMED])}{more}."
    )
    error.cycle = tuple(cycle)
    return error
