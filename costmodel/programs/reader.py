"""Reading a study's program: its steps, their order and their repeats."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from costmodel.inputs.fields import Fields, one_or_more, read_list, read_name
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import read_flag
from costmodel.jobs.design import Design
from costmodel.programs.grid import Grid
from costmodel.programs.operations import Launch, Operation
from costmodel.programs.sequence import Run
from costmodel.programs.steps import KEYS, StepReader
from costmodel.programs.tensors import Tensor, read_tensors
from costmodel.programs.values import Values
from schedules.errors import InputError, located, suggest

if TYPE_CHECKING:
    from costmodel.studies import Study

MAX_RUNS = 100_000
_KINDS = {**KEYS, "steps": ()}
_OF_ANY_STEP = ("name", "after", "repeat", "background")
_Ends = frozenset[int]  # The runs that must have ended for a step, or a block, to have ended.


class ProgramReader:
    """Making one reads the study. `runs` is the program with its repeats written out."""

    def __init__(self, design: Design, study: Study) -> None:
        top = study.fields
        self.values, self.grid = Values(design, study), Grid(design)
        self.tensors: dict[str, Tensor] = top.optional(
            "tensors", lambda value: read_tensors(value, self.values, self.grid), {}
        )
        self.steps = StepReader(self.values, self.grid, self.tensors)
        self.operations: list[Operation] = []
        self.runs: list[Run] = []
        self._places: dict[Hashable, int] = {}
        self._known: dict[Hashable, tuple[int, dict[str, Tensor]]] = {}
        self._named: dict[str, tuple[Hashable, _Ends]] = {}
        self._latest: dict[Hashable, _Ends] = {}  # Of launches, and of each step in the background.
        self._visits = 0
        top.optional("program", lambda value: self._block(value, "program", frozenset(), ()))

    def _block(self, value: object, what: str, start: _Ends, path: tuple[int, ...]) -> _Ends:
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
                last = self._repeated(kind, fields, first | self._latest.get(here, frozenset()), here)
                fields.optional("name", lambda name: self._name(name, here, last))  # noqa: B023
            if background:
                self._latest[here] = last
            else:
                previous, ends = last, (ends - first) | last
        return frozenset(ends)

    def _repeated(self, kind: str, fields: Fields, ends: _Ends, path: tuple[int, ...]) -> _Ends:
        repeats = fields.optional("repeat", lambda v: self.values.whole(v, "repeat", 0), 1)
        each = 1  # The steps of one repeat. All have as many, so the first tells whether the rest will fit.
        for left in range(repeats, 0, -1):
            if (before := self._visits) + left * each > MAX_RUNS:
                raise InputError(
                    f"with its repeats the program has more than {MAX_RUNS:,} steps, which is the limit. "
                    "Price fewer repeats, and multiply in a metric."
                )
            self._visits += 1
            if kind == "steps":
                with located(fields.place(kind)):
                    ends = self._block(fields.get(kind), kind, ends, path)
            else:
                ends = self._run(self._operation(kind, fields, path), ends)
            each = self._visits - before
        return ends

    def _operation(self, kind: str, fields: Fields, path: tuple[int, ...]) -> int:
        """A step is read once for each way in which the tensors are placed when it comes."""
        state = path, *self.steps.tensors.values()
        if state not in self._known:
            operation = self.steps.read(kind, fields)
            if "name" in fields:
                operation = replace(operation, title=str(fields.get("name")))
            place = self._places.setdefault(operation.key, len(self.operations))
            self.operations[place:] = self.operations[place:] or [operation]
            self._known[state] = place, dict(self.steps.tensors)
        place, tensors = self._known[state]
        self.steps.tensors = dict(tensors)
        return place

    def _run(self, operation: int, after: _Ends) -> _Ends:
        ends = frozenset([len(self.runs)])
        if isinstance(self.operations[operation], Launch):  # Two at once would each get the whole rate.
            after |= self._latest.get(Launch, frozenset())
            self._latest[Launch] = ends
        self.runs.append(Run(operation, tuple(sorted(after))))
        return ends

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
    fields = Fields(entry, "a step", dict.fromkeys((*_KINDS, *_OF_ANY_STEP, *sum(_KINDS.values(), ()))))
    kinds = [key for key in fields.written if key in _KINDS]
    if len(kinds) != 1:
        with located(fields.place()):
            found = f"is both {kinds[0]} and {kinds[1]}" if kinds else "does not say what it does"
            raise InputError(f"a step {found}. Give it one of: {', '.join(_KINDS)}.")
    what = "a block of steps" if kinds[0] == "steps" else f"the step {kinds[0]}"
    return kinds[0], Fields(entry, what, (kinds[0], *_KINDS[kinds[0]], *_OF_ANY_STEP))
