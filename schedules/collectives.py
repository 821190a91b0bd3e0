"""What each collective starts with and ends with, and one request to carry it out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from schedules.arrays import Floats
from schedules.network import Axis, Group
from schedules.routing import Reach, Routing, reach_of
from schedules.site import Site

# What a rank holds: the whole buffer, its own n-th of it, the whole buffer on the root alone, or nothing.
Holding = Literal["whole", "block", "root", "nothing"]


class Collective(NamedTuple):
    input: Holding
    result: Holding
    reduces: bool = False
    in_place: bool = True  # Otherwise the result goes to the output buffer.

    @property
    def rooted(self) -> bool:
        return "root" in (self.input, self.result)

    @property
    def has_blocks(self) -> bool:
        """Whether a rank starts or ends with only its own n-th of the buffer."""
        return "block" in (self.input, self.result)


COLLECTIVES = {
    "all_reduce": Collective("whole", "whole", reduces=True),
    "reduce_scatter": Collective("whole", "block", reduces=True),
    "all_gather": Collective("block", "whole"),
    "all_to_all": Collective("whole", "whole", in_place=False),
    "broadcast": Collective("root", "whole"),
    "reduce": Collective("whole", "root", reduces=True),
    "gather": Collective("block", "root"),
    "scatter": Collective("root", "block"),
    # Each rank sends its buffer to the next.
    "send_recv": Collective("whole", "whole", in_place=False),
    # Every rank hears from every other, in messages of no bytes.
    "barrier": Collective("nothing", "nothing"),
    # As an all-to-all, where block j is those of a rank's tokens that have an expert on rank j. So blocks
    # overlap, and a message that holds several need carry a token only once.
    "dispatch": Collective("whole", "whole", in_place=False),
    # As a reduce-scatter, where block j is what a rank's experts made of rank j's tokens, and else zeros,
    # which need not be sent.
    "combine": Collective("whole", "block", reduces=True),
}
ROUTED = ("dispatch", "combine")  # Their size is that of one rank's own tokens, each counted once.
TRANSPOSING = ("all_to_all", "dispatch")  # Block j of rank r ends as block r of rank j.


class SquareMesh(NamedTuple):
    """A mesh with `n_axes` axes of `side` positions each. `n_ranks` counts the positions that are not holes.

    `loads` has an entry for each rank of the line that stands for the mesh: the most messages that share a
    link there, when all neighbours exchange one. Only holes and failed links make that more than 1.
    """

    n_axes: int
    side: int
    n_ranks: int
    loads: tuple[int, ...]


@dataclass(frozen=True)
class Request:
    """What an algorithm is asked for.

    `root` is a rank of the group, or "center" or "corner" where the collective has no root of its own.
    `traffic[r][j]` is the fraction of the size that rank r sends to rank j in an all-to-all.
    `routing` says where the tokens of a dispatch or a combine go.
    """

    collective: str
    group: Group
    root: int | str = 0
    chunks: int = 1
    traffic: tuple[tuple[float, ...], ...] | None = None
    site: Site | None = field(default=None, repr=False)  # For an algorithm that `sees_links`.
    axis_bandwidths: tuple[float, ...] = ()  # Relative, along each axis of the group's grid. Empty if equal.
    routing: Routing = field(default_factory=Routing)
    holes: tuple[int, ...] = ()  # The ranks of the group that are missing, whose steps their neighbours run.
    # For an excerpt of the schedule: only the steps along one axis, or the messages to and from some ranks.
    only_axis: Axis | None = None
    only_ranks: tuple[int, ...] = ()
    mesh: SquareMesh | None = None  # For an excerpt on one line: the mesh that the line stands for.

    @property
    def reach(self) -> Reach:
        """The fractions of the size that the messages of a dispatch or a combine must weigh."""
        return reach_of(self.routing, self.group.nodes)

    @property
    def held(self) -> tuple[Floats, Floats] | None:
        """Each rank's input and result, in multiples of the size, where `Holding` does not tell them."""
        if self.traffic is not None:
            return np.sum(self.traffic, axis=1), np.sum(self.traffic, axis=0)
        if self.collective not in ROUTED:
            return None
        own, at_experts = np.ones(self.group.size), self.group.size * self.reach.copies
        return (own, at_experts) if self.collective == "dispatch" else (at_experts, own)
