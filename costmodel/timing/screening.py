"""Times that a large schedule cannot beat, found without compiling it."""

from __future__ import annotations

import numpy as np

from costmodel.inputs.expressions import Expr, number
from costmodel.programs.job import Job
from costmodel.timing.bounds.collective import cut_limit
from costmodel.timing.bounds.limits import limits_of
from costmodel.timing.bounds.links import BestParameters
from costmodel.timing.compiler.compact import CompactForm
from costmodel.timing.compiler.features import Amounts, Term, Unit
from costmodel.timing.compiler.flows import link_term
from costmodel.timing.compiler.numbering import number_keys, number_rows
from costmodel.timing.compiler.paths import drop_covered
from costmodel.timing.terms import balanced, term_value, unit_value
from schedules.steps.compact import Extent
from schedules.steps.schedule import LAUNCH, SIZE, Kind

_RANKS = 8


def least_by_rounds(job: Job) -> Expr:
    """For a lone collective: the launch, and the least latency for each message that follows another."""
    levels = [level for level in job.machine.levels if level.size > 1]
    named = [level.name for level in levels if f"{level.name}.latency" in job.definitions]
    fixed = {link.latency for level in levels for link in level.links if link.latency is not None}
    latencies = [*(term_value(job, Term(name, "latency")) for name in named), *map(number, fixed)]
    each = term_value(job, Term("step", "latency")) + balanced("min", latencies or [number(0)])
    return _launch(job) + job.rounds * each


def least_by_cuts(job: Job) -> Expr:
    """For a lone collective: the launch, and the bytes of its `all_to_alls` across the tightest plain cut."""
    if not job.all_to_alls:
        return number(0)
    limits, best = limits_of(job.all_to_alls[0]), BestParameters(job.machine, list(job.transports))
    size = len(job.all_to_alls) * job.quantities[SIZE].value
    rates = [best.rate(kind) for kind in limits.links.kinds]
    times = [cut_limit(cut, size, rates).time for cut in limits.plain_cuts if cut.widths.any()]
    return _launch(job) + balanced("max", [number(0), *times])


def least_by_bytes(form: CompactForm) -> Expr:
    """For a lone collective: the launch, and the bytes on the busiest link of the first few ranks."""
    job, network = form.job, form.job.machine.network
    ranks = np.arange(min(_RANKS, network.n_ranks))
    s = form.schedule.expand(Extent(ranks, 0))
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
    times = [number(0)]
    kind, examples = number_rows(kinds[:3])
    for k, at in enumerate(examples):
        term, scale = link_term(job.machine, *(int(column[at]) for column in kinds[:3]))
        for row in drop_covered((carried * scale / kinds.width[:, None])[kind == k]):
            sizes = [
                float(n) * unit_value(job, unit) for n, unit in zip(row, amounts.units, strict=True) if n
            ]
            times += [balanced("+", sizes) * term_value(job, term)] if sizes else []
    return _launch(job) + balanced("max", times)


def _launch(job: Job) -> Expr:
    return unit_value(job, Unit(LAUNCH, 0), Term("launch", "delay"))
