"""A machine's own `protocols` as one call has them: which carry it, and their figures, held to the links."""

from __future__ import annotations

import math
from collections.abc import Mapping

from costmodel.inputs.expressions import Expr, call, name, number
from costmodel.machines import Machine, Protocol
from costmodel.programs.collective import Call
from costmodel.programs.job import Transport
from schedules.algorithm import Algorithm


def carries(protocol: Protocol, algorithm: str | None, collective: str) -> bool:
    """With no `algorithm`, whether it carries the collective by any."""
    return (protocol.collectives is None or collective in protocol.collectives) and (
        protocol.algorithms is None or algorithm is None or algorithm in protocol.algorithms
    )


def own_figures(
    machine: Machine, protocol: str, definitions: Mapping[str, Expr], own: Mapping[str, Expr]
) -> dict[str, Expr]:
    """By the keys of a `Transport`. `own` has what some names mean for an operation of a program."""
    figures = {}
    for setting in machine.ranges:
        key = setting.removeprefix(protocol + ".")
        if key != setting and setting in definitions:
            expr = definitions[setting]
            figures[key] = name(setting) if own.keys().isdisjoint(expr.names) else expr.replaced(own)
    return figures


def combined(figures: Mapping[str, Expr], more: Mapping[str, Expr]) -> dict[str, Expr]:
    """Efficiencies multiply, and times add."""
    both = {
        k: figures[k] * e if k.endswith("efficiency") else figures[k] + e
        for k, e in more.items()
        if k in figures
    }
    return {**figures, **more, **both}


def held_to_the_links(
    work: Call, protocol: str, figures: Mapping[str, Expr], fitted_for: Algorithm | None = None
) -> Transport:
    """No link goes faster than its bandwidth, so on each level the efficiencies come to 1 at most.

    The first release fitted efficiencies above 1, to stand for the rails and the pipelining that its
    schedules left out. With the algorithm that they were `fitted_for`, they are held to what that can give.
    """
    held = {key: expr for key, expr in figures.items() if not key.endswith("efficiency")}
    for k, level in enumerate(work.machine.levels):
        key = f"{level.name}.efficiency"
        factors = [figures[found] for found in ("efficiency", key) if found in figures]
        if factors:
            most = _left_out(work, fitted_for, k) if fitted_for else 1
            held[key] = call("min", math.prod(factors[1:], start=factors[0]), number(most))
    return Transport(protocol, tuple(held.items()))


def _left_out(work: Call, algorithm: Algorithm, level: int) -> float:
    """How many times faster a ring or a tree would cross a level if it were pipelined on every rail."""
    request = max(work.requests, key=lambda request: request.group.size)
    group, nodes = request.group, len(request.group.nodes)
    is_chain = request.collective in ("broadcast", "reduce")
    if algorithm.name not in ("ring", "double_binary_tree") or request.chunks > 1:
        hops = 1.0
    elif any(link.bandwidth for link in work.machine.levels[level].links):
        hops = 1.0  # A slow link is one hop of the path, and must carry all that it did.
    elif algorithm.name == "ring":
        inside = group.size - (nodes if len(work.machine.levels) > 1 else 1)
        hops = (nodes - 1 if level else inside) if is_chain else 1
    else:  # Up and down, each level of the tree but the top takes a buffer's time.
        hops = (
            (math.ceil(math.log2(nodes)) - 1 / 2) * nodes / max(nodes - 1, 1)
            if level
            else max(group.nodes) - 1
        )
    has_rails = level and algorithm.name in ("ring", "double_binary_tree")
    return max(1.0, hops) * (len(group.rails) if has_rails else 1)
