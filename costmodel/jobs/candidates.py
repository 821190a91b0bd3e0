"""The ways to run a collective that a study's `algorithm` and `protocol` settings stand for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from costmodel.inputs.expressions import Expr, call, name
from costmodel.inputs.fields import read_choice, read_name, read_whole
from costmodel.jobs.collective import Call
from costmodel.jobs.job import Transport
from costmodel.jobs.sites import on_sites, speeds_of
from costmodel.machines import Machine
from costmodel.studies.work import AUTO
from schedules import algorithms
from schedules.algorithm import Algorithm
from schedules.errors import NotApplicable

MAX_MESSAGES = 1_000_000  # The default of the setting `max_messages`.


class Candidate(NamedTuple):
    """One way to run a collective. `call` has its chunks, and `estimate` becomes its job's."""

    algorithm: Algorithm
    call: Call
    transport: Transport | None = None
    borrows: bool = False  # Whether the protocol was meant for another algorithm or collective.
    estimate: Expr | None = None


class Candidates(NamedTuple):
    """`skipped` names the algorithms left out for their size, and `reason` says why none is `found`."""

    found: list[Candidate]
    skipped: list[str]
    reason: str


def candidates(
    work: Call,
    named: Algorithm | None,
    settings: Mapping[str, Any],
    definitions: Mapping[str, Expr],
    own: Mapping[str, Expr],
) -> Candidates:
    """What to try for a lone collective, or an operation of a program. With no `named` algorithm, `auto`.

    `own` has what `n_ranks`, `n_nodes`, `itemsize`, `size` and `n_elem` mean for an operation of a program.
    For a lone collective it is empty, as `definitions` has them.
    """
    machine, collective, choice = work.machine, work.requests[0].collective, settings.get("protocol")
    most = read_whole(settings.get("max_messages", MAX_MESSAGES), "max_messages", 0)
    found, skipped, reason = [], [], f"no algorithm applies to this {collective}"
    if named and named.sees_links:
        work = on_sites(work, named, speeds_of(machine, settings, definitions))
    for algorithm in [named, *named.rivals] if named else applicable(work, choice):
        try:
            work.check(algorithm)
        except NotApplicable as error:
            reason = str(error) if named else reason
            continue
        if not named and work.messages(algorithm) > most:
            skipped.append(algorithm.name)
            reason = f"every algorithm sends more than max_messages, {most:,}"
            continue
        borrows = not _is_carried(machine, algorithm, collective, choice)
        for protocol in _protocols_for(machine, algorithm, collective, choice):
            transport = _transport(machine, protocol, definitions, own, borrows) if protocol else None
            found.append(Candidate(algorithm, work, transport, borrows))
    return Candidates(found, skipped, "" if found else reason)


def applicable(work: Call, protocol: Any = None) -> list[Algorithm]:
    """The built-ins that `auto` may try: they take the call and, if any does, the machine's protocols."""
    collective = work.requests[0].collective
    found = [a for a in algorithms.built_in().values() if not _repeats(a, work) and work.can_run(a)]
    return [a for a in found if _is_carried(work.machine, a, collective, protocol)] or found


def _repeats(algorithm: Algorithm, work: Call) -> bool:
    return algorithm.repeats is not None and all(map(algorithm.repeats, work.requests))


def _transport(
    machine: Machine, protocol: str, definitions: Mapping[str, Expr], own: Mapping[str, Expr], borrows: bool
) -> Transport:
    """A borrowed protocol has no efficiency above 1.

    An efficiency above 1 stands for pipelining or parallel rings that the protocol's own algorithm leaves
    out. On any other, it would move bytes faster than the links can.
    """
    figures = {}
    for setting in machine.ranges:
        key = setting.removeprefix(protocol + ".")
        if key != setting and setting in definitions:
            expr = definitions[setting]
            figures[key] = name(setting) if own.keys().isdisjoint(expr.names) else expr.replaced(own)
            if borrows and key.endswith("efficiency"):
                figures[key] = call("min", figures[key], 1)
    return Transport(protocol, tuple(figures.items()))


def _protocols_for(machine: Machine, algorithm: Algorithm, collective: str, choice: Any) -> list[str | None]:
    """An algorithm that no protocol lists is tried on all that carry the collective."""
    if choice is not None and read_choice(choice, "protocol", (AUTO, *machine.protocols)) != AUTO:
        return [read_name(choice, "protocol")]
    carriers = _carriers(machine, algorithm, collective) or _carriers(machine, None, collective)
    return [*(carriers or machine.protocols)] or [None]


def _is_carried(machine: Machine, algorithm: Algorithm, collective: str, choice: Any) -> bool:
    """Whether the protocols that it is priced on are meant for it, rather than borrowed."""
    own = [*_carriers(machine, algorithm, collective), None]
    return all(protocol in own for protocol in _protocols_for(machine, algorithm, collective, choice))


def _carriers(machine: Machine, algorithm: Algorithm | None, collective: str) -> list[str]:
    return [
        protocol.name
        for protocol in machine.protocols.values()
        if (protocol.collectives is None or collective in protocol.collectives)
        and (protocol.algorithms is None or algorithm is None or algorithm.name in protocol.algorithms)
    ]
