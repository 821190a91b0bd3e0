"""A machine's `protocols` as one call has them: which carry it, and their parameters, capped by the links."""

from __future__ import annotations

import math
from collections.abc import Mapping

from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.machines import Machine, Protocol
from costmodel.programs.collective import Call
from costmodel.programs.operations import Transport
from schedules.algorithm import Algorithm

_RUN_ON_EVERY_RAIL = ("ring", "double_binary_tree")  # By NCCL.


def carries(protocol: Protocol, algorithm: str | None, collective: str) -> bool:
    """With no `algorithm`, whether it carries the collective by any."""
    return (protocol.collectives is None or collective in protocol.collectives) and (
        protocol.algorithms is None or algorithm is None or algorithm in protocol.algorithms
    )


def protocol_parameters(
    machine: Machine, protocol: str, definitions: Mapping[str, Expr], local_names: Mapping[str, Expr]
) -> dict[str, Expr]:
    """By the keys of a `Transport`. `local_names` has what some names mean for an operation of a program."""
    parameters = {}
    for setting in machine.ranges:
        key = setting.removeprefix(protocol + ".")
        if key != setting and setting in definitions:
            expr = definitions[setting]
            is_local = not local_names.keys().isdisjoint(expr.names)
            parameters[key] = expr.replaced(local_names) if is_local else name(setting)
    return parameters


def combined(parameters: Mapping[str, Expr], more: Mapping[str, Expr]) -> dict[str, Expr]:
    """Efficiencies multiply, and times add."""
    both = {
        key: parameters[key] * expr if key.endswith("efficiency") else parameters[key] + expr
        for key, expr in more.items()
        if key in parameters
    }
    return {**parameters, **more, **both}


def capped_transport(
    work: Call, protocol: str, parameters: Mapping[str, Expr], emulated: Algorithm | None = None
) -> Transport:
    """No link goes faster than its bandwidth, so on each level the efficiencies come to 1 at most.

    The `emulated` algorithm stands for NCCL's, which keeps several links busy for each one of its own.
    """
    capped = {k: e for k, e in parameters.items() if not k.endswith(("efficiency", "pipelined_hops"))}
    for index, level in enumerate(work.machine.levels):
        key = f"{level.name}.efficiency"
        factors = [parameters[factor] for factor in ("efficiency", key) if factor in parameters]
        if factors:
            limit = _busy_links(work, emulated, index, parameters) if emulated else number(1)
            capped[key] = call("min", math.prod(factors[1:], start=factors[0]), limit)
    return Transport(protocol, tuple(capped.items()))


def _busy_links(work: Call, algorithm: Algorithm, index: int, parameters: Mapping[str, Expr]) -> Expr:
    """How many links of a level one link of the schedule stands for: its pipelined hops, on every rail."""
    level, request = work.machine.levels[index], max(work.requests, key=lambda request: request.group.size)
    hops = parameters.get(f"{level.name}.pipelined_hops", number(1))
    # A schedule in chunks is pipelined already. A slow link is one hop, and must carry the whole buffer.
    if request.chunks > 1 or any(link.bandwidth for link in level.links):
        hops = number(1)
    if index > 0 and algorithm.name in _RUN_ON_EVERY_RAIL:
        return hops * len(request.group.rails)
    return hops
