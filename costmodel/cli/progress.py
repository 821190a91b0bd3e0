"""Saying what a long run is doing and how long is left: as a bar on a terminal, and elsewhere as lines."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from costmodel.outputs.escape import terminal_text
from costmodel.programs.activity import watching

_DELAY_S, _REFRESH_S = 1.5, 0.2  # Of the bar.
_LINE_S, _LONGEST_GAP_S = 4.0, 60.0  # The gap between lines starts as the first, and grows to the second.


class _Status:
    def __init__(self, total: int | None, activities: list[tuple[str, str]]) -> None:
        self.total, self.done, self._activities = total, 0, activities
        self._start = time.monotonic()
        self._marks: list[tuple[float, int]] = []  # The first and the latest: when, and how much was done.

    def advance(self, count: int) -> None:
        self.done += count
        self._marks = [*self._marks[:1], (time.monotonic(), self.done)]

    def line(self, label: str) -> str:
        share = f"{100 * self.done // self.total}% done, " if self.total else ""
        doing = "".join(f"; {action} {subject}".rstrip() for action, subject in self._activities[-1:])
        return terminal_text(f"{label}: {share}{self._time_left()}{doing}")

    def _time_left(self) -> str:
        """The first count holds the start-up or an earlier run's work, so later ones set the pace."""
        now, marks = time.monotonic(), self._marks
        if len(marks) == 1 and marks[0][0] - self._start > 1:
            marks = [(self._start, 0), *marks]
        if not self.total or self.done >= self.total or len(marks) < 2 or marks[1][1] == marks[0][1]:
            return f"{_roughly(now - self._start)} so far"
        (began, before), (latest, done) = marks
        # Work that is overdue slows the pace, and until then the time left counts down.
        pace, waited = (latest - began) / (done - before), now - latest
        left = max(pace * (self.total - done) - waited, waited * (self.total - done) / (done - before))
        return f"about {_roughly(left)} left"


@contextmanager
def progress_bar(total: int | None, label: str) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each count done. It writes to standard error, once a run proves long."""
    finished = threading.Event()
    with watching() as activities:
        status, show = _Status(total, activities), _bar if sys.stderr.isatty() else _lines
        thread = threading.Thread(target=show, args=(status, label, finished), daemon=True)
        if os.environ.get("COSTMODEL_PROGRESS") != "0":
            thread.start()
        try:
            yield status.advance
        finally:
            finished.set()
            if thread.is_alive():
                thread.join()


def _lines(status: _Status, label: str, finished: threading.Event) -> None:
    gap = _LINE_S
    while not finished.wait(gap):
        with suppress(OSError, ValueError):  # Nobody is reading any more.
            print(status.line(label), file=sys.stderr, flush=True)
        gap = min(1.25 * gap, _LONGEST_GAP_S)


def _bar(status: _Status, label: str, finished: threading.Event) -> None:
    """It is erased at the end."""
    if finished.wait(_DELAY_S):
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    with Live(
        console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    ) as live:
        while not finished.wait(_REFRESH_S):
            line = Text(status.line(label), no_wrap=True, overflow="ellipsis")
            live.update(Group(line, ProgressBar(status.total, status.done, width=40)), refresh=True)


def _roughly(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
