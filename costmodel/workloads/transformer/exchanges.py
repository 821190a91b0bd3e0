"""A step's collectives: what each sends, and among which ranks."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.memory import gradient_bytes
from costmodel.workloads.transformer.shard import Shard
from schedules.arrays import Ints
from schedules.network import Network
from schedules.network.groups import groups_over
from schedules.network.switched import Switch

SEND = "pp send"
HANDOVER = "send_recv"


class Spacing(NamedTuple):
    """Ranks as four dimensions that repeat, innermost first. A group runs along `near` and `far`.

    The stride between a group's members is `inside`, and `between` parts its two runs.
    """

    inside: Any
    near: Any
    between: Any = 1
    far: Any = 1

    def groups(self, n_ranks: int) -> Ints:
        """Those of the first ranks, a row each."""
        return groups_over([*self, n_ranks // math.prod(self)], (1, 3))

    def sample(self, network: Network, gpus: int) -> Ints:
        """The first groups, up to where they and the machine's axes end together. The rest repeat those.

        Groups that skip members of one switch are like those that do not.
        """
        if self.inside > (member := network.strides[-2]) and self.inside % member == 0 and _is_even(network):
            return self._replace(inside=member).sample(network, gpus * member // self.inside)
        span, units = math.prod(self), np.cumprod([1, *network.axes[:-1]]).tolist()
        unit = next((unit for unit in units[1:] if unit % span == 0), units[-1])
        return self.groups(min(math.lcm(span, unit), gpus))

    def boundary(self, network: Network) -> Ints:
        """Of `near` stages of `inside` ranks: the pairs across the first boundary that crosses the most."""
        ends = np.arange(self.near)[:, None] * self.inside + [0, self.inside - 1]
        crossed = sum(np.diff(ends // unit, axis=0).any(axis=1) for unit in np.cumprod(network.axes))
        senders = np.argmax(crossed) * self.inside + np.arange(self.inside)
        return np.stack((senders, senders + self.inside), axis=1)


def _is_even(network: Network) -> bool:
    """Whether the outermost level is one switch and no link is set apart, so that members are alike."""
    return type(network.topologies[-1]) is Switch and not any(own.named_links for own in network.topologies)


class Exchange(NamedTuple):
    """`size` is in bytes, as a study of the collective has it. Its title starts with its kind, such as tp."""

    collective: str
    grid: Spacing
    size: Any
    is_used: Any
    itemsize: Any = 2


def exchanges_of(layout: JobLayout, shard: Shard, skew: Any) -> dict[str, Exchange]:
    """Ranks are numbered with tp innermost, then cp, then dp with ep inside it, and pp outermost."""
    model, tp, cp, ep, zero = layout.model, layout.tp, layout.cp, layout.ep, layout.zero
    activations, splits = 2 * layout.tokens * model.hidden, np.asarray(layout.sequence_parallel, bool)
    context = 2 * layout.tokens * cp * shard.keys_and_values
    routed = skew * (activations / tp * model.top_k * shard.routed)
    found = {
        "tp all_reduce": Exchange("all_reduce", Spacing(1, tp), activations, (tp > 1) & ~splits),
        "ep all_to_all": Exchange("all_to_all", Spacing(tp * cp, ep), routed, ep > 1),
        SEND: Exchange(HANDOVER, Spacing(tp * shard.copies, layout.pp), activations / tp, layout.pp > 1),
    }
    for collective in ("all_gather", "reduce_scatter"):
        found[f"tp {collective}"] = Exchange(collective, Spacing(1, tp), activations, (tp > 1) & splits)
        found[f"cp {collective}"] = Exchange(collective, Spacing(tp, cp), context, cp > 1)
    is_apart = (cp > 1) & (ep > 1)  # Otherwise the copies of an expert are evenly spaced.
    of_experts = Spacing(
        np.where(cp > 1, tp, tp * ep),
        np.where(is_apart, cp, shard.expert_copies),
        np.where(is_apart, ep, 1),
        np.where(is_apart, layout.dp // ep, 1),
    )
    for what, count, grid in (
        ("layer", shard.layer, Spacing(tp, shard.copies)),
        ("experts", shard.experts, of_experts),
        ("table", shard.table, Spacing(tp, shard.copies)),
    ):
        is_copied, gradient = (grid.near * grid.far > 1) & (count > 0), gradient_bytes(layout)
        for collective, itemsize, is_used in (
            ("all_reduce", gradient, zero == 0),
            ("reduce_scatter", gradient, zero > 0),
            ("all_gather", 2, zero > 0),
        ):
            exchange = Exchange(collective, grid, itemsize * count, is_copied & is_used, itemsize)
            found[f"dp {collective} {what}"] = exchange
    return found
