"""The time of a whole step from those of its tasks: the longest of a few paths through its pipeline.

It takes the same few operations however many stages and micro-batches there are. With stages that are alike
it is the longest path of the flat program, and otherwise it is close to it.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from costmodel.workloads.transformer.exchanges import SEND
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.passes import Passes, Pieces
from costmodel.workloads.transformer.tasks import larger, seconds


class Pipeline:
    """`times` has the seconds of each task, by its title."""

    def __init__(self, layout: JobLayout, passes: Passes, times: Mapping[str, Any]) -> None:
        self._layout, self._hop, self._overhead = layout, times.get(SEND, 0.0), times["step overhead"]
        own = Passes(*(Pieces(*(seconds(task, times) for task in pieces)) for pieces in passes))
        self._backward, self._buckets, self._update = own.backward, own.buckets, own.update
        self._both, self._closing = _added(own.forward, own.backward), _added(own.update, own.gather)
        self._last, self._before = layout.pp - 1, np.maximum(layout.pp - 2, 0)

    @cached_property
    def time(self) -> Any:
        stages = 0, self._layout.first_full_stage, self._last
        return self._passes() + larger(*map(self._overhang, stages)) + self._overhead

    @property
    def busiest(self) -> Any:
        """The work of the stage that has the most."""
        count = 1.0 * self._layout.micro_batches
        stages = 0, self._before, self._last
        each = (self._stage(self._both, s) * count + self._stage(self._update, s) for s in stages)
        return larger(*each) + self._overhead

    def _passes(self) -> Any:
        """Until the first stage ends its last backward pass. One of the last two stages has most to do."""
        layout, both, hop = self._layout, self._both, self._hop
        trip = self._upto(both, layout.chunks) + hop * (2.0 * (layout.chunks - 1))  # Of a lone micro-batch.
        never_idle = (
            self._upto(both, s) + hop * (2.0 * s) + self._stage(both, s) * (1.0 * layout.micro_batches)
            for s in (0, self._before, self._last)
        )
        is_plain = 1.0 * (layout.interleave == 1)
        rest = self._plain(trip) * is_plain + self._interleaved() * (1 - is_plain)
        return larger(trip + rest, *never_idle)

    def _plain(self, trip: Any) -> Any:
        """What the other micro-batches add in 1F1B. A path up n stages and down again passes n of them."""
        layout, both, hop, p = self._layout, self._both, self._hop, self._layout.pp
        more, has_two = layout.micro_batches - 1, 1.0 * (p > 1)
        last, before = self._stage(both, self._last), self._stage(both, self._before)

        def round_trip(n: Any) -> Any:
            return trip - self._upto(both, p - n) - hop * (2.0 * np.minimum(p - n, p - 1))

        by_all = trip * (1.0 * (more // p)) + round_trip(more % p)
        by_two = (last + before + hop * 2.0) * (has_two * (more // 2)) + last * (1.0 * (more % 2))
        full, steady = np.maximum(p - 1 - layout.first_full_stage, 1), np.maximum(more - 1, 0)
        by_full = before * (1.0 * steady) + hop * (2.0 * (steady + -steady // full))
        by_full += larger(last + hop * (2.0 * (more > 1)), self._stage(self._backward, self._before))
        return larger(last * (1.0 * more), by_all, by_two, by_full * (has_two * (more > 0)))

    def _interleaved(self) -> Any:
        """The same where each group of pp micro-batches goes round the stages several times."""
        layout, both, hop, p = self._layout, self._both, self._hop, self._layout.pp
        hops = hop * (1.0 * layout.interleave)
        by_ring = self._upto(self._backward, layout.chunks) * (1 / p) + hops
        by_link = hops * np.where(p == 2, 2.0, 1.0)  # Two stages send both passes over the same links.
        pace = larger(self._stage(both, self._last), self._stage(both, self._before), by_ring, by_link)
        last, before = (np.maximum(layout.chunks - k, 0) for k in (1, 2))
        own, backward = self._chunk(both, before), self._chunk(self._backward, before)
        # The chunk before the last is so many passes ahead. It may wait for the last at either end, or both.
        ahead, below = np.minimum(p - 1.0, 2), self._chunk(both, last) + hop * 2.0
        waits = larger(own * ahead, below + backward * ahead, below * 2.0) - below - own * ahead
        first_group = larger(self._chunk(both, last) * (p - 1.0), own * (p - 1.0) + waits)
        return pace * (1.0 * (layout.micro_batches - p)) + first_group

    def _overhang(self, stage: Any) -> Any:
        """How long a stage goes on after the passes have ended: its last buckets, and its update."""
        layout, backward, buckets = self._layout, self._backward, self._buckets
        layers, is_first = layout.chunk_layers(stage), 1.0 * (stage == 0)
        has_layers, ends_with_loss = 1.0 * (layers > 0), 1.0 * (stage == layout.chunks - 1)
        # The queue of buckets is last idle before the last, a chunk's first layer's, or the very first.
        embedding = (buckets.embedding - backward.embedding) * is_first
        of_chunk = embedding + (buckets.layer - backward.layer) * (1.0 * layers)
        queue = larger(
            buckets.embedding * is_first,
            embedding + buckets.layer * has_layers,
            of_chunk + backward.layer * has_layers,
            of_chunk + buckets.loss * ends_with_loss,
            self._stage(buckets, stage)
            - self._chunk(backward, stage)
            - self._sooner(stage)
            + self._opening(stage),
        )
        drain = self._upto(backward, stage) + self._hop * (1.0 * stage)
        return queue + self._stage(self._closing, stage) - drain

    def _sooner(self, stage: Any) -> Any:
        """From when the last micro-batch comes back to a stage's last chunk until it comes to its first."""
        layout, backward, rounds = self._layout, self._backward, self._layout.chunks - self._layout.pp
        trip = self._upto(backward, stage + rounds + 1) - self._upto(backward, stage + 1)
        own = self._stage(backward, stage) - self._chunk(backward, stage)
        between = own + (self._stage(backward, stage) - self._chunk(backward, stage + rounds)) * (
            layout.pp - 1.0
        )
        return larger(trip + self._hop * (1.0 * rounds), between)

    def _opening(self, stage: Any) -> Any:
        """The backward pass of a stage's last piece, which its first bucket waits for."""
        is_last, has_layers = 1.0 * (stage == self._last), self._layout.stage_layers(stage) > 0
        return self._backward.loss * is_last + self._backward.layer * ((1 - is_last) * has_layers)

    def _stage(self, pieces: Pieces, stage: Any) -> Any:
        return _sum(pieces, self._layout.stage_layers(stage), stage == 0, stage == self._last)

    def _chunk(self, pieces: Pieces, chunk: Any) -> Any:
        return _sum(pieces, self._layout.chunk_layers(chunk), chunk == 0, chunk == self._layout.chunks - 1)

    def _upto(self, pieces: Pieces, chunk: Any) -> Any:
        return _sum(pieces, self._layout.layers_before(chunk), chunk > 0, chunk == self._layout.chunks)


def _sum(pieces: Pieces, layers: Any, embedding: Any, loss: Any) -> Any:
    return pieces.layer * (1.0 * layers) + pieces.embedding * (1.0 * embedding) + pieces.loss * (1.0 * loss)


def _added(a: Pieces, b: Pieces) -> Pieces:
    return Pieces(*(x + y for x, y in zip(a, b, strict=True)))
