"""The compiler's terms and units as expressions in a job's settings."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import reduce
from operator import add, mul

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, balanced, call, evaluate, name, number
from costmodel.programs.job import Job
from costmodel.programs.operations import Send
from costmodel.timing.compiler.features import Feature, Term, Unit
from costmodel.timing.compiler.slots import SlotBytes
from schedules.arrays import Floats

_RATES = {"reduce": "reduce_bandwidth", "compute": "compute_rate"}


def term_value(job: Job, term: Term) -> Expr:
    """Seconds, or seconds for each byte or operation."""
    owner, via = term.owner, term.via
    match term.kind:
        case "latency":
            return _with_protocol(job, via, "step_latency" if owner == "step" else f"{owner}.latency")
        case "overhead":
            return _with_protocol(job, via, "send_overhead")
        case "protocol latency":
            return job.parameter(via, f"{owner}.latency") or number(0)
        case "fixed latency" | "delay" | "bandwidth delay":
            return number(1)
        case "ramp":
            ramp = _with_protocol(job, via, f"{owner}.ramp")
            return call("sqrt", ramp / _efficient(job, term, name(f"{owner}.bandwidth")))
        case "fixed bandwidth":
            return 1 / _efficient(job, term, number(1))
        case "bandwidth" if owner in job.machine.network.names:
            level = job.machine.network.names.index(owner)
            return 1 / _efficient(job, term, job.machine.link_bandwidth(level, term.entry, term.tier))
        case "slot bandwidth":
            return 1 / name(f"{owner}.slot_bandwidth")
    return 1 / name(_RATES.get(owner, f"{owner}.bandwidth"))


def unit_value(job: Job, unit: Unit, term: Term | None = None) -> Expr:
    """Bytes, operations or seconds. A ramp takes their square root."""
    value, itemsize = job.quantities[unit.quantity]
    if term and term.owner == "launch":
        return _with_protocol(job, unit.via, unit.quantity)
    if unit.cut:
        pieces, cut = unit.fraction
        value = itemsize * call("whole", (value if pieces == 1 else pieces * value) / (itemsize * cut))
    return call("sqrt", value) if term and term.kind == "ramp" else value


def directions(job: Job, features: Sequence[Feature], given: Collection[str]) -> Floats:
    """Rows such that the features are a sum of non-negative multiples of them, whatever values `given` take.

    Features that share what varies in them share a row, which holds what is constant in them.
    """
    scope, moves = Scope(job.definitions), dict.fromkeys(given, True)

    def varies(expr: Expr) -> bool:
        for key in expr.names:
            moves[key] = moves[key] if key in moves else varies(job.definitions[key])
        return any(moves[key] for key in expr.names)

    rows: dict[tuple[Expr, ...], Floats] = {}
    for column, (term, unit) in enumerate(features):
        factors = [term_value(job, term), *([unit_value(job, unit, term)] if unit else [])]
        row = rows.setdefault(tuple(filter(varies, factors)), np.zeros(len(features)))
        row[column] = math.prod(float(evaluate(factor, scope)) for factor in factors if not varies(factor))
    return np.array(list(rows.values()))


def end_of_send(features: Sequence[Feature], send: Send, buffer_kind: str | None, receives: bool) -> Floats:
    """One row: how long a send holds its sender, or a receiver that comes after its message."""
    terms = [Term("launch", "delay")]
    if send.memory:
        terms += [Term(send.memory, "latency"), Term(send.memory, "bandwidth")]
    if not receives:
        terms.append(Term("step", "overhead"))
    elif buffer_kind:
        terms += [Term(buffer_kind, "latency"), Term(buffer_kind, "slot bandwidth")]
    return np.array([[terms.count(feature.term.plain) for feature in features]], float)


def part_of(term: Term) -> str:
    """The name under which a term's time is reported."""
    if term.owner in ("launch", "late", "step", "sharing", *_RATES):
        return term.owner
    return f"{term.owner}.{'latency' if term.is_latency else 'bandwidth'}"


def memory_needed(job: Job, receive: SlotBytes | None) -> dict[str, tuple[Expr, str]]:
    """For each memory that could be too small: the bytes needed in its fullest copy, and the reason."""
    needs = {}
    for memory in job.machine.memories:
        parts = [job.resident[memory]] if memory in job.resident else []
        has_slots = receive is not None and memory == job.buffer_kind
        if receive and has_slots and receive.slots:
            slots = [
                call("max", *(count * unit_value(job, unit) for unit, count in slot.items()))
                for slot in receive.slots
            ]
            copies = [
                [float(n) * slot for n, slot in zip(row, slots, strict=True) if n] for row in receive.copies
            ]
            parts.append(balanced("max", [balanced("+", copy) for copy in copies]))
        if parts:
            needs[memory] = reduce(add, parts), job.why_it_does_not_fit(memory, has_slots)
    return needs


def _with_protocol(job: Job, via: int, setting: str) -> Expr:
    parts = [name(setting) if setting in job.definitions else None, job.parameter(via, setting)]
    return reduce(add, [part for part in parts if part] or [number(0)])


def _efficient(job: Job, term: Term, bandwidth: Expr) -> Expr:
    factors = (job.parameter(term.via, key) for key in ("efficiency", f"{term.owner}.efficiency"))
    return reduce(mul, filter(None, factors), bandwidth)
