"""A progress bar that appears only on a terminal, and only once a run has proved long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from costmodel.outputs.escape import terminal_text

_DELAY_S = 1.5
_REFRESH_S = 0.2


@contextmanager
def progress_bar(total: int | None, label: str) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each count done. The bar is on standard error, and erased at the end."""
    done, finished = 0, threading.Event()

    def advance(count: int) -> None:
        nonlocal done
        done += count

    def show() -> None:
        if finished.wait(_DELAY_S):
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        console = Console(stderr=True)
        with Progress(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as bar:
            task = bar.add_task(escape(terminal_text(label)), total=total, completed=done)
            while not finished.wait(_REFRESH_S):
                bar.update(task, completed=done, refresh=True)

    thread = threading.Thread(target=show, daemon=True)
    if sys.stderr.isatty():
        thread.start()
    try:
        yield advance
    finally:
        finished.set()
        if thread.is_alive():
            thread.join()
