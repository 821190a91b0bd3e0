"""An algorithm that is not trusted: it is verified each time it is built."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from schedules.algorithm import Algorithm
from schedules.checking import VerificationError, verify
from schedules.collectives import Request
from schedules.errors import NotApplicable, located
from schedules.limits import MAX_VERIFIED_RANKS, MAX_VERIFIED_STEPS
from schedules.steps.builder import Builder
from schedules.steps.ordering import in_order
from schedules.steps.schedule import STEP_COLUMNS, Schedule
from schedules.steps.table import StepTable

_SMALL_GROUP = 64


class Source(ABC):
    """Where a user's steps come from. Sources are picklable, and equal if they write the same steps."""

    @abstractmethod
    def write(self, b: Builder) -> Mapping[int, int]:
        """Write the steps, for any number of ranks. Returns the line of the file for each row, if known."""

    def __call__(self, b: Builder) -> None:
        self.write(b)

    def messages(self, request: Request) -> int:
        """Only writing the steps tells how many messages they send."""
        builder = Builder(request)
        self.write(builder)
        return builder.compact_schedule().n_messages


@dataclass(frozen=True, eq=False)
class CustomAlgorithm(Algorithm):
    source: Source = field(kw_only=True, repr=False)

    def looks_at_links(self, request: Request) -> bool:
        self.source.write(Builder(request))
        return request.site is not None and request.site.was_seen

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomAlgorithm) and self.source == other.source

    def __hash__(self) -> int:
        return hash(self.source)

    def compact_schedule(self, request: Request) -> StepTable:
        """A function on a group that is too large to follow every piece is verified on a smaller one."""
        self.check(request)
        can_shrink = self.default_ranks is None and request.traffic is None
        if can_shrink and request.group.size > MAX_VERIFIED_RANKS:
            builder = self._write_unverified(request)
            with located(self.name):
                table = builder.compact_schedule()
            if table.n_steps > MAX_VERIFIED_STEPS and self._is_right_in_order(smaller := _smaller(request)):
                warnings.warn(
                    f"{self.name} is too large to verify on {request.group.size:,} ranks, "
                    f"so it was verified on {smaller.group.size:,}.",
                    stacklevel=2,
                )
                return table
        return StepTable.of(self.build(request))

    def build(self, request: Request, follow_data: bool = False) -> Schedule:
        """The verified schedule, in order. Raises `VerificationError` if the algorithm is wrong."""
        self.check(request)
        builder = Builder(self._drop_unused_chunks(request), follow_data=True)
        lines = self.source.write(builder)
        with located(self.name):
            schedule = builder.finish()
        try:
            verify(schedule)
        except VerificationError as error:
            line = f":{lines[error.row]}" if error.row is not None and error.row in lines else ""
            error.args = (f"{self.name}{line}: {error}",)
            raise
        return in_order(schedule if follow_data else replace(schedule, data=None))

    def _write_unverified(self, request: Request) -> Builder:
        builder = Builder(self._drop_unused_chunks(request))
        self.source.write(builder)
        return builder

    def _is_right_in_order(self, request: Request) -> bool:
        """Whether it applies, with every step written after all that it depends on. Raises if it is wrong."""
        try:
            ordered = self.build(request)
        except NotApplicable:
            return False
        written = self._write_unverified(request).finish()
        return all(np.array_equal(getattr(ordered, name), getattr(written, name)) for name in STEP_COLUMNS)


def _smaller(request: Request) -> Request:
    """The same axes, with the longest halved until the group is small."""
    sizes = [axis.size for axis in request.group.axes]
    while math.prod(sizes) > _SMALL_GROUP and max(sizes) > 2:
        sizes[sizes.index(max(sizes))] = -(-max(sizes) // 2)
    strides = np.cumprod([1, *sizes]).tolist()
    axes = (a._replace(size=n, stride=s) for a, n, s in zip(request.group.axes, sizes, strides, strict=False))
    n_axes_in_node = sum(axis.stride < request.group.nodes[0] for axis in request.group.axes)
    node_size = strides[n_axes_in_node]
    nodes = (node_size,) * (strides[-1] // node_size)
    group = replace(request.group, axes=tuple(axes), nodes=nodes, grid=None)
    root = request.root if isinstance(request.root, str) else request.root % group.size
    return replace(request, group=group, root=root)
