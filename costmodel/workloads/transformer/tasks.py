"""Work in turn, side by side and repeated. A task's title is that of a kernel's time or of a collective."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, call


class InTurn(NamedTuple):
    tasks: tuple[Task, ...]


class Beside(NamedTuple):
    tasks: tuple[Task, ...]


class Repeated(NamedTuple):
    """A count that is a flag makes the task optional."""

    times: Any
    task: Task


class Waiting(NamedTuple):
    """The time for which a task from elsewhere takes the links. The flat program has no need of it."""

    task: Task


Task = str | InTurn | Beside | Repeated | Waiting


def in_turn(*tasks: Task) -> InTurn:
    return InTurn(tasks)


def beside(*tasks: Task) -> Beside:
    return Beside(tasks)


def seconds(task: Task, times: Mapping[str, Any]) -> Any:
    """A title that `times` lacks takes none."""
    if isinstance(task, str):
        return times.get(task, 0.0)
    if isinstance(task, Repeated):
        return seconds(task.task, times) * (1.0 * task.times)
    if isinstance(task, Waiting):
        return seconds(task.task, times)
    each = [seconds(own, times) for own in task.tasks]
    return larger(*each) if isinstance(task, Beside) else reduce(add, each)


def runs_in(task: Task, times: float = 1) -> Counter[str]:
    """How often each title runs, for one layout."""
    if isinstance(task, str):
        return Counter({task: times})
    if isinstance(task, Repeated):
        return runs_in(task.task, times * task.times)
    if isinstance(task, Waiting):
        return Counter()
    return sum((runs_in(own, times) for own in task.tasks), Counter())


def larger(*values: Any) -> Any:
    """Of numbers, arrays, expressions, or values that have a `larger` of their own."""
    return reduce(_larger, values)


def _larger(a: Any, b: Any) -> Any:
    if isinstance(a, Expr) or isinstance(b, Expr):
        return call("max", a, b)
    if hasattr(a, "larger"):
        return a.larger(b)
    return b.larger(a) if hasattr(b, "larger") else np.maximum(a, b)
