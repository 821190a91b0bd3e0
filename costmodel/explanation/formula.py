"""A compiled model as lines of `name = expression`, which a study could hold under `let`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from costmodel.explanation.path import CriticalPath, embedding
from costmodel.explanation.sums import Sums, time_text
from costmodel.inputs.limits import MAX_EXPRESSION_PARTS
from costmodel.timing.compiler.paths import Paths, drop_covered
from costmodel.timing.composing.composition import Composition
from costmodel.timing.job_tape import SHARING
from schedules.arrays import Floats

RESULT = "time_s"
_PRINTED_LINES = 12
_PART = re.compile(r"[\w.]+|\S")  # Finds at least as many parts as the parser does.


class TimeFormula:
    """The time in terms of `settings`, which holds their values at the point.

    `definitions` is the whole model, and `nearby` only the critical path at the point. Each maps names to
    expressions as text, which use only settings and earlier names, and ends with `time_s`. The correction
    for shared links has no formula. It appears in both as `sharing`, with its value at the point.
    """

    def __init__(self, sums: Sums, whole: Composition, critical: CriticalPath) -> None:
        self._sums, self._whole, self._critical = sums, whole, critical
        self.settings = sums.settings
        self.left_out = sums.left_out

    @cached_property
    def n_stages(self) -> int:
        every = [*(part.compiled.paths for part in self._whole.parts), self._whole.paths]
        return sum(len(paths.starts) - 1 for paths in every if paths)

    @cached_property
    def definitions(self) -> dict[str, str]:
        lines, whole = _Lines(self._sums), self._whole
        if whole.paths is None:
            return lines.ending(self._part(lines, 0, ""))
        names = [
            lines.add(f"part_{k + 1}", self._part(lines, k, f"part_{k + 1}_"))
            for k in range(len(whole.parts))
        ]

        def addends(row: Floats) -> list[str]:
            return [names[k] if row[k] == 1 else f"{row[k]:.12g} * {names[k]}" for k in np.flatnonzero(row)]

        return lines.ending(_longest(lines, whole.paths, addends, ""))

    def _part(self, lines: _Lines, index: int, prefix: str) -> list[str]:
        """The addends of one part's time: the larger of its longest path and its lower bounds."""
        sums, part = self._sums, self._whole.parts[index]
        residual = self._critical.residuals[index]
        compiled, to_whole = part.compiled, embedding(part, self._whole.features)
        paths = compiled.paths._replace(vectors=sums.merged(compiled.paths.vectors @ to_whole))
        addends = _longest(lines, paths, sums.addends, prefix)
        floors = [floor for floor in drop_covered(sums.merged(compiled.floors @ to_whole)) if floor.any()]
        if not floors:
            return addends
        counted = lines.add(f"{prefix}longest_path", addends)
        names = [lines.add(f"{prefix}floor_{k}", sums.addends(row)) for k, row in enumerate(floors, 1)]
        if not compiled.is_corrected:
            return [lines.largest(f"{prefix}floors", [counted, *names])]
        # Where a lower bound sets the time, the corrected path is below it by an unknown amount: omit it.
        if residual is not None:
            counted = lines.add(f"{prefix}counted", [lines.largest(f"{prefix}counts", [counted, *names])])
            sharing = lines.add(prefix + SHARING.owner, [time_text(residual)])
            names.insert(0, f"{counted} + {sharing}")
        return [lines.largest(f"{prefix}floors", names)]

    @cached_property
    def nearby(self) -> dict[str, str]:
        lines = _Lines(self._sums)
        addends = [*self._sums.addends(self._sums.merged(self._critical.vector))]
        if sharing := self._critical.sharing:
            addends.append(lines.add(SHARING.owner, [time_text(sharing)]))
        return lines.ending(addends)

    @property
    def is_short(self) -> bool:
        """Whether `str` gives the whole model, and not `nearby`."""
        has_formula = all(part.compiled.formula for part in self._whole.parts)
        return has_formula and self.n_stages <= _PRINTED_LINES and len(self.definitions) <= _PRINTED_LINES

    def __str__(self) -> str:
        shown = self.definitions if self.is_short else self.nearby
        return "\n".join(f"{name} = {text}" for name, text in shown.items())

    def __repr__(self) -> str:
        return f"<Formula {RESULT} = {self.nearby[RESULT]}>"


def _longest(
    lines: _Lines, paths: Paths, addends: Callable[[Floats], Iterable[str]], prefix: str
) -> list[str]:
    """The addends of the longest of `paths`. Adds a line for each path or stage that they use."""
    starts, base, vectors = paths
    if len(starts) == 2:
        vectors = drop_covered(vectors)
        common = vectors.min(axis=0)
        if len(vectors) == 1:
            return [*addends(common)]
        names = [
            lines.add(f"{prefix}path_{k}", addends(_beyond(row, common))) for k, row in enumerate(vectors, 1)
        ]
        return [*addends(common), lines.largest(f"{prefix}paths", names)]

    distinct, kinds = np.unique(vectors, axis=0, return_inverse=True)
    costs = [
        [lines.add(f"{prefix}cost_{k}", addends(row))] if row.any() else []
        for k, row in enumerate(distinct, 1)
    ]
    rows = list(zip(base.tolist(), kinds.ravel().tolist(), strict=True))
    stages: list[str] = []
    for start, end in zip(starts.tolist(), starts[1:].tolist(), strict=False):
        options = [([stages[earlier]] if earlier >= 0 else []) + costs[k] for earlier, k in rows[start:end]]
        stage = f"{prefix}stage_{len(stages) + 1}"
        largest = lines.largest(stage, list(dict.fromkeys(" + ".join(o) or "0" for o in options)))
        stages.append(lines.add(stage, [largest]))
    return stages[-1:]


def _beyond(path: Floats, common: Floats) -> Floats:
    return np.where(np.isclose(path, common, rtol=1e-12, atol=0), 0, path - common)


class _Lines:
    """The definitions written so far. One that would be too long for the parser is split into several."""

    def __init__(self, sums: Sums) -> None:
        self._sums, self._lines = sums, dict[str, str]()

    def add(self, wanted: str, addends: Iterable[str]) -> str:
        name = self._sums.fresh(wanted)
        self._lines[name] = self._joined(wanted, list(addends) or ["0"], " + ", "{}")
        return name

    def largest(self, wanted: str, options: list[str]) -> str:
        return self._joined(wanted, options, ", ", "max({})")

    def ending(self, addends: list[str]) -> dict[str, str]:
        self.add(RESULT, addends)
        used = set(_PART.findall(" ".join(self._lines.values()))) if self._sums.pieces else set()
        for name, expr in reversed(self._sums.pieces.items()):
            if name in used:
                used.update(expr.names)
        return {name: str(expr) for name, expr in self._sums.pieces.items() if name in used} | self._lines

    def _joined(self, wanted: str, parts: list[str], separator: str, form: str) -> str:
        if len(parts) == 1:
            return parts[0]
        text = form.format(separator.join(parts))
        if len(text) <= MAX_EXPRESSION_PARTS or len(_PART.findall(text)) <= MAX_EXPRESSION_PARTS // 2:
            return text
        halves = {f"{wanted}_a": parts[: len(parts) // 2], f"{wanted}_b": parts[len(parts) // 2 :]}
        names = [self.add(name, [self._joined(name, half, separator, form)]) for name, half in halves.items()]
        return form.format(separator.join(names))
