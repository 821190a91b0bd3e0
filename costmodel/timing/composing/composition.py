"""What a job compiles to: some parts, and how their times make up the whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from costmodel.programs.job import Job
from costmodel.timing.compiler.compiled import Compiled
from costmodel.timing.compiler.features import Feature, Term, Unit
from costmodel.timing.compiler.paths import Paths
from costmodel.timing.compiler.room import SlotRoom
from schedules.steps.schedule import SIZE

if TYPE_CHECKING:
    from costmodel.programs.program import Program


@dataclass(frozen=True, eq=False)
class Component:
    """Something compiled on its own, with the names that its protocols and its size have in the whole job.

    `source` is the piece of a program that it stands for. A part with none is the whole job, or is no
    schedule.
    """

    title: str
    compiled: Compiled
    source: Program | None = None
    vias: tuple[int, ...] | None = None
    size: str = SIZE

    @cached_property
    def features(self) -> list[Feature]:
        return [Feature(self.term(term), unit and self.unit(unit)) for term, unit in self.compiled.features]

    @property
    def room(self) -> SlotRoom | None:
        room = self.compiled.room
        return room and room._replace(
            slots=[{self.unit(u): n for u, n in slot.items()} for slot in room.slots]
        )

    def job_in(self, job: Job) -> Job:
        """The job that it was compiled from, with the numbers of the one that it is part of."""
        if self.source is None or self.vias is None:
            return job
        from costmodel.programs.program_jobs import job_within

        return job_within(job, self.source, tuple(job.transports[via] for via in self.vias))

    def term(self, term: Term) -> Term:
        return term._replace(via=self.vias[term.via]) if self.vias else term

    def unit(self, unit: Unit) -> Unit:
        return Unit(self.quantity(unit.quantity), unit.cut, self.vias[unit.via] if self.vias else unit.via)

    def quantity(self, name: str) -> str:
        return self.size if name == SIZE else name


Multiple = tuple[int, float]  # A part, by its place, and a factor.


class Composition(NamedTuple):
    """`paths` are multiples of the parts' times and, in any further columns, of earlier stages.

    A lone part has none.

    `counts` says how often each part runs. Where the paths only approximate the whole, the seconds of error
    to expect are the sum, over `doubts`, of the least of some multiples.
    """

    parts: Sequence[Component]
    counts: Sequence[float]
    room: SlotRoom | None
    paths: Paths | None = None
    doubts: Sequence[Sequence[Multiple]] = ()
    copies: Sequence[float] = ()  # Where each part is a sample of the ranks: how many such make the job.

    @classmethod
    def of(cls, compiled: Compiled) -> Composition:
        return cls([Component("", compiled)], [1], compiled.room)

    @property
    def features(self) -> list[Feature]:
        return list(dict.fromkeys(feature for part in self.parts for feature in part.features))

    @property
    def contended(self) -> bool:
        return bool(self.doubts) or any(part.compiled.contended for part in self.parts)
