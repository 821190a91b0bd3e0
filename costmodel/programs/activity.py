"""What a long run is doing at the moment, for whoever shows its progress. Unwatched, it keeps nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_watched: ContextVar[list[tuple[str, str]] | None] = ContextVar("activities", default=None)


@contextmanager
def doing(action: str, subject: str = "") -> Iterator[None]:
    """Such as "compiling" and a structure's name. With no subject, it keeps the one before."""
    stack = _watched.get()
    if stack is None:
        yield
        return
    stack.append((action, subject or (stack[-1][1] if stack else "")))
    try:
        yield
    finally:
        stack.pop()


@contextmanager
def watching() -> Iterator[list[tuple[str, str]]]:
    """The activities under way in this thread, innermost last. Another thread may read them."""
    stack: list[tuple[str, str]] = []
    token = _watched.set(stack)
    try:
        yield stack
    finally:
        _watched.reset(token)
