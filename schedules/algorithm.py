"""An algorithm: a function that writes steps, and what is known of it before it runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.errors import NotApplicable
from schedules.steps.builder import Builder
from schedules.steps.pieces import check_pieces
from schedules.steps.schedule import Schedule
from schedules.steps.table import StepTable, check_steps


@dataclass(frozen=True)
class Algorithm:
    """`write` is given a group of at least two ranks, and may raise `NotApplicable`."""

    name: str
    summary: str
    write: Callable[[Builder], None]
    collectives: tuple[str, ...]
    messages: Callable[[Request], int]  # How many it will send, worked out without building.
    pipelined: bool = False  # Whether it uses `chunks`.
    takes_traffic: bool = False
    aliases: tuple[str, ...] = ()
    sizes: tuple[float, float] = (0, math.inf)  # The least and most bytes for which its runtime takes it.
    teams: Callable[[Request], list[Ints]] | None = None  # The ranks of each of its in-network steps.
    repeats: Callable[[Request], bool] | None = None  # Whether it adds nothing here to a plainer built-in.
    sees_links: bool = False  # Whether it may look at its request's `site`.
    rivals: tuple[Algorithm, ...] = ()  # Others that its name stands for too. The fastest counts.
    rounds: Callable[[Request], int] | None = None  # At least so many of its messages follow one another.
    # Whether every pair of ranks has the same messages, in an order that it leaves open.
    is_even: Callable[[Request], bool] | None = None

    def check(self, request: Request) -> None:
        """Raise `NotApplicable` if the request is not one for this algorithm."""
        if request.collective not in self.collectives:
            raise NotApplicable(f"{self.name} does not do {request.collective}")
        if request.traffic is not None and not self.takes_traffic:
            raise NotApplicable(f"{self.name} does not take a traffic matrix")

    def looks_at_links(self, request: Request) -> bool:
        """Whether its steps for this request depend on the links."""
        return self.sees_links

    def count_messages(self, request: Request) -> int:
        if request.group.size == 1:
            return 0
        return self.messages(request if self.pipelined else replace(request, chunks=1))

    def build(self, request: Request, follow_data: bool = False) -> Schedule:
        """The flat schedule for one group, with every step after all that it depends on.

        With `follow_data` it also records the pieces that each step touches, for the verifier.
        """
        self.check(request)
        check_steps(steps := 2 * self.count_messages(request))
        check_pieces(steps * follow_data)  # Each names one or more.
        return self._written(request, follow_data).finish()

    def outline(self, request: Request) -> StepTable:
        """The same steps in short form."""
        self.check(request)
        table = self._written(request, False).outline()
        table.is_even = bool(self.is_even and self.is_even(request))
        return table

    def _written(self, request: Request, follow_data: bool) -> Builder:
        builder = Builder(request if self.pipelined else replace(request, chunks=1), follow_data)
        if builder.n > 1:
            self.write(builder)
        elif builder.result_in_output:
            builder.copy(0, 0, builder.output)
        return builder
