"""An algorithm that is not trusted: it is verified each time it is built."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from schedules.algorithm import Algorithm
from schedules.checking import VerificationError, verify
from schedules.collectives import Request
from schedules.errors import located
from schedules.steps.builder import Builder
from schedules.steps.ordering import in_order
from schedules.steps.schedule import Schedule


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
        return builder.finish().n_messages


@dataclass(frozen=True, eq=False)
class CustomAlgorithm(Algorithm):
    """The defaults are the one collective and rank count that an MSCCL file is for, and None otherwise."""

    source: Source = field(kw_only=True, repr=False)
    default_collective: str | None = None
    default_ranks: int | None = None

    def looks_at_links(self, request: Request) -> bool:
        self.source.write(Builder(request))
        return request.site is not None and request.site.was_seen

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomAlgorithm) and self.source == other.source

    def __hash__(self) -> int:
        return hash(self.source)

    def build(self, request: Request, follow_data: bool = False) -> Schedule:
        """The verified schedule, in order. Raises `VerificationError` if the algorithm is wrong."""
        self.check(request)
        builder = Builder(request if self.pipelined else replace(request, chunks=1), follow_data=True)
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
