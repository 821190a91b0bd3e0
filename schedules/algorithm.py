"""An algorithm: a function that writes steps, and what is known of it before it runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from schedules.arrays import Ints
from schedules.collectives import Request
from schedules.errors import NotApplicable
from schedules.steps.builder import Builder
from schedules.steps.hosting import HostedSteps
from schedules.steps.pieces import check_pieces
from schedules.steps.schedule import Schedule
from schedules.steps.table import StepTable, check_steps


@dataclass(frozen=True)
class Algorithm:
    """`write` is given a group of at least two ranks, and may raise `NotApplicable`.

    The functions of a `Request` answer questions about the schedule without building it.
    """

    name: str
    summary: str
    write: Callable[[Builder], None]
    collectives: tuple[str, ...]
    messages: Callable[[Request], int]  # How many it sends in all.
    pipelined: bool = False  # Whether it uses `chunks`.
    takes_traffic: bool = False  # Whether it takes a traffic matrix, as an all-to-all-v does.
    aliases: tuple[str, ...] = ()
    sizes: tuple[float, float] = (0, math.inf)  # The range of bytes for which its runtime uses it.
    teams: Callable[[Request], list[Ints]] | None = None  # The ranks of each of its in-network reductions.
    # Whether a simpler built-in does the same for this request, so that `auto` need not try it.
    is_redundant: Callable[[Request], bool] | None = None
    # Whether it has stages that could overlap for this request. If not, `auto` tries it in one chunk only.
    gains_from_chunks: Callable[[Request], bool] | None = None
    is_on_request: bool = False  # Whether `auto` leaves it to studies that name it or its protocol.
    sees_links: bool = False  # Whether it may look at its request's `site`.
    variants: tuple[Algorithm, ...] = ()  # Also tried when it is asked for by name. The fastest counts.
    rounds: Callable[[Request], int] | None = None  # A lower bound on its longest chain of messages.
    # Whether all pairs of ranks exchange the same messages in no set order, so that any permutation of the
    # ranks is a symmetry.
    is_fully_symmetric: Callable[[Request], bool] | None = None
    # Whether it follows `only_axis` or `only_ranks` for this request, and such excerpts then give its time.
    splits_by_axis: Callable[[Request], bool] | None = None
    splits_by_rank: Callable[[Request], bool] | None = None
    splits_by_line: Callable[[Request], bool] | None = None  # The same for `mesh`.
    # How many all-to-alls of the size its messages amount to, if it sends a block straight to every rank.
    all_to_alls: Callable[[Request], int] | None = None
    needs_grid: bool = False  # Whether it runs only on a group that has a `grid`.
    # Whether it works axis by axis. On a grid with holes it is then written for the whole grid, and hosted.
    follows_axes: bool = False
    # An MSCCL file is for one collective, one number of ranks and one root.
    default_collective: str | None = None
    default_ranks: int | None = None
    default_root: int = 0

    def check(self, request: Request) -> None:
        """Raise `NotApplicable` if the request is not one for this algorithm."""
        if request.collective not in self.collectives:
            raise NotApplicable(f"{self.name} does not do {request.collective}")
        if request.traffic is not None and not self.takes_traffic:
            raise NotApplicable(f"{self.name} does not take a traffic matrix")
        if self.needs_grid and request.group.size > 1 and self.as_written(request).group.grid is None:
            raise NotApplicable(f"{self.name} needs ranks that make a grid on rings, lines, tori or meshes")

    def as_written(self, request: Request) -> Request:
        """The request that `write` sees: that for the whole grid, if the holes would cost it any axes."""
        group, filled = request.group, request.group.filled
        if filled is None or not self.follows_axes:
            return request
        keeps_axes = group.grid is not None if self.needs_grid else len(group.axes) >= len(filled.grid.axes)
        if keeps_axes:
            return request
        root = request.root if isinstance(request.root, str) else int(filled.positions[request.root])
        return replace(request, group=filled.grid, root=root, holes=filled.holes)

    def players(self, request: Request, members: Ints) -> Ints:
        """For each row of machine ranks, the one that plays each rank that `write` sees."""
        filled = request.group.filled
        return (
            members if filled is None or self.as_written(request) is request else members[:, filled.players]
        )

    def least_rounds(self, request: Request) -> int:
        """A lower bound on its longest chain of messages that each cross a link."""
        written = self.as_written(request)
        n_holes = written.group.size - request.group.size
        # A chain may enter and leave a hole once in each half of an all-reduce.
        return max(self.rounds(written) - 4 * n_holes, 0) if self.rounds else 0

    def looks_at_links(self, request: Request) -> bool:
        """Whether its steps for this request depend on the links."""
        return self.sees_links

    def count_messages(self, request: Request) -> int:
        if request.group.size == 1:
            return 0
        return self.messages(self._drop_unused_chunks(self.as_written(request)))

    def build(self, request: Request, follow_data: bool = False) -> Schedule:
        """The flat schedule for one group, with every step after all that it depends on.

        With `follow_data` it also records the pieces that each step touches, for the verifier.
        """
        self.check(request)
        n_steps = 2 * self.count_messages(request)
        check_steps(n_steps)
        if follow_data:
            check_pieces(n_steps)  # Each step names at least one piece.
        builder = self._write_steps(request, follow_data)
        if builder.n == request.group.size:
            return builder.finish()
        return HostedSteps(builder.compact_schedule(), request).hosted(builder.finish())

    def compact_schedule(self, request: Request) -> StepTable | HostedSteps:
        """The same steps as a compact schedule."""
        self.check(request)
        table = self._write_steps(request, follow_data=False).compact_schedule()
        if self.is_fully_symmetric and not request.only_ranks:
            table.is_fully_symmetric = self.is_fully_symmetric(request)
        return table if table.n_ranks == request.group.size else HostedSteps(table, request)

    def _drop_unused_chunks(self, request: Request) -> Request:
        return request if self.pipelined else replace(request, chunks=1)

    def _write_steps(self, request: Request, follow_data: bool) -> Builder:
        builder = Builder(self._drop_unused_chunks(self.as_written(request)), follow_data)
        write_for_any_size(self.write, builder)
        return builder


def write_for_any_size(write: Callable[[Builder], object], b: Builder) -> None:
    """Call `write`, unless the group is a single rank, which at most copies its input to its output."""
    if b.n > 1:
        write(b)
    elif b.result_in_output:
        b.copy(0, 0, b.output)
