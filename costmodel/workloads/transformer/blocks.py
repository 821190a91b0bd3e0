"""Writing the operations of a training step: work in turn or side by side, and collectives on real groups."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from costmodel.inputs.expressions import Expr
from costmodel.inputs.expressions.arithmetic import Value, as_expr
from costmodel.programs.collective import Call, read_call
from costmodel.programs.operations import CollectiveOperation, Delay, Kernel, Quantity, Repeat, Run, Send
from costmodel.programs.program import Operation
from costmodel.studies.architecture.mlp import Experts
from costmodel.workloads.transformer.layout import Spacing
from costmodel.workloads.transformer.placement import Placement
from schedules.routing import Routing
from schedules.steps.schedule import Amount

Work = int | Kernel | None  # An operation by its index, a kernel, or nothing.
_DTYPES = {1: "fp8", 2: "bf16", 4: "fp32"}  # By their bytes.


class Operations:
    """Those of all the stages of one step. Methods that add an operation return its index."""

    def __init__(self, placement: Placement) -> None:
        self.placement, stages = placement, np.sort(placement.stages, axis=1)
        self.sets = [np.sort(stages, axis=None), *stages]  # All the ranks, and then each stage's.
        self.written: list[Operation] = []
        self.quantities: dict[str, Quantity] = {}
        self._known: dict[Hashable, int] = {}
        self._names: dict[tuple[str, Quantity], str] = {}

    def add(self, operation: Operation) -> int:
        self.written.append(operation)
        return len(self.written) - 1

    def once(self, key: Hashable, operation: Callable[[], Operation]) -> int:
        """Stages with the same work share its operation."""
        if key not in self._known:
            self._known[key] = self.add(operation())
        return self._known[key]

    def named(self, title: str, quantity: Quantity) -> str:
        """The title, with a number after it if a stage with other layers has taken it."""
        if (title, quantity) not in self._names:
            unique = f"{title} {len(self.quantities)}" if title in self.quantities else title
            self._names[title, quantity], self.quantities[unique] = unique, quantity
        return self._names[title, quantity]

    def kernel(self, kernel: Kernel) -> int:
        return self.once((kernel.title, kernel.flops, kernel.bytes), lambda: kernel)

    def delay(self, title: str, seconds: Expr) -> int:
        quantity = self.named(title, Quantity(seconds))
        return self.once(quantity, lambda: Delay(title, Amount(quantity, 0, 1)))

    def send(self, title: str, size: Value, sender: int, receiver: int) -> int:
        """From each rank of one stage to the same rank of another. It is -1 if the two are one."""
        if sender == receiver:
            return -1
        self.quantities[title] = Quantity(as_expr(size), 2)
        return self.add(Send(title, self.sets[sender + 1], self.sets[receiver + 1], title, None))


class Blocks:
    """Those of one stage. Collectives on groups of one rank, and work that is repeated 0 times, drop out."""

    def __init__(self, operations: Operations, stage: int) -> None:
        self.operations, self.on, self._stage = operations, stage + 1, stage

    def collective(
        self, title: str, spacing: Spacing, size: Value, itemsize: int = 2, routing: Experts | None = None
    ) -> Work:
        """The title's first word is the kind of parallelism, and its second the collective."""
        if spacing.size == 1 or size == 0:
            return None
        operations, dtype = self.operations, _DTYPES[itemsize]
        quantity = operations.named(f"{title} in {dtype}", Quantity(as_expr(size), itemsize))

        def operation() -> Operation:
            call = _call(operations.placement, self._stage, spacing, title.split()[1], dtype, routing)
            return CollectiveOperation(title, call, None, quantity, None)

        return operations.once((self._stage, quantity), operation)

    def in_turn(self, *work: Work) -> Work:
        return self.repeated(1, *work)

    def repeated(self, times: Value, *work: Work) -> Work:
        indices = [] if times == 0 else [self.index(each) for each in work if each is not None]
        if not indices or (times == 1 and len(indices) == 1):
            return indices[0] if indices else None
        runs = (Run(index, (k - 1,) if k else (), self.on) for k, index in enumerate(indices))
        return self.operations.add(Repeat("", tuple(runs), times))

    def beside(self, one: Work, other: Work) -> Work:
        if one is None or other is None:
            return other if one is None else one
        runs = tuple(Run(self.index(each), (), self.on) for each in (one, other))
        return self.operations.add(Repeat("", runs))

    def index(self, work: Work) -> int:
        if work is None:
            return self.operations.add(Repeat("", ()))
        return self.operations.kernel(work) if isinstance(work, Kernel) else work


@lru_cache(maxsize=4096)
def _call(
    placement: Placement, stage: int, spacing: Spacing, collective: str, dtype: str, routing: Experts | None
) -> Call:
    call = read_call(placement.machine, collective, placement.groups(stage, spacing), dtype, {})
    if rivals := placement.rival_stages(stage, spacing):
        call = replace(call, beside=np.concatenate([placement.groups(other, spacing) for other in rivals]))
    return routed_as(call, routing)


def routed_as(call: Call, routing: Experts | None) -> Call:
    """A dispatch or a combine, with its tokens routed as a model's experts take them."""
    if routing is None:
        return call
    # A token keeps to `top_groups` of the groups of experts. Each lies on whole nodes, or within one.
    n_nodes = max(len(request.group.nodes) for request in call.requests)
    max_nodes = routing.top_groups * -(-n_nodes // routing.groups) if routing.top_groups else None
    return call.routed(Routing(routing.top_k, routing.experts, max_nodes))
