"""Lanes for the phases of a pipeline."""

from __future__ import annotations

from schedules.steps.builder import Builder


class Stages:
    """The phases that one chunk passes through.

    With chunks, each phase has the next lane from `first` on, and waits for the chunk to leave the one
    before. Without, all share lane `first`.
    """

    def __init__(self, b: Builder, first: int = 0) -> None:
        self.b, self.first = b, first
        self.n_started = 0

    def start(self, name: str) -> None:
        lane = self.first + self.n_started if self.b.chunks > 1 else self.first
        self.b.phase(name, lane, after=max(lane - 1, self.first))
        self.n_started += 1
