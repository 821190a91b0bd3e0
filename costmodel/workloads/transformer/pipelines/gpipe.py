"""GPipe: every forward pass, and then every backward pass (Huang and others, arXiv 1811.06965).

With p stages of v chunks, the bubble is (p - 1)(F + B) / v. A stage holds the activations of the whole batch.
"""

from __future__ import annotations

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value
from costmodel.programs.passes import Pass, Passes, PipelineSchedule
from costmodel.workloads.transformer.pipelines.in_groups import in_groups


class GPipe(PipelineSchedule):
    def passes(self, stage: int, n_stages: int, interleave: int, micro_batches: int) -> Passes:
        kinds = np.repeat([Pass.FORWARD, Pass.BACKWARD], micro_batches * interleave)
        return in_groups(kinds, stage, n_stages, interleave)

    def live_passes(self, stage: Value, n_stages: int, interleave: Value, micro_batches: Value) -> Value:
        return micro_batches * interleave

    def live_losses(self, micro_batches: Value) -> Value:
        return micro_batches
