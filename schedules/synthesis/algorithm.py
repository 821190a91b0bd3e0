"""The algorithm `synthesized`: a schedule for large messages and one for small. The faster counts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from schedules.algorithm import Algorithm
from schedules.collectives import COLLECTIVES, Request
from schedules.errors import TooLarge
from schedules.limits import MAX_LINKED_RANKS, MAX_SYNTHESIZED_MESSAGES
from schedules.steps.builder import Builder
from schedules.steps.schedule import Schedule
from schedules.steps.table import StepTable
from schedules.synthesis.messages import Stage, schedule_of
from schedules.synthesis.routing import balanced_routes, shortest_routes
from schedules.synthesis.trees import PASSES, packed_trees, shortest_trees


@dataclass(frozen=True)
class Synthesis(Algorithm):
    for_small: bool = False

    def check(self, request: Request) -> None:
        super().check(request)
        if (n := request.group.size) > MAX_LINKED_RANKS:
            raise TooLarge(
                f"synthesized takes groups of up to {MAX_LINKED_RANKS:,} ranks, and this one has {n:,}. "
                "Use a built-in algorithm, or synthesize for fewer levels with over."
            )
        if request.chunks > 1 and self.count_messages(request) > MAX_SYNTHESIZED_MESSAGES:
            raise TooLarge(
                f"synthesized on {n:,} ranks with {request.chunks:,} chunks would send more than "
                f"{MAX_SYNTHESIZED_MESSAGES:,} messages, which is the limit. Leave chunks out, or give fewer."
            )

    def looks_at_links(self, request: Request) -> bool:
        self.check(request)
        return True

    def compact_schedule(self, request: Request) -> StepTable:
        return StepTable.of(self.build(request))

    def build(self, request: Request, follow_data: bool = False) -> Schedule:
        if request.group.size == 1:
            return super().build(request, follow_data)
        self.check(request)
        request = self._drop_unused_chunks(request)
        return schedule_of(request, *_synthesize(request, self.for_small), follow_data)


@lru_cache(maxsize=2)  # Each engine, and an explanation, builds the schedule for itself.
def _synthesize(request: Request, for_small: bool) -> tuple[int, list[Stage]]:
    """The pieces to cut the buffer into, and the messages."""
    assert request.site is not None
    if request.collective == "all_to_all":
        search = shortest_routes if for_small else balanced_routes
    else:
        search = shortest_trees if for_small else packed_trees
    return search(request, request.site)


def _fewest_messages(request: Request) -> int:
    n = request.group.size
    passes = 1 if request.collective == "all_to_all" else len(PASSES[request.collective])
    blocks = 1 if request.chunks == 1 or COLLECTIVES[request.collective].rooted else n
    return passes * blocks * request.chunks * (n - 1)


def _no_steps(b: Builder) -> None:
    raise AssertionError("a synthesized schedule is not written to a builder")


_LARGE = Synthesis(
    "synthesized",
    "Found for the machine's own links. auto does not try it",
    _no_steps,
    (*PASSES, "all_to_all"),
    _fewest_messages,
    pipelined=True,
    sees_links=True,
)
_SMALL = replace(
    _LARGE,
    name="synthesized_small",
    summary="Only the schedule that synthesized has for small messages",
    pipelined=False,
    for_small=True,
)
SYNTHESIZED = replace(_LARGE, variants=(_SMALL,))
