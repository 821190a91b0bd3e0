"""Streams, each of which does one thing at a time on its rank. Ready work gets them by priority."""

from __future__ import annotations

import heapq

import simpy

from validation.engine.layout import Layout
from validation.engine.timeline import START


class Streams:
    """The event loop calls `grant_one` when nothing more happens at the present instant."""

    def __init__(self, env: simpy.Environment, layout: Layout) -> None:
        self._env, self._layout = env, layout
        self.asked_at = {step: k for k, claim in enumerate(layout.claims) for step in claim.starts}
        self.released_at = {step: claim.stream for claim in layout.claims for step in claim.ends}
        self._arrived: dict[int, list[int]] = {}  # By claim, the span with which each of its ranks came.
        self._granted: dict[int, simpy.Event] = {}
        # The claims that all their ranks have reached, in order, by the ranks and streams that they need.
        self._ready: dict[tuple[tuple[int, int], ...], list[int]] = {}
        self._held: set[tuple[int, int]] = set()  # Ranks and streams.
        self._freed_by: dict[tuple[int, int], int] = {}

    def ask(self, step: int, span: int) -> simpy.Event:
        """The event's value lists the spans that had to end first."""
        claim = self.asked_at[step]
        self._arrived.setdefault(claim, []).append(span)
        wanted = self._layout.claims[claim]
        if len(self._arrived[claim]) == len(wanted.starts):
            streams = tuple((self._layout.rank[start], wanted.stream) for start in wanted.starts)
            heapq.heappush(self._ready.setdefault(streams, []), claim)
        return self._granted.setdefault(claim, self._env.event())

    def release(self, step: int, span: int) -> None:
        stream = self._layout.rank[step], self.released_at[step]
        self._held.remove(stream)
        self._freed_by[stream] = span

    def grant_one(self) -> bool:
        """Grant the first ready claim whose streams are all free. Returns whether there was one."""
        free = [
            (queue[0], streams)
            for streams, queue in self._ready.items()
            if queue and self._held.isdisjoint(streams)
        ]
        if not free:
            return False
        claim, streams = min(free)
        heapq.heappop(self._ready[streams])
        self._held.update(streams)
        self._granted[claim].succeed(
            [*self._arrived[claim], *(self._freed_by.get(s, START) for s in streams)]
        )
        return True
