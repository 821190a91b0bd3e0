"""A study that has been read and checked."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import Fields
from costmodel.inputs.units import Dimension
from costmodel.machines import Machine
from costmodel.studies.axes import Column, SweepAxis
from costmodel.studies.results import Result
from costmodel.studies.scoping import CALL_NAMES, key_of, resolve


class Formula(NamedTuple):
    """A metric or an output column with its title, or a constraint with its text."""

    title: str
    expr: Expr
    place: str = ""


@dataclass(frozen=True, eq=False)
class Study:
    """Names are held as their `key`. The grid is the product of `axes`, the last varying fastest."""

    name: str
    fields: Fields = field(repr=False)  # As written, for keys that only one feature reads, such as `plot`.
    folder: Path | None
    path: Path | None
    fixed: Mapping[str, Any]  # Structural settings.
    numbers: Mapping[str, Expr]  # Numeric settings, and the variables of `let`.
    axes: tuple[SweepAxis, ...]
    metrics: Mapping[str, Formula]
    constraints: tuple[Formula, ...]
    columns: tuple[Formula, ...] | None
    places: Mapping[str, str] = field(repr=False)  # Where each setting and variable is given.
    machines: Sequence[Machine] = field(repr=False)  # Each that it names.
    shadowed: frozenset[str] = frozenset()  # The built-in names that it defines anew: see `scoping`.
    structural: frozenset[str] = frozenset()  # The variables that some structural setting depends on.
    pinned: frozenset[str] = frozenset()  # The names on axes that were given one value, as by `--set`.
    dimensions: Mapping[str, Dimension] = field(default_factory=dict, repr=False)  # Of every numeric name.
    names: frozenset[str] = field(default=frozenset(), repr=False)  # All that an expression may use.
    texts: frozenset[str] = field(default=frozenset(), repr=False)  # Those of them that hold text.
    results: Mapping[str, Result] = field(default_factory=dict, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def n_points(self) -> int:
        return math.prod(self.shape)

    def key(self, written: object) -> str:
        """The key of what a name means in this study."""
        return key_of(str(written).strip().lower(), self.shadowed)

    def resolve(self, expr: Expr) -> Expr:
        """An expression that the user wrote, with each name replaced by its `key`."""
        return resolve(expr, self.shadowed)

    def machine_expressions(self, machine: Machine) -> dict[str, Expr]:
        """The machine's settings that are expressions. They may use the study's variables.

        Names that the machine or the collective call defines take precedence over those variables.
        """
        variables = self.shadowed.difference(machine.definitions, machine.counts, CALL_NAMES)
        return {key: resolve(e, variables) for key, e in machine.definitions.items() if e.op != "number"}

    def swept(self) -> Iterator[tuple[int, Column]]:
        """Each column, with the index of its axis."""
        for k, axis in enumerate(self.axes):
            for column in axis.columns:
                yield k, column

    def is_text(self, expr: Expr) -> bool:
        if expr.op != "name":
            return expr.op == "text"
        key = str(expr.value)
        return self.is_text(self.metrics[key].expr) if key in self.metrics else key in self.texts

    def rests_on(self, expr: Expr) -> set[str]:
        """The names that an expression uses, itself or through metrics and the study's other definitions."""
        reached, pending = set[str](), list(expr.names)
        while pending:
            if (key := pending.pop()) not in reached:
                reached.add(key)
                definition = self.metrics[key].expr if key in self.metrics else self.numbers.get(key)
                pending += definition.names if definition is not None else ()
        return reached

    def results_in(self, expr: Expr) -> set[str]:
        """The results that an expression depends on."""
        return self.rests_on(expr) & self.results.keys()

    def sampled_in(self, exprs: Iterable[Expr]) -> list[str]:
        """The results of `uncertain` that some expressions depend on."""
        used = {key for expr in exprs for key in self.results_in(expr)}
        return sorted(key for key in used if self.results[key].stage == "sampled")

    def point(self, index: int) -> Study:
        """The study of one row of this one's table."""
        entries = np.unravel_index(index, self.shape)
        return replace(
            self, axes=tuple(axis.take([entry]) for axis, entry in zip(self.axes, entries, strict=True))
        )
