"""What a job compiles to: some parts, and how their times make up the whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.programs.design import SENT_BYTES, job_of_excerpt
from costmodel.programs.excerpts import Excerpt, Split
from costmodel.programs.job import Job
from costmodel.programs.program import Program
from costmodel.programs.program_jobs import job_within
from costmodel.timing.compiler.compiled import Compiled
from costmodel.timing.compiler.features import Feature, Term, Unit
from costmodel.timing.compiler.paths import Paths
from costmodel.timing.compiler.slots import SlotBytes
from schedules.steps.schedule import SIZE


@dataclass(frozen=True, eq=False)
class Component:
    """Something compiled on its own, with the names that its protocols and its size have in the whole job.

    `source` is the piece of a program that it stands for, and `excerpt` that of a collective. A part with
    neither is the whole job, or is no schedule.
    """

    title: str
    compiled: Compiled
    source: Program | None = None
    vias: tuple[int, ...] | None = None
    size: str = ""  # If it is not what it was in the operation on its own.
    # If `source` has only one of each class of its groups: the same on each set of ranks, with its count
    # there.
    everywhere: Sequence[tuple[Program, float]] = ()
    excerpt: Excerpt | None = None

    @classmethod
    def of_delay(cls, title: str, owner: str, quantity: str, is_traffic: bool = False) -> Component:
        """`is_traffic` says that it is the time of some bytes in the memory `owner`."""
        features = [Feature(Term(owner, "bandwidth delay" if is_traffic else "delay"), Unit(quantity, 0))]
        return cls(title, Compiled(features, Paths.of(np.ones((1, 1)))))

    @cached_property
    def features(self) -> list[Feature]:
        return [Feature(self.term(term), unit and self.unit(unit)) for term, unit in self.compiled.features]

    @property
    def slots(self) -> SlotBytes | None:
        if slots := self.compiled.slots:
            return slots._replace(slots=[{self.unit(u): n for u, n in slot.items()} for slot in slots.slots])
        return None

    @property
    def usage(self) -> dict[str, dict[Unit, float]]:
        """As `Compiled.usage`, with an excerpt's reductions at their true size."""
        usage = self.compiled.usage
        if self.excerpt is None or "reduce.bytes" not in usage:
            return usage
        sums = {unit: n / self.excerpt.sum_weight for unit, n in usage["reduce.bytes"].items()}
        return usage | {"reduce.bytes": sums}

    def job_in(self, job: Job, source: Program | None = None) -> Job:
        """The job that it was compiled from, with the numbers of the one that it is part of."""
        if self.excerpt:
            return job_of_excerpt(job, self.excerpt)
        if self.source is None or self.vias is None:
            return job
        return job_within(job, source or self.source, tuple(job.transports[via] for via in self.vias))

    def term(self, term: Term) -> Term:
        return term._replace(via=self.vias[term.via]) if self.vias else term

    def unit(self, unit: Unit) -> Unit:
        via = self.vias[unit.via] if self.vias else unit.via
        return unit._replace(quantity=self.quantity(unit.quantity), via=via)

    def quantity(self, name: str) -> str:
        return self.size if self.size and name in (SIZE, SENT_BYTES) else name


def most_slots(parts: Sequence[Component]) -> SlotBytes | None:
    """The slots of whichever part needs the most."""
    needs = [slots for part in parts if (slots := part.slots)]
    if not needs:
        return None
    ends = np.cumsum([len(need.slots) for need in needs])
    copies = [
        np.pad(need.copies, ((0, 0), (end - len(need.slots), ends[-1] - end)))
        for need, end in zip(needs, ends, strict=True)
    ]
    return SlotBytes([slot for need in needs for slot in need.slots], np.vstack(copies))


Multiple = tuple[int, float]  # A part, by its index, and a factor.


class Composition(NamedTuple):
    """`paths` are multiples of the parts' times. A lone part has none.

    `counts` says how often each part runs. Where the paths only approximate the whole, the seconds of error
    to expect are the sum, over `errors`, of the least of some multiples.
    """

    parts: Sequence[Component]
    counts: Sequence[float]
    slots: SlotBytes | None
    paths: Paths | None = None
    errors: Sequence[Sequence[Multiple]] = ()

    @classmethod
    def of(cls, compiled: Compiled) -> Composition:
        return cls([Component("", compiled)], [1], compiled.slots)

    @classmethod
    def of_split(cls, split: Split, compiled: Sequence[Compiled]) -> Composition:
        pairs = zip(compiled, split.excerpts, strict=True)
        parts, n = [Component("", each, excerpt=excerpt) for each, excerpt in pairs], len(compiled)
        copies, repeats = [each.copies for each in split.excerpts], [each.repeats for each in split.excerpts]
        errors = [[(k, split.error * repeats[k])] for k in range(n)]
        if split.in_turn:
            return cls(
                parts, copies, None, Paths.of(np.array([repeats], float)), errors if split.error else ()
            )
        return cls(parts, [0] * (n - 1) + copies[-1:], compiled[-1].slots, Paths.of(np.eye(n)), errors[-1:])

    @property
    def features(self) -> list[Feature]:
        return list(dict.fromkeys(feature for part in self.parts for feature in part.features))

    @property
    def contended(self) -> bool:
        return bool(self.errors) or any(part.compiled.contended for part in self.parts)
