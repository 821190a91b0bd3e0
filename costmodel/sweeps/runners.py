"""Where the blocks of a sweep are worked out: in this process, or on a cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from costmodel.programs.caveats import Caveat
from costmodel.sweeps.sweeper import Sweeper
from costmodel.timing.threads import using_threads
from costmodel.workloads.structures import Key

if TYPE_CHECKING:
    from costmodel.sweeps.checking import Check

T = TypeVar("T")
R = TypeVar("R")
_TASKS_PER_SLOT = 4  # So that no worker stands idle for long at the end.


class Runner(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks run at once."""

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        """The caveats of the designs compiled so far."""

    @property
    def checks(self) -> Mapping[Key, Check]:
        """Those of the structures that have been interpolated so far."""

    def map(self, task: Callable[[Sweeper, T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `task(sweeper, item)` for each item, in order. Only a few results are held at a time."""


class LocalRunner:
    """Runs one task at a time in this process. Its kernels use all the threads."""

    slots = 1

    def __init__(self, sweeper: Sweeper) -> None:
        self._sweeper = sweeper

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        return self._sweeper.caveats

    @property
    def checks(self) -> Mapping[Key, Check]:
        return self._sweeper.checks

    def map(self, task: Callable[[Sweeper, T], R], items: Iterable[T]) -> Iterator[R]:
        return (task(self._sweeper, item) for item in items)


@contextmanager
def open_runner(sweeper: Sweeper, scheduler: Any, threads: int | None) -> Iterator[Runner]:
    with using_threads(threads):
        if scheduler is None:
            yield LocalRunner(sweeper)
            return
        from costmodel.sweeps.cluster import on_cluster

        with on_cluster(sweeper, scheduler) as runner:
            yield runner


def run_one(runner: Runner, task: Callable[[Sweeper, T], R], item: T) -> R:
    (result,) = runner.map(task, [item])
    return result


def task_size(runner: Runner, count: int, most: int) -> int:
    """How many of `count` things to give each task, so that every slot has work."""
    if runner.slots == 1:
        return most
    n_tasks = _TASKS_PER_SLOT * runner.slots
    return max(1, min(most, -(-count // n_tasks)))
