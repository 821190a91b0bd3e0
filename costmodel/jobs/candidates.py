"""The algorithms and protocols that a study's `algorithm` and `protocol` settings stand for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from costmodel.inputs.expressions import Expr, call
from costmodel.inputs.fields import read_choice, read_name
from costmodel.machines import Machine
from costmodel.studies.work import AUTO
from schedules import algorithms
from schedules.algorithm import Algorithm
from schedules.collectives import Request
from schedules.errors import NotApplicable

MAX_MESSAGES = 1_000_000  # The default of the setting `max_messages`.


def applicable(machine: Machine | None, requests: Sequence[Request], protocol: Any = None) -> list[Algorithm]:
    """The built-ins that `auto` may try: they take the requests and, given a machine, its protocols."""
    found = [a for a in algorithms.built_in().values() if _passes(a.check, requests)]
    carried = [a for a in found if machine and is_carried(machine, a, requests[0].collective, protocol)]
    return carried or found


def protocols_for(machine: Machine, algorithm: Algorithm, collective: str, choice: Any) -> list[str | None]:
    """An algorithm that no protocol lists is tried on all that carry the collective."""
    if choice is not None and read_choice(choice, "protocol", (AUTO, *machine.protocols)) != AUTO:
        return [read_name(choice, "protocol")]
    return [
        *(
            _carriers(machine, algorithm, collective)
            or _carriers(machine, None, collective)
            or machine.protocols
        )
    ] or [None]


def is_carried(machine: Machine, algorithm: Algorithm, collective: str, choice: Any) -> bool:
    """Whether the protocols that it is priced on are meant for it, rather than borrowed."""
    own = [*_carriers(machine, algorithm, collective), None]
    return all(protocol in own for protocol in protocols_for(machine, algorithm, collective, choice))


def held_to_the_links(machine: Machine, definitions: Mapping[str, Expr]) -> dict[str, Expr]:
    """The definitions with no efficiency above 1, for an algorithm that borrows another's protocols.

    An efficiency above 1 stands for pipelining or parallel rings that the protocol's own algorithm leaves
    out. On any other, it would move bytes faster than the links can.
    """
    endings = ["efficiency", *(f"{level.name}.efficiency" for level in machine.levels)]
    held = dict(definitions)
    for key in (f"{protocol}.{ending}" for protocol in machine.protocols for ending in endings):
        if held[key].op != "number" or float(held[key].value) > 1:
            held[key] = call("min", held[key], 1)
    return held


def _carriers(machine: Machine, algorithm: Algorithm | None, collective: str) -> list[str]:
    return [
        protocol.name
        for protocol in machine.protocols.values()
        if (protocol.collectives is None or collective in protocol.collectives)
        and (protocol.algorithms is None or algorithm is None or algorithm.name in protocol.algorithms)
    ]


def _passes(check: Callable[[Request], None], requests: Sequence[Request]) -> bool:
    try:
        for request in requests:
            check(request)
    except NotApplicable:
        return False
    return True
