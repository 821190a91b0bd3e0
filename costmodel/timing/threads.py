"""Spreading calls of serial kernels over the cores, in a way that survives a fork."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from costmodel.inputs.fields import read_whole

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 256
_chosen: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    """As chosen by `using_threads` or by COSTMODEL_THREADS, or else the cores that this process may use."""
    if chosen := _chosen.get():
        return chosen
    if text := os.environ.get("COSTMODEL_THREADS"):
        return read_whole(text, "COSTMODEL_THREADS", 1, _MOST_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    token = _chosen.set(_chosen.get() if count is None else read_whole(count, "threads", 1, _MOST_THREADS))
    try:
        yield
    finally:
        _chosen.reset(token)


def spread(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, in order. The calling thread works too, and an error stops the others."""
    n_threads = min(thread_count(), len(items)) if len(items) > 1 else 1
    if n_threads == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    remaining = iter(range(len(items)))

    def work() -> None:
        try:
            with using_threads(1):
                for index in remaining:
                    results[index] = function(items[index])
        finally:
            for _ in remaining:
                pass

    helpers = [_pool(os.getpid()).submit(work) for _ in range(n_threads - 1)]
    try:
        work()
    finally:  # Helpers write into the caller's arrays, so none may outlive this call.
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error
    return results


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A pool for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="costmodel")
