"""Printing lines that may quote a user's file, whose control characters must not reach the terminal."""

from __future__ import annotations

import sys

from costmodel.outputs.escape import terminal_text


def show(*lines: str) -> None:
    """Print a result, on standard output."""
    print("\n".join(map(terminal_text, lines)), flush=True)


def say(*lines: str) -> None:
    """Print notes, warnings or a summary, on standard error."""
    for line in lines:
        print(terminal_text(line), file=sys.stderr, flush=True)
