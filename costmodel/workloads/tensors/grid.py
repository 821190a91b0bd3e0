"""A program's ranks, and each one's position along the machine's levels and the study's groups."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from costmodel.inputs.fields import read_choice
from costmodel.programs.design import Design
from costmodel.programs.ranks import DoesNotFit, read_named_groups
from schedules.arrays import Ints
from schedules.errors import InputError

ALL = "all ranks"


class Direction(NamedTuple):
    """An axis of a device mesh: a level, a named group, or all ranks. Those of one `kind` make a mesh."""

    name: str
    kind: str
    size: int
    positions: Ints  # Of each of the program's ranks.


class Grid:
    """`ranks` are the machine's ranks that run the program. `directions` come outermost first."""

    def __init__(self, design: Design) -> None:
        if len(design.groups) > 1:
            raise InputError("a program runs on one set of ranks. Give over to its collectives instead.")
        groups = design.settings.get("groups")
        sizes = read_named_groups(groups) if groups else {}
        ranks = design.groups[0]
        if (needed := math.prod(sizes.values())) > len(ranks):
            raise DoesNotFit(f"groups make {needed:,} ranks, but there are only {len(ranks):,}.")
        self.ranks: Ints = ranks[:needed] if sizes else ranks
        index, network = np.arange(len(self.ranks)), design.machine.network
        directions = [Direction(ALL, ALL, len(index), index)]
        for k, level in enumerate(network.names):
            used, positions = np.unique(network.position(self.ranks, k), return_inverse=True)
            directions.append(Direction(level, "levels", len(used), positions))
        stride = 1
        for group, size in sizes.items():
            directions.append(Direction(group, "groups", size, index // stride % size))
            stride *= size
        self.directions = directions[::-1]

    def named(self, names: Iterable[object], what: str) -> list[Direction]:
        """Some directions of one kind, outermost first. A group hides a level of the same name."""
        known = {d.name: d for d in reversed(self.directions) if d.name != ALL}
        chosen = [read_choice(name, what, known) for name in names]
        if len(set(chosen)) < len(chosen):
            raise InputError(f"{what} has a name twice. Name each level or group once.")
        kinds = {known[name].kind for name in chosen}
        if len(kinds) > 1:
            raise InputError(f"{what} names both levels and groups. Use one kind.")
        whole = [d for d in self.directions if d.kind in kinds]
        if whole and math.prod(d.size for d in whole) != len(self.ranks):
            raise InputError(
                f"{what} names levels, but the program's {len(self.ranks):,} ranks do not fill whole ones. "
                "Name groups instead."
            )
        return [d for d in whole if d.name in chosen]

    def others(self, some: Sequence[Direction]) -> list[Direction]:
        """The rest of the grid that some directions belong to; for none, the groups or else the levels."""
        if not some:
            whole = [d for d in self.directions if d.kind == self.directions[0].kind]
            return whole if math.prod(d.size for d in whole) == len(self.ranks) else self.directions[-1:]
        names = [d.name for d in some]
        return [d for d in self.directions if d.kind == some[0].kind and d.name not in names]

    def index(self, some: Sequence[Direction]) -> Ints:
        """Each rank's position along some directions as one number, the last direction varying fastest."""
        index = np.zeros(len(self.ranks), np.int64)
        for direction in some:
            index = index * direction.size + direction.positions
        return index

    def table(self, some: Sequence[Direction]) -> Ints:
        """Indices into `ranks`: a row for each group along some directions, a column for each member."""
        table = np.empty(len(self.ranks), np.int64).reshape(-1, math.prod(d.size for d in some))
        table[self.index(self.others(some)), self.index(some)] = np.arange(len(self.ranks))
        return table
