"""Every layout of a job on some GPUs, as arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from costmodel.workloads.transformer.layout import JobLayout
from schedules.arrays import Ints
from schedules.errors import InputError

SEARCHED = (
    "tp",
    "pp",
    "dp",
    "cp",
    "ep",
    "micro_batch",
    "interleave",
    "sequence_parallel",
    "recompute",
    "zero",
)
LEAST_CONTEXT = 1024  # The fewest tokens of a sequence on one rank, unless cp is given.
MAX_LAYOUTS = 3_000_000


def every_layout(job: JobLayout, gpus: int, given: Mapping[str, Sequence[int]]) -> JobLayout:
    """Every valid layout, as one `JobLayout` of arrays. A key that is `given` takes only those values."""
    model = job.model
    table: dict[str, Ints] = {}

    def widen(key: str, values: Any, keeps: Callable[..., Any] = lambda **_: True) -> None:
        """Pair each row with each value, and keep the pairs for which `keeps` is true."""
        values = np.array(given.get(key, values), np.int64)
        count = len(next(iter(table.values()))) if table else 1
        pairs = {name: column[:, None] for name, column in table.items()} | {key: values}
        rows, picks = np.nonzero(np.broadcast_to(keeps(**pairs), (count, len(values))))
        if len(rows) > MAX_LAYOUTS:
            raise InputError(f"there are more than {MAX_LAYOUTS:,} layouts. Fix a key, such as training.cp.")
        table.update({name: column[rows] for name, column in table.items()} | {key: values[picks]})

    def batches(dp: Ints, micro_batch: Ints, **_: Ints) -> Any:
        return job.global_batch / (dp * micro_batch)

    widen("tp", _divisors(math.gcd(gpus, model.heads)))
    widen("cp", [cp for cp in _divisors(gpus) if cp == 1 or job.seq >= cp * LEAST_CONTEXT])
    widen("pp", _divisors(gpus), lambda tp, cp, pp: gpus % (tp * cp * pp) == 0)
    widen("dp", _divisors(gpus), lambda tp, cp, pp, dp: tp * cp * pp * dp == gpus)
    widen("ep", _divisors(model.experts), lambda tp, cp, dp, ep, **_: tp * cp * dp % ep == 0)
    widen("micro_batch", _divisors(job.global_batch), lambda **keys: batches(**keys) % 1 == 0)
    # Splitting the sequence too costs no more bytes and saves memory, so it is on wherever it can be.
    widen(
        "sequence_parallel",
        (0, 1),
        lambda tp, cp, sequence_parallel, **_: (
            ("sequence_parallel" in given) | (sequence_parallel == ((tp > 1) & (job.seq % (tp * cp) == 0)))
        ),
    )
    widen("zero", range(4), lambda zero, dp, cp, **_: ("zero" in given) | (zero == 0) | (dp * cp > 1))
    widen(
        "interleave",
        range(1, model.layers // 2 + 2),
        lambda pp, interleave, **keys: (
            (pp * interleave <= model.layers + 2)
            & ((interleave == 1) | ((pp > 1) & (batches(**keys) % pp == 0)))
        ),
    )
    widen("recompute", range(3))
    columns: dict[str, Any] = {**table, "sequence_parallel": table["sequence_parallel"] > 0}
    layouts = replace(job, **columns)
    return layouts.take(~np.logical_or.reduce([is_broken for is_broken, _ in layouts.faults()]))


def _divisors(n: int) -> list[int]:
    small = [k for k in range(1, math.isqrt(n) + 1) if n % k == 0]
    return sorted({*small, *(n // k for k in small)})
