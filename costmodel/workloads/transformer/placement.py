"""Which ranks of the machine a training job takes.

The job's ranks are numbered along the axes of its `order`. A *span* is the count of consecutive ones that an
axis covers, together with those inside it. On a torus the axes take the torus's own. Elsewhere the ranks fill
one node or rack after another, and may leave some GPUs of each idle, so that no group straddles two.
Dead ranks are skipped, and where one is in the job's block of a torus, it takes the live ranks in order.
"""

from __future__ import annotations

import itertools
import math
import operator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from costmodel.machines import Machine
from costmodel.workloads.transformer import tori
from costmodel.workloads.transformer.layout import JobLayout, Spacing
from schedules.arrays import Ints
from schedules.network.groups import groups_over
from schedules.network.switched import Switch


class Placement(NamedTuple):
    """The job takes the first `fill` ranks of each node or rack, unless it has an `embedding` in a torus."""

    machine: Machine
    n_stages: int
    stage_size: int
    inside_pp: int
    fill: int
    embedding: tori.Embedding | None = None

    @property
    def stages(self) -> Ints:
        """The machine's ranks: a row for each stage, in the order of the layout's grids."""
        return _stages(self)

    @property
    def n_idle(self) -> int:
        """The GPUs that it leaves idle between its ranks, and after them in its last rack."""
        n_racks = -(-self.n_stages * self.stage_size // self.fill)
        return n_racks * (self.machine.levels[0].n_live - self.fill)

    def groups(self, stage: int, spacing: Spacing) -> Ints:
        """A row of the machine's ranks for each group, in rising order."""
        groups = groups_over(spacing.sizes, spacing.over)
        if spacing.run:
            runs = groups.reshape(len(groups), -1, spacing.run)
            groups = (runs.transpose(0, 2, 1) if spacing.across else runs).reshape(-1, spacing.size)
        return np.sort(self.stages[stage][groups], axis=1)

    def crosses_domains(self, spacing: Spacing) -> bool:
        """Whether some group is in more than one copy of the innermost level, such as an NVLink domain."""
        domains = self.stages[:, groups_over(spacing.sizes, spacing.over)] // self.machine.levels[0].size
        return bool(np.ptp(domains, axis=2).any())

    def rival_stages(self, stage: int, spacing: Spacing) -> list[int]:
        """Other stages whose groups can meet this one's inside a network, as on a fat tree's uplinks.

        Only an axis outside pp reaches past its neighbours. Stages that enter the network by the same links
        are left out, since the engines already see those meet.
        """
        if self.inside_pp == self.stage_size:
            return []
        groups, fabrics = self.groups(stage, spacing), self.machine.network.fabrics
        outermost = next(f for f in reversed(fabrics) if np.ptp(f.position(groups), axis=1).any())
        if type(outermost.topology) is Switch:
            return []
        taken, rivals = set(outermost.port(self.stages[stage]).tolist()), []
        for other, ranks in enumerate(self.stages):
            if taken.isdisjoint(ports := outermost.port(ranks).tolist()):
                taken.update(ports)
                rivals.append(other)
        return rivals


def placements(machine: Machine, layout: JobLayout) -> list[Placement]:
    """Those that the machine has room for and that may be the fastest, the fullest first."""
    domain = machine.levels[0].n_live
    packed = Placement(machine, int(layout.pp), int(layout.stage_size), layout.inside_pp, domain)
    if tori.torus_level(machine) is not None:
        return [packed._replace(embedding=tori.embedding(machine.network, axes_of(layout)))]
    n_domains = machine.n_live_ranks // domain
    fills = [fill for fill in _fills(machine, layout) if fill * n_domains >= layout.gpus]
    return [packed._replace(fill=fill) for fill in sorted(fills, reverse=True)] or [packed]


def ranks_wanted(machine: Machine, layout: JobLayout) -> int:
    """The job's ranks, with those that it leaves idle to keep its groups whole."""
    fill = _fills(machine, layout)[0]
    n_full, rest = divmod(layout.gpus - 1, fill)
    return int(n_full * machine.levels[0].n_live + rest + 1)


def axes_of(layout: JobLayout) -> tuple[int, ...]:
    """The sizes of a grid of the job's ranks, innermost first, whose axes make up most of its groups."""
    chain = [1, int(layout.gpus)]
    for span in _spans(layout):
        if all(span % other == 0 or other % span == 0 for other in chain):
            chain.append(span)
    return tuple(outer // inner for inner, outer in itertools.pairwise(sorted(set(chain))))


def _spans(layout: JobLayout) -> list[int]:
    """Those of tp, cp, dp, etp, ep and the shards, and of pp unless it is outermost."""
    inside, grid = layout.inside_pp, layout.dense_grid
    in_a_stage = [*itertools.accumulate(grid.values(), operator.mul)]
    if layout.model.experts > 1:
        in_a_stage += itertools.accumulate(layout.expert_grid.values(), operator.mul)
    if layout.shard:
        in_a_stage.append(layout.shard * grid["tp"])
    spans = [span if span <= inside else span * layout.pp for span in in_a_stage]
    if inside < layout.stage_size:
        spans += [inside, inside * layout.pp]
    return [int(span) for span in spans]


def _fills(machine: Machine, layout: JobLayout) -> list[int]:
    """How many GPUs of each node or rack to try taking.

    These include all that are tried on racks of the next lower power of two. So racks of 72 are no slower
    than racks of 64.
    """
    domain = machine.levels[0].n_live
    if layout.gpus <= domain or len(machine.levels) == 1 or tori.torus_level(machine) is not None:
        return [domain]
    spans, power_of_two = _spans(layout), 1 << (domain.bit_length() - 1)
    return list(
        dict.fromkeys((_aligned_fill(domain, spans), power_of_two, _aligned_fill(power_of_two, spans)))
    )


def _aligned_fill(domain: int, spans: list[int]) -> int:
    """The most GPUs, and over half, that hold whole groups. If it can, it also cuts larger groups evenly."""
    fitting = [span for span in spans if span <= domain]
    unit = math.lcm(*fitting) if math.lcm(*fitting) <= domain else max(fitting)
    multiples = range(domain - domain % unit, domain // 2, -unit)
    even = (fill for fill in multiples if all(span % fill == 0 for span in spans if span > domain))
    return next(even, multiples[0])


@lru_cache(maxsize=512)
def _stages(placement: Placement) -> Ints:
    in_job = np.arange(placement.n_stages * placement.stage_size)
    network, fill = placement.machine.network, placement.fill
    if placement.embedding and network.is_live(placement.embedding.ranks(in_job)).all():
        ranks = placement.embedding.ranks(in_job)
    else:
        ranks = in_job // fill * placement.machine.levels[0].n_live + in_job % fill
        ranks = network.live_ranks[ranks] if network.has_dead_members else ranks
    by_stage = ranks.reshape(-1, placement.n_stages, placement.inside_pp).transpose(1, 0, 2)
    return by_stage.reshape(placement.n_stages, -1)
