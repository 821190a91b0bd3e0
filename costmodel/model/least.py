"""A time that a large schedule cannot beat, from the messages of a few of its ranks."""

from __future__ import annotations

import numpy as np

from costmodel.inputs.expressions import Expr, number
from costmodel.model.compiler.features import Amounts, Term, Unit
from costmodel.model.compiler.flows import link_term
from costmodel.model.compiler.numbering import number_keys, number_rows
from costmodel.model.compiler.paths import drop_covered
from costmodel.model.compiler.shortening import ShortForm
from costmodel.model.terms import balanced, term_value, unit_value
from schedules.steps.outline import Extent
from schedules.steps.schedule import LAUNCH, Kind

_RANKS = 8


def least_time(form: ShortForm) -> Expr:
    """For a lone collective: the launch, and the longer of its rounds' latencies and one link's bytes."""
    job, network = form.job, form.job.machine.network
    ranks = np.arange(min(_RANKS, network.n_ranks))
    s = form.outline.expand(Extent(ranks, 0))
    is_send = s.kind == Kind.SEND
    rows = np.flatnonzero((s.peer >= 0) & (is_send | ((s.kind == Kind.RECEIVE) & (s.peer >= len(ranks)))))
    src, dst = np.where(is_send, s.rank, s.peer)[rows], np.where(is_send, s.peer, s.rank)[rows]
    (channel, first), amounts = number_rows((src, dst)), Amounts.of(s.amounts)
    sent = np.zeros((len(first), len(amounts.units)))
    np.add.at(sent, (channel, amounts.unit[s.amount[rows]]), amounts.count[s.amount[rows]] * s.repeats[rows])

    routes = network.routes(src[first], dst[first])
    link, first = number_keys(routes.values)
    carried, kinds = np.zeros((len(first), len(amounts.units))), network.classify(routes.values[first])
    np.add.at(carried, link, sent[routes.owners])
    times = [job.rounds * _least_latency(form)]
    kind, examples = number_rows(kinds[:3])
    for k, at in enumerate(examples):
        term, scale = link_term(job.machine, *(int(column[at]) for column in kinds[:3]))
        for row in drop_covered((carried * scale / kinds.width[:, None])[kind == k]):
            sizes = [
                float(n) * unit_value(job, unit) for n, unit in zip(row, amounts.units, strict=True) if n
            ]
            times += [balanced("+", sizes) * term_value(job, term)] if sizes else []
    return unit_value(job, Unit(LAUNCH, 0), Term("launch", "delay")) + balanced("max", times)


def _least_latency(form: ShortForm) -> Expr:
    job, levels = form.job, [level for level in form.job.machine.levels if level.size > 1]
    usual = [
        term_value(job, Term(level.name, "latency"))
        for level in levels
        if f"{level.name}.latency" in job.definitions
    ]
    own = {link.latency for level in levels for link in level.links if link.latency is not None}
    return term_value(job, Term("step", "latency")) + balanced(
        "min", [*usual, *map(number, own)] or [number(0)]
    )
