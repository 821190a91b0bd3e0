"""Reading a study's program: its steps, their order and their repeats."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from costmodel.inputs.fields import Fields, one_or_more, read_list, read_name
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import read_flag
from costmodel.programs import operations
from costmodel.programs.design import Design
from costmodel.programs.operations import Launch, Repeat, Run, Send
from costmodel.programs.program import Operation, key_of
from costmodel.workloads.tensors.grid import Grid
from costmodel.workloads.tensors.steps import KEYS, StepReader
from costmodel.workloads.tensors.tensors import Tensor, read_tensors
from costmodel.workloads.tensors.values import Values
from schedules.arrays import Ints
from schedules.errors import InputError, located, suggest

if TYPE_CHECKING:
    from costmodel.studies import Study

MAX_RUNS = 100_000  # After unrolling. Most repeats stay loops, and so count once.
MAX_REPEATS = 10**9
STEP_KINDS = {**KEYS, "steps": ()}
OF_ANY_STEP = ("name", "after", "repeat", "background", "at")
_Ends = frozenset[int]  # The runs that must have ended for a step, or a block, to have ended.


class ProgramReader:
    """Reads the study when constructed. `sets`, `operations` and `runs` are as in a `Program`."""

    def __init__(self, design: Design, study: Study) -> None:
        top = study.fields
        self.values, self.grid = Values(design, study), Grid(design)
        self.tensors: dict[str, Tensor] = top.optional(
            "tensors", lambda value: read_tensors(value, self.values, self.grid), {}
        )
        self.steps = StepReader(self.values, self.grid, self.tensors)
        self.sets = [self.grid.ranks]
        self.operations: list[Operation] = []
        self.runs: list[Run] = []
        self._indices: dict[Hashable, int] = {}
        self._known: dict[Hashable, tuple[int, dict[str, Tensor]]] = {}
        self._named: dict[str, tuple[Hashable, _Ends]] = {}
        self._latest: dict[Hashable, _Ends] = {}  # Of launches, and of each step in the background.
        self._within = {(0, 0)}  # Pairs of sets, of which the second has all the ranks of the first.
        self._visits = self._n_in_background = 0
        top.optional("program", lambda value: self._block(value, "program", frozenset(), (), 0))

    def _block(self, value: object, what: str, start: _Ends, path: tuple[int, ...], on: int) -> _Ends:
        entries = read_list(value, what)
        if not entries:
            raise InputError(f"{what} is empty. Give it a step, such as {{all_reduce: x}}.")
        previous, ends = start, set(start)
        for index, entry in enumerate(entries):
            kind, fields = _fields(entry)
            with located(fields.place() or f"step {index + 1} of {what}"):
                after = fields.optional("after", self._after)
                here = (*path, index)
                background = fields.optional("background", lambda v: read_flag(v, "background"), False)
                first = previous if after is None else start | after
                subset = fields.optional(
                    "at", lambda v: self._set(self.steps.where(v, "at", self.sets[on])), on
                )
                last = self._repeated(kind, fields, first | self._latest.get(here, frozenset()), here, subset)
                fields.optional("name", lambda name: self._name(name, here, last))  # noqa: B023
            if background:
                self._latest[here] = last
                self._n_in_background += 1
            else:
                previous, ends = last, (ends - first) | last
        return frozenset(ends)

    def _repeated(self, kind: str, fields: Fields, ends: _Ends, path: tuple[int, ...], on: int) -> _Ends:
        """The first and last iterations are unrolled, since other steps may wait for them or overlap them.

        The rest become a loop, unless an iteration starts background work or changes a tensor's placement.
        """
        left = fields.optional("repeat", lambda v: self.values.whole(v, "repeat", 0, MAX_REPEATS), 1)
        is_first = True
        while left:
            visits, first_run, start = self._visits, len(self.runs), ends
            n_in_background, tensors = self._n_in_background, self.steps.tensors
            ends = self._pass(kind, fields, start, path, on)
            left -= 1
            started_background = self._n_in_background > n_in_background
            is_steady = not started_background and self.steps.tensors == tensors
            still_to_unroll = left * (self._visits - visits) if started_background else 0
            if is_steady and not is_first and left > 1:
                ends, left = self._as_block(first_run, left, start), 1
            elif self._visits + still_to_unroll > MAX_RUNS:
                raise InputError(
                    f"with its repeats the program has more than {MAX_RUNS:,} steps, which is the limit. "
                    "Price fewer repeats, and multiply in a metric."
                )
            is_first = False
        return ends

    def _pass(self, kind: str, fields: Fields, ends: _Ends, path: tuple[int, ...], on: int) -> _Ends:
        self._visits += 1
        if kind == "steps":
            with located(fields.place(kind)):
                return self._block(fields.get(kind), kind, ends, path, on)
        index = self._operation(kind, fields, path, on)
        if not isinstance(operation := self.operations[index], Send):
            return self._run(Run(index, (), on), ends)
        ends = self._run(Run(index, (), self._set(np.unique(operation.senders))), ends)
        return self._run(Run(index, (), self._set(np.unique(operation.receivers)), len(self.runs) - 1), ends)

    def _as_block(self, first: int, times: int, start: _Ends) -> _Ends:
        """Replace the runs from `first` on with a loop of `times` iterations."""
        body = operations.excerpt(self.runs, first)
        del self.runs[first:]
        if not body:
            return start
        self._latest = {key: frozenset(k for k in ends if k < first) for key, ends in self._latest.items()}
        ranks = np.unique(np.concatenate([self.sets[on] for on in {run.on for run in body}]))
        return self._run(Run(self._add_operation(Repeat("repeat", body, times)), (), self._set(ranks)), start)

    def _operation(self, kind: str, fields: Fields, path: tuple[int, ...], on: int) -> int:
        """The operation's index. A step is read once for each placement that its tensors can have."""
        state = path, *self.steps.tensors.values()
        if state not in self._known:
            self.steps.tensors = dict(self.steps.tensors)
            operation = self.steps.read(kind, fields, self.sets[on])
            if "name" in fields:
                operation = replace(operation, title=str(fields.get("name")))
            self._known[state] = self._add_operation(operation), self.steps.tensors
        index, self.steps.tensors = self._known[state]
        return index

    def _add_operation(self, operation: Operation) -> int:
        index = self._indices.setdefault(key_of(operation), len(self.operations))
        if index == len(self.operations):
            self.operations.append(operation)
        return index

    def _set(self, ranks: Ints) -> int:
        """The index in `sets` of some ranks, which are added if they are new."""
        if len(ranks) >= len(self.sets[0]):
            return 0
        index = self._indices.setdefault(np.sort(ranks).tobytes(), len(self.sets))
        if index == len(self.sets):
            self.sets.append(ranks)
            for k, other in enumerate(self.sets):
                common = len(np.intersect1d(ranks, other))
                self._within |= {(a, b) for a, b in ((k, index), (index, k)) if common == len(self.sets[a])}
        return index

    def _run(self, run: Run, after: _Ends) -> _Ends:
        def then(earlier: _Ends) -> _Ends:
            """This run, and the earlier ones that it does not cover because they have other ranks."""
            return frozenset(k for k in earlier if (self.runs[k].on, run.on) not in self._within) | {index}

        index, launches = len(self.runs), frozenset[int]()
        if isinstance(self.operations[run.operation], Launch):  # Two at once would each get the whole rate.
            launches = self._latest.get(Launch, launches)
            self._latest[Launch] = then(launches)
        self.runs.append(run._replace(after=tuple(sorted(after | launches))))
        return then(after)

    def _after(self, value: object) -> _Ends:
        ends: set[int] = set()
        for written in one_or_more(value, "after"):
            if (name := read_name(written, "after")) not in self._named:
                raise InputError(
                    f'after has "{excerpt(written)}", which is not the name of an earlier step. '
                    f"{suggest(name, self._named)}"
                )
            ends |= self._named[name][1]
        return frozenset(ends)

    def _name(self, value: object, path: Hashable, ends: _Ends) -> None:
        name = read_name(value, "name")
        if self._named.get(name, (path,))[0] != path:
            raise InputError(f'two steps are named "{excerpt(value)}". Give each a name of its own.')
        self._named[name] = path, ends


def _fields(entry: Any) -> tuple[str, Fields]:
    """What kind of step an entry is, and its keys."""
    if isinstance(entry, str) and entry.strip().lower() == "barrier":
        entry = {"barrier": None}
    if not isinstance(entry, Mapping):
        raise InputError(
            f'a step is "{excerpt(entry)}". Write it as names with values, such as {{write: x}}.'
        )
    fields = Fields(
        entry, "a step", dict.fromkeys((*STEP_KINDS, *OF_ANY_STEP, *sum(STEP_KINDS.values(), ())))
    )
    kinds = [key for key in fields.written if key in STEP_KINDS]
    if len(kinds) != 1:
        with located(fields.place()):
            problem = f"is both {kinds[0]} and {kinds[1]}" if kinds else "does not say what it does"
            raise InputError(f"a step {problem}. Give it one of: {', '.join(STEP_KINDS)}.")
    what = "a block of steps" if kinds[0] == "steps" else f"the step {kinds[0]}"
    return kinds[0], Fields(entry, what, (kinds[0], *STEP_KINDS[kinds[0]], *OF_ANY_STEP))
