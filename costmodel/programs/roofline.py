"""The roofline: the time of a kernel, from its FLOPs and its bytes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from costmodel.inputs.expressions import Expr, call, name
from costmodel.inputs.expressions.arithmetic import as_expr
from costmodel.programs.operations import Delay, Kernel, Quantity
from costmodel.programs.program import Operation
from costmodel.studies.results import KERNEL_PREFIX
from schedules.steps.schedule import Amount


class Roofline(NamedTuple):
    """The rates that one rank's kernels reach.

        arithmetic = FLOPs / flop_rates[kind]
        traffic = bytes / bandwidth
        time = max(arithmetic, traffic) + unhidden * min(arithmetic, traffic)

    `unhidden` is the share of the shorter that the longer does not hide. It is 0 in the textbook roofline.
    With no `bandwidth`, traffic is free.
    """

    flop_rates: Mapping[str, Expr]
    bandwidth: Expr | None
    unhidden: Expr | None = None

    def time(self, kernel: Kernel) -> Expr:
        arithmetic = kernel.flops / self.flop_rates[kernel.kind]
        if self.bandwidth is None or kernel.bytes == 0:
            return arithmetic
        traffic = kernel.bytes / self.bandwidth
        if kernel.flops == 0:
            return traffic
        longer = call("max", arithmetic, traffic)
        return longer if self.unhidden is None else longer + self.unhidden * call("min", arithmetic, traffic)


class TimedKernels(NamedTuple):
    """A program's operations with a delay in place of each kernel, and the definitions of their times."""

    operations: list[Operation]
    quantities: dict[str, Quantity]
    definitions: dict[str, Expr]


def with_kernels_timed(operations: Sequence[Operation], roofline: Roofline) -> TimedKernels:
    """Both engines take a kernel as a delay of the roofline's time."""
    timed = TimedKernels([], {}, {})
    for operation in operations:
        if isinstance(operation, Kernel):
            title = operation.title
            quantity = title if title not in timed.quantities else f"{title} {len(timed.quantities)}"
            timed.definitions[setting := f"{KERNEL_PREFIX}{quantity.lower()} s"] = as_expr(
                roofline.time(operation)
            )
            timed.quantities[quantity] = Quantity(name(setting))
            operation = Delay(title, Amount(quantity, 0, 1))
        timed.operations.append(operation)
    return timed
