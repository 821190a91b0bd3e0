"""Saying what a long run is doing and how long is left: as a bar on a terminal, and elsewhere as lines."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from costmodel.outputs.escape import terminal_text
from costmodel.programs.activity import watching

_DELAY_S = 1.5  # A shorter run shows nothing, and does not wait for rich to load.
_REFRESH_S = 0.2
_LINE_S, _LONGEST_GAP_S = 4.0, 60.0  # The gap between lines starts as the first, and grows to the second.


@dataclass
class _Status:
    """Written by the thread that does the work, and read by the one that shows it."""

    label: str
    total: int | None
    activities: list[tuple[str, str]]
    start: float
    done: int = 0

    def advance(self, count: int) -> None:
        self.done += count


class _Display:
    """A rich `Progress` that follows a status. It draws only inside `with display.bar`."""

    def __init__(self, status: _Status) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self.status = status
        self.bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=math.inf,  # One block can take minutes, so a short window may hold none.
            get_time=time.monotonic,
        )
        self.task = self.bar.add_task("", total=status.total)

    def update(self) -> str:
        """Returns the new line, such as `study: 60% done, about 80 s left; compiling ring`."""
        status, done = self.status, self.status.done
        self.bar.update(self.task, completed=done)
        line = f"{status.label}: "
        if status.total:
            line += f"{100 * done // status.total}% done, "
        if seconds_left := self.bar.tasks[0].time_remaining:
            line += f"about {_roughly(seconds_left)} left"
        else:
            line += f"{_roughly(time.monotonic() - status.start)} so far"
        for action, subject in status.activities[-1:]:
            line += f"; {action} {subject}".rstrip()
        line = terminal_text(line)
        self.bar.update(self.task, description=line)
        return line


@contextmanager
def progress_bar(total: int | None, label: str) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each count done. It writes to standard error, once a run proves long."""
    finished = threading.Event()
    with watching() as activities:
        status = _Status(label, total, activities, time.monotonic())
        show = _show_bar if sys.stderr.isatty() else _show_lines
        thread = threading.Thread(target=show, args=(status, finished), daemon=True)
        if os.environ.get("COSTMODEL_PROGRESS") != "0":
            thread.start()
        try:
            yield status.advance
        finally:
            finished.set()
            if thread.is_alive():
                thread.join()


def _show_lines(status: _Status, finished: threading.Event) -> None:
    if finished.wait(_DELAY_S):
        return
    display, gap = _Display(status), _LINE_S
    due = status.start + gap
    while not finished.wait(_REFRESH_S):
        line = display.update()  # Also between lines, so that rich can measure the pace.
        if time.monotonic() >= due:
            with suppress(OSError, ValueError):  # Nobody is reading any more.
                print(line, file=sys.stderr, flush=True)
            gap = min(1.25 * gap, _LONGEST_GAP_S)
            due = time.monotonic() + gap


def _show_bar(status: _Status, finished: threading.Event) -> None:
    """The bar is erased at the end."""
    if finished.wait(_DELAY_S):
        return
    display = _Display(status)
    with display.bar:
        while not finished.wait(_REFRESH_S):
            display.update()
            display.bar.refresh()


def _roughly(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
