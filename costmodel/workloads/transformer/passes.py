"""What a rank does for a layer, the embedding and the loss, in each pass and at the end of the step."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from costmodel.workloads.transformer.layout import FULL, SELECTIVE, JobLayout
from costmodel.workloads.transformer.tasks import Repeated, Task, Waiting, beside, in_turn


class Pieces(NamedTuple):
    """Tasks, or their times."""

    layer: Any
    embedding: Any
    loss: Any


class Passes(NamedTuple):
    """`forward` and `backward` are for each micro-batch.

    Each of `buckets` starts when the last micro-batch's backward pass has left its piece, and the one before
    has ended. `update` and then `gather` follow when all have.
    """

    forward: Pieces
    backward: Pieces
    buckets: Pieces
    update: Pieces
    gather: Pieces


def passes_of(layout: JobLayout, node: int) -> Passes:
    """A collective that a layout does not use takes no time, so it needs no condition here.

    A member of the outermost level has `node` ranks. dp shares its links with any group that leaves it.
    """
    zero, summed = layout.zero, in_turn("tp all_gather", "tp reduce_scatter", "tp all_reduce")
    # Tokens that have been sent to their experts are gathered once for each expert.
    sums = 1 + np.where(layout.ep > 1, layout.model.top_k, 1)
    context = in_turn("cp all_gather", "cp reduce_scatter")

    def of_weights(when: Any, *collectives: str) -> Pieces:
        def of(*whats: str) -> Task:
            return Repeated(when, in_turn(*(f"dp {each} {what}" for what in whats for each in collectives)))

        return Pieces(of("layer", "experts"), of("table"), of("table"))

    def layer(way: str, keys: Task) -> Task:
        on_the_gpu = in_turn(
            beside(f"{way} products beside tp", Repeated(sums, summed)),
            beside(f"{way} attention", keys),
            "ep all_to_all",
            f"{way} layer",
            "ep all_to_all",
        )
        return beside(on_the_gpu, f"{way} launches")

    def leaving(keys: Task) -> Task:
        tp, cp, ep = layout.tp, layout.cp, layout.ep
        return in_turn(
            Repeated(sums * (tp > node), summed),
            Repeated(tp * cp > node, keys),
            Repeated(2 * (tp * cp * ep > node), "ep all_to_all"),
        )

    def delayed(when: Any, others: Task) -> Task:
        return Waiting(Repeated(when & (layout.dp * layout.cp > 1), others))

    ahead = leaving("cp all_gather")
    behind = in_turn(leaving(context), Repeated(layout.recompute == FULL, ahead))
    buckets = of_weights(zero < 2, "all_reduce", "reduce_scatter")
    forward = layer("forward", "cp all_gather")
    again = in_turn(beside("forward attention", "cp all_gather"), "recomputed activations")
    backward = in_turn(
        Repeated(layout.recompute == FULL, forward),
        Repeated(layout.recompute == SELECTIVE, again),
        layer("backward", context),
    )
    # Sharded weights are fetched a layer ahead, and sharded gradients leave a layer behind.
    fetch, scatter = of_weights(zero == 3, "all_gather"), of_weights(zero >= 2, "reduce_scatter")
    weights, gradients = Repeated(zero == 3, "copied weights"), Repeated(zero >= 2, "copied gradients")
    return Passes(
        Pieces(
            beside(in_turn(weights, forward), in_turn(fetch.layer, delayed(zero == 3, ahead))),
            in_turn(fetch.embedding, "forward embedding", "tp reduce_scatter", "tp all_reduce"),
            in_turn("tp all_gather", beside("forward loss", fetch.loss)),
        ),
        Pieces(
            beside(
                in_turn(weights, backward, gradients),
                in_turn(fetch.layer, scatter.layer, delayed(zero >= 2, behind)),
            ),
            in_turn("tp all_gather", "backward embedding", scatter.embedding),
            in_turn(beside("backward loss", scatter.loss), "tp reduce_scatter", "tp all_reduce"),
        ),
        buckets._replace(layer=in_turn(buckets.layer, delayed(zero < 2, behind))),
        Pieces("update layer", "update table", "update table"),
        of_weights((zero == 1) | (zero == 2), "all_gather"),
    )
