"""1F1B, plain or interleaved, as Megatron-LM runs it (Narayanan and others, arXiv 2104.04473).

With p stages of v chunks, the bubble is (p - 1)(F + B) / v. Plain, the first stage holds p micro-batches.
"""

from __future__ import annotations

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value, at_least, smaller, where
from costmodel.programs.passes import Pass, Passes, PipelineSchedule
from costmodel.workloads.transformer.pipelines.in_groups import in_groups


class OneFOneB(PipelineSchedule):
    def passes(self, stage: int, n_stages: int, interleave: int, micro_batches: int) -> Passes:
        """Forward passes to warm up, then one forward and one backward in turn, then the rest backward."""
        ahead = int(self.warm_up(stage, n_stages, interleave, micro_batches))
        in_turn = micro_batches * interleave - ahead
        kinds = np.concatenate(
            (
                np.full(ahead, Pass.FORWARD),
                np.tile([Pass.FORWARD, Pass.BACKWARD], in_turn),
                np.full(ahead, Pass.BACKWARD),
            )
        )
        passes = in_groups(kinds, stage, n_stages, interleave)
        passes.starts_pair[ahead : ahead + 2 * in_turn : 2] = True
        return passes

    def warm_up(self, stage: Value, n_stages: int, interleave: Value, micro_batches: Value) -> Value:
        """The forward passes that a stage runs before it starts to take turns."""
        later_stages = n_stages - 1 - stage
        wanted = where(at_least(interleave, 2), 2 * later_stages + (interleave - 1) * n_stages, later_stages)
        if self.overlaps:  # One more, so that no backward pass needs the forward pass that runs beside it.
            wanted = wanted + 1
        return smaller(wanted, micro_batches * interleave)

    def live_passes(self, stage: Value, n_stages: int, interleave: Value, micro_batches: Value) -> Value:
        ahead = self.warm_up(stage, n_stages, interleave, micro_batches)
        if self.overlaps and not self.splits_backward:
            return ahead  # In a pair, the backward pass frees a layer for each that the forward pass adds.
        return smaller(ahead + 1, micro_batches * interleave)
