"""A compiled model as lines of `name = expression`, which a study could hold under `let`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from costmodel.explanation.path import Decider
from costmodel.explanation.sums import Sums, quantity_text
from costmodel.inputs.limits import MAX_EXPRESSION_PARTS
from costmodel.inputs.units import TIME
from costmodel.model.compiler.compiled import Compiled
from costmodel.model.compiler.paths import drop_covered
from costmodel.model.job_model import SHARING
from schedules.arrays import Floats

RESULT = "time_s"
_PRINTED_LINES = 12
_PART = re.compile(r"[\w.]+|\S")  # Finds at least as many parts as the parser does.


class TimeFormula:
    """The time in terms of `settings`, which holds their values at the point.

    `definitions` is the whole model, and `nearby` only what decides at the point. Each maps names to the text
    of expressions, every one using only settings and earlier names, and ends with `time_s`. The correction
    for shared links has no formula, and stands in both as `sharing`, with its value at the point.
    """

    def __init__(self, sums: Sums, compiled: Compiled, decider: Decider) -> None:
        self._sums, self._decider = sums, decider
        self._paths, self._floors = compiled.paths, compiled.floors
        self._is_corrected = compiled.correction is not None
        self.settings = sums.settings
        self.left_out = sums.left_out
        self.n_stages = len(compiled.paths.starts) - 1

    @cached_property
    def definitions(self) -> dict[str, str]:
        lines = _Lines(self._sums)
        addends = self._one_stage(lines) if self.n_stages == 1 else self._stages(lines)
        floors = [floor for floor in drop_covered(self._sums.merged(self._floors)) if floor.any()]
        if floors:
            counted = lines.add("longest_path", addends)
            if self._is_corrected:
                # Where a floor decides, the correction is only known to bring the path below it.
                counted = "" if self._decider.floor else f"{counted} + {self._sharing(lines)}"
            names = [lines.add(f"floor_{k}", self._sums.addends(row)) for k, row in enumerate(floors, 1)]
            addends = [lines.largest("floors", [counted, *names] if counted else names)]
        return lines.ending(addends)

    @cached_property
    def nearby(self) -> dict[str, str]:
        lines = _Lines(self._sums)
        addends = [*self._sums.addends(self._sums.merged(self._decider.vector))]
        return lines.ending(addends + ([self._sharing(lines)] if self._decider.sharing else []))

    @property
    def is_short(self) -> bool:
        """Whether `str` gives the whole model, and not `nearby`."""
        return self.n_stages <= _PRINTED_LINES and len(self.definitions) <= _PRINTED_LINES

    def __str__(self) -> str:
        shown = self.definitions if self.is_short else self.nearby
        return "\n".join(f"{name} = {text}" for name, text in shown.items())

    def __repr__(self) -> str:
        return f"<Formula {RESULT} = {self.nearby[RESULT]}>"

    def _sharing(self, lines: _Lines) -> str:
        return lines.add(SHARING, [quantity_text(self._decider.sharing, TIME)])

    def _one_stage(self, lines: _Lines) -> list[str]:
        sums = self._sums
        paths = drop_covered(sums.merged(self._paths.vectors))
        common = paths.min(axis=0)
        if len(paths) == 1:
            return [*sums.addends(common)]
        names = [
            lines.add(f"path_{k}", sums.addends(_beyond(path, common))) for k, path in enumerate(paths, 1)
        ]
        return [*sums.addends(common), lines.largest("paths", names)]

    def _stages(self, lines: _Lines) -> list[str]:
        starts, base, vectors = self._paths
        distinct, kinds = np.unique(self._sums.merged(vectors), axis=0, return_inverse=True)
        costs = [
            [lines.add(f"cost_{k}", self._sums.addends(vector))] if vector.any() else []
            for k, vector in enumerate(distinct, 1)
        ]
        rows, stages = list(zip(base.tolist(), kinds.ravel().tolist(), strict=True)), list[str]()
        for start, end in zip(starts.tolist(), starts[1:].tolist(), strict=False):
            options = [
                ([stages[earlier]] if earlier >= 0 else []) + costs[k] for earlier, k in rows[start:end]
            ]
            stage = f"stage_{len(stages) + 1}"
            largest = lines.largest(stage, list(dict.fromkeys(" + ".join(o) or "0" for o in options)))
            stages.append(lines.add(stage, [largest]))
        return stages[-1:]


def _beyond(path: Floats, common: Floats) -> Floats:
    return np.where(np.isclose(path, common, rtol=1e-12, atol=0), 0, path - common)


class _Lines:
    """A line that would be too long for the parser is cut into several."""

    def __init__(self, sums: Sums) -> None:
        self._sums, self._lines = sums, dict[str, str]()

    def add(self, wanted: str, addends: Iterable[str]) -> str:
        name, text = self._sums.fresh(wanted), self._joined(wanted, list(addends) or ["0"], " + ", "{}")
        self._lines[name] = text
        return name

    def largest(self, wanted: str, options: list[str]) -> str:
        return self._joined(wanted, options, ", ", "max({})")

    def ending(self, addends: list[str]) -> dict[str, str]:
        self.add(RESULT, addends)
        used = set(_PART.findall(" ".join(self._lines.values()))) if self._sums.pieces else set()
        for name, expr in reversed(self._sums.pieces.items()):
            used.update(expr.names if name in used else ())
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
