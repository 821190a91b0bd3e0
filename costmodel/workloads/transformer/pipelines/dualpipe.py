"""DualPipe (DeepSeek-V3, arXiv 2412.19437): half of the micro-batches enter at each end of the pipeline.

So each stage holds its mirror's layers too, and runs a forward pass of one direction together with a backward
pass of the other, in a time F&B. With p stages the bubble is (p / 2 - 1)(F&B + B - 3W), where W is the part
of a backward pass for the weights. Each stage holds p + 1 micro-batches.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from costmodel.inputs.expressions.arithmetic import Value
from costmodel.programs.passes import Pass, Passes, PipelineSchedule


class DualPipe(PipelineSchedule):
    splits_backward = True
    sends_after_pair = True
    is_mirrored = True

    def passes(self, stage: int, n_stages: int, interleave: int, micro_batches: int) -> Passes:
        """F is forward, B backward, and F&B a pair. I is B without its weights, which W then takes in turn.

        Direction 0 is that of the micro-batches that enter at the nearer end.
        """
        from_end = min(stage, n_stages - 1 - stage)
        to_middle = n_stages // 2 - 1 - from_end
        steady = ["F0&", "B1", "F1&", "B0"] * (micro_batches // 2 - n_stages + from_end + 1)
        if to_middle == 0:
            steady[0] = "F0"  # The two stages in the middle wait for each other's first forward pass.
        draining = ["B1", "B0"] * (from_end + 1)
        draining[from_end + 1 :] = [each.replace("B", "I") for each in draining[from_end + 1 :]]
        order = [
            *["F0", "F0"] * to_middle,
            *["F0", "F1"] * (from_end + 1),
            *["I1", "W", "F1"] * to_middle,
            *steady,
            *["B1", "F1&", "B0"] * to_middle,
            *draining,
            *["W", "I0"] * to_middle,
            *["W"] * (from_end + 1),
        ]
        return _numbered(order, stage, n_stages)

    def live_passes(self, stage: Value, n_stages: int, interleave: Value, micro_batches: Value) -> Value:
        return n_stages + 1

    def faults(self, n_stages: Any, interleave: Any, micro_batches: Any) -> Iterator[tuple[Any, str]]:
        yield n_stages % 2 > 0, "dualpipe needs an even pp, and pp is {0.pp}"
        yield interleave > 1, "dualpipe does not interleave, and interleave is {0.interleave}"
        yield (
            (micro_batches % 2 > 0) | (micro_batches < 2 * n_stages),
            "dualpipe needs an even count of micro-batches, at least twice pp {0.pp}, "
            "and there are {0.micro_batches:.0f}",
        )


def _numbered(order: list[str], stage: int, n_stages: int) -> Passes:
    """Even micro-batches enter at the first stage, and odd ones at the last."""
    kinds = {"F": Pass.FORWARD, "B": Pass.BACKWARD, "I": Pass.INPUTS}
    rows, n_done, put_off = [], Counter[tuple[int, bool]](), deque[tuple[int, int]]()
    for each in order:
        if each == "W":
            rows.append((Pass.WEIGHTS, *put_off.popleft()))
            continue
        kind, end = kinds[each[0]], int(each[1]) ^ (stage >= n_stages // 2)
        chunk, micro_batch = (stage, n_stages - 1 - stage)[end], 2 * n_done[end, kind == Pass.FORWARD] + end
        n_done[end, kind == Pass.FORWARD] += 1
        rows.append((kind, chunk, micro_batch))
        if kind == Pass.INPUTS:
            put_off.append((chunk, micro_batch))
    kind_of_row, chunks, micro_batches = np.array(rows).T
    return Passes(kind_of_row, chunks, micro_batches, np.array([each.endswith("&") for each in order]))
