"""The bytes that the receive slots take in the fullest copy of their memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.timing.compiler.costs import Costs
from costmodel.timing.compiler.features import Unit
from costmodel.timing.compiler.numbering import number_rows
from costmodel.timing.compiler.paths import drop_covered
from schedules.arrays import Floats


class SlotBytes(NamedTuple):
    """The largest, over the rows of `copies`, of a sum of multiples of `slots`.

    A slot is as large as the largest of some multiples of units, since which of a channel's messages is the
    largest may depend on the point.
    """

    slots: list[dict[Unit, float]]
    copies: Floats


def slot_bytes(costs: Costs) -> SlotBytes | None:
    messages, amounts, slots, symmetry = costs.messages, costs.amounts, costs.machine.slots, costs.symmetry
    if not costs.buffer or not slots:
        return None
    ranks_sharing = costs.machine.ranks_sharing(costs.buffer)
    n_channels, n_units = len(messages.dst), len(amounts.units)
    largest = np.zeros(n_channels * n_units)
    cells = messages.channel.astype(np.int64) * n_units + amounts.unit[messages.amount]
    np.maximum.at(largest, cells, amounts.count[messages.amount])
    by_unit = largest.reshape(n_channels, n_units)
    scale = by_unit.max(axis=1)
    channels = np.flatnonzero(scale)
    shapes = by_unit[channels] / scale[channels, None]
    shape, first = number_rows(np.ascontiguousarray(shapes.T))
    copy, first_channel = number_rows([symmetry.first(messages.dst[channels]) // ranks_sharing])
    n_messages = np.bincount(messages.channel, messages.repeats, n_channels)
    depth = n_messages.clip(max=slots) * symmetry.within(ranks_sharing)
    copies = np.zeros((len(first_channel), len(first)))
    np.add.at(copies, (copy, shape), (depth * scale)[channels])
    kinds = [{amounts.units[u]: float(row[u]) for u in np.flatnonzero(row)} for row in shapes[first]]
    return SlotBytes(kinds, drop_covered(copies) if len(first) else copies)
