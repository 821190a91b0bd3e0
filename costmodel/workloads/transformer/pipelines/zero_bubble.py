"""ZB-H1 (Qi and others, arXiv 2401.10241): 1F1B, with the weights' gradients put off to fill its bubble.

No other stage waits for those, W of a backward pass's B. So with p stages the bubble shrinks from
(p - 1)(F + B) to (p - 1)(F + B - 2W), and no stage holds more micro-batches than the first does in 1F1B.
"""

from __future__ import annotations

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value, smaller
from costmodel.programs.passes import Pass, Passes
from costmodel.workloads.transformer.pipelines.in_groups import in_groups
from costmodel.workloads.transformer.pipelines.one_f_one_b import OneFOneB


class ZeroBubble(OneFOneB):
    splits_backward = True
    paired_backward = Pass.INPUTS

    def passes(self, stage: int, n_stages: int, interleave: int, micro_batches: int) -> Passes:
        """As in 1F1B, but on stage s the weights' passes run s micro-batches behind the inputs'."""
        total = micro_batches * interleave
        ahead = int(self.warm_up(stage, n_stages, interleave, micro_batches))
        behind = min(stage, total)
        kinds, firsts_of_pairs = [Pass.FORWARD] * ahead, []
        for nth in range(total):
            if nth + ahead < total:
                firsts_of_pairs.append(len(kinds))
                kinds.append(Pass.FORWARD)
            kinds.append(Pass.INPUTS)
            if nth >= behind:
                kinds.append(Pass.WEIGHTS)
        kinds += [Pass.WEIGHTS] * behind
        passes = in_groups(np.array(kinds), stage, n_stages, interleave)
        passes.starts_pair[firsts_of_pairs] = True
        return passes

    def live_passes(self, stage: Value, n_stages: int, interleave: Value, micro_batches: Value) -> Value:
        """A pass that is put off keeps its inputs and its outputs' gradients: about what it held before."""
        in_1f1b = super().live_passes(stage, n_stages, interleave, micro_batches)
        return smaller(in_1f1b + stage, micro_batches * interleave)
