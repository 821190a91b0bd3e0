"""What a search found, in words."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from costmodel.deploying.loads import Targets
from costmodel.inputs.units import format_size, format_time
from costmodel.outputs.wording import counted
from costmodel.programs.mix import Limit
from costmodel.workloads.transformer.serving.deployment import Workers

Row = Mapping[str, Any]
_NEARLY_FULL = 0.9
_PARTS = {"compute": "computing", "launch": "the fixed times of kernels and the host"}


def on_the_best(best: Row, n_meeting: int, n_tried: int, targets: Targets, parts: Mapping[str, float]) -> str:
    """`parts` are the shares of a request's time, by the names of a breakdown."""
    meet = (
        "can run"
        if targets == (math.inf, math.inf)
        else f"{'meets' if n_meeting == 1 else 'meet'} the targets"
    )
    largest = sorted(parts, key=parts.__getitem__, reverse=True)[:3]
    shares = ", ".join(f"{parts[part]:.0%} to {_PARTS.get(part, part)}" for part in largest)
    return (
        f"{n_meeting:,} of {counted(n_tried, 'layout')} {meet}. The best is {_deployment(best)}.\n"
        f"{_service(best)}\n"
        f"It is limited by {_limit(best, targets)}. Of a request's time, it gives {shares}."
    )


def on_the_nearest_miss(nearest: Row, n_tried: int, targets: Targets) -> str:
    misses = [
        f"{key} is {_excess(nearest[f'{key}_s'] / target)} its target of {format_time(target)}"
        for key, target in targets._asdict().items()
        if nearest[f"{key}_s"] > target
    ]
    return (
        f"None of {counted(n_tried, 'layout')} meets the targets. The nearest is {_deployment(nearest)}.\n"
        f"{_service(nearest)}\nIts {' and its '.join(misses)}."
    )


def on_the_least_shortfall(shortfalls: Mapping[Workers, Limit]) -> str:
    layout = min(shortfalls, key=lambda each: shortfalls[each].excess)
    limit = shortfalls[layout]
    return (
        f"No layout fits in memory. The nearest is {_layout(layout)}, where {limit.reason}: each rank is "
        f"{format_size(limit.excess)} short. Take more GPUs, or a narrower weights_dtype or kv_dtype."
    )


def _excess(ratio: float) -> str:
    return f"{ratio:,.1f} times" if ratio >= 2 else f"{ratio - 1:.1%} over"


def _limit(best: Row, targets: Targets) -> str:
    if best["next tpot_s"] > targets.tpot:
        return "the target for each later token, which more clients would miss"
    if best["next ttft_s"] > targets.ttft:
        return "the target for the first token, which more clients would miss"
    if best["concurrency"] >= _NEARLY_FULL * best["capacity"]:
        if best["capacity"] < best["max_concurrency"]:
            return "the scheduler's max_sequences and max_batch_tokens"
        return f"memory: the caches hold {counted(int(best['max_concurrency']), 'request')}"
    return "prefill, which has no room for more prompts"


def _service(row: Row) -> str:
    return (
        f"With {counted(int(row['concurrency']), 'client')} it gives {row['tokens_per_s_per_gpu']:,.1f} "
        f"tokens a second for each GPU. The first token takes {format_time(row['ttft_s'])}, "
        f"and each later one {format_time(row['tpot_s'])}."
    )


def _deployment(row: Row) -> str:
    decode, prefill = (
        Workers(*(int(row[prefix + key]) for key in Workers._fields)) for prefix in ("", "prefill.")
    )
    overlap = ", with overlap" if row["overlap"] else ""
    if not prefill.workers:
        return f"{counted(decode.workers, 'worker')} of {_layout(decode)}{overlap}"
    return (
        f"{counted(decode.workers, 'decode worker')} of {_layout(decode)}, "
        f"and {counted(prefill.workers, 'prefill worker')} of {_layout(prefill)}{overlap}"
    )


def _layout(workers: Workers) -> str:
    counts = workers._replace(workers=1)._asdict().items()
    return " ".join(f"{key} {count}" for key, count in counts if count > 1 or key == "tp")
