"""A compiled job written onto a tape."""

from __future__ import annotations

from functools import reduce

import numpy as np

from costmodel.inputs.expressions import name
from costmodel.jobs.job import Job
from costmodel.model.compiler.compiled import Compiled
from costmodel.model.compiler.features import Term
from costmodel.model.compiler.numbering import number_rows
from costmodel.model.compiler.paths import Paths
from costmodel.model.kernels import player
from costmodel.model.kernels.tape import Tape
from costmodel.model.terms import room_needed, term_value, unit_value
from schedules.arrays import Floats


class JobTape:
    """The attributes are places on `tape`.

    `counted` is the longest path, with shared links counted round by round, and `floor` the busiest
    resource's time. `time` is the larger, or infinity where one of `lacks` is above zero. `places` are the
    correction's weights and sizes. Without `paths`, only `floor` is of use.
    """

    def __init__(self, job: Job, compiled: Compiled, given: frozenset[str], paths: Paths | None) -> None:
        self.tape = tape = Tape(job.definitions, job.ranges, given)
        self.terms: dict[Term, int] = {}
        self._columns: list[tuple[int, int]] = []  # For each feature, its term and its unit (or -1).
        for term, unit in compiled.features:
            if term not in self.terms:
                self.terms[term] = tape.term(tape.write(term_value(job, term)))
            self._columns.append((self.terms[term], tape.write(unit_value(job, unit, term)) if unit else -1))

        self.counted = self._stages(paths) if paths else tape.zero
        self.floor = self._largest([self._sum(row) for row in compiled.floors])
        self.lacks: dict[str, int] = {}  # By the reason to give: the bytes that a memory is short of.
        for memory, (needed, reason) in room_needed(job, compiled.room).items():
            self.lacks[reason] = tape.write(
                needed - (name(f"{memory}.capacity") - name(f"{memory}.reserved"))
            )
        self.time = self._largest([self.counted, self.floor]) if compiled.contended else self.counted
        for lack in self.lacks.values():
            self.time = tape.add(player.GUARD, self.time, lack)
        self.places: tuple[int, ...] = ()
        if correction := compiled.correction:
            sizes = [tape.write(job.quantities[quantity].value) for quantity in correction.sizes]
            self.places = (*map(self._sum, correction.weights), *sizes)

    def _stages(self, kept: Paths) -> int:
        starts, base, vectors = kept
        if not vectors.shape[1]:
            return self.tape.zero
        kinds, first = number_rows(np.ascontiguousarray(vectors.T))
        sums: dict[int, int] = {}
        stages: list[int] = []
        paths = list(zip(base.tolist(), kinds.tolist(), strict=True))
        for start, end in zip(starts.tolist(), starts[1:].tolist(), strict=False):
            options = []
            for earlier, kind in paths[start:end]:
                if kind not in sums:
                    sums[kind] = self._sum(vectors[first[kind]])
                if earlier < 0 or sums[kind] == self.tape.zero:
                    options.append(sums[kind] if earlier < 0 else stages[earlier])
                else:
                    options.append(self.tape.plus(stages[earlier], sums[kind]))
            stages.append(self._largest(options))
        return stages[-1]

    def _sum(self, vector: Floats) -> int:
        """Terms are summed before a unit multiplies them, so that a sweep of sizes takes few instructions."""
        tape, by_unit = self.tape, dict[int, int]()
        for (term, unit), multiple in zip(self._columns, vector.tolist(), strict=True):
            if multiple:
                by_unit[unit] = tape.plus(by_unit.get(unit), term, multiple)
        # Settings come early on a tape, so this order adds up latencies and delays before what varies most.
        products = [
            part if unit < 0 else tape.add(player.MUL, unit, part) for unit, part in sorted(by_unit.items())
        ]
        return reduce(tape.plus, products) if products else tape.zero

    def _largest(self, places: list[int]) -> int:
        return reduce(lambda a, b: self.tape.add(player.MAX, a, b), places) if places else self.tape.zero
