"""Tensors' shards and each memory's use, as tables of text."""

from __future__ import annotations

import math
from collections.abc import Sequence

from costmodel.inputs.units import format_size
from costmodel.outputs.readable import aligned
from costmodel.workloads.tensors.survey import Survey


def describe(survey: Survey, most: int | None = None) -> list[str]:
    """Lines of text, with at most `most` shards for each tensor."""
    lines = []
    for tensor in survey.tensors:
        rows = [
            (rank, *p.position, _span(p.rows), _span(p.cols), p.offset_bytes, p.nbytes)
            for rank, p in zip(tensor.ranks[:most], tensor.parts, strict=False)
        ]
        header = ("rank", *tensor.policies, "rows", "columns", "offset_bytes", "nbytes")
        lines += [tensor.summary, *_table(header, rows)]
        if more := len(tensor.parts) - len(rows):
            lines.append(f"  ... and {more:,} more shards")
        lines.append("")
    if not survey.memories:
        return [*lines, "The machine has no memories."]
    uses = [
        (use.memory, use.per, format_size(use.used), _size(use.capacity), _size(use.capacity - use.used))
        for use in survey.memories
    ]
    title = "The fullest copy of each memory, before receive slots:"
    return [*lines, title, *_table(("memory", "per", "used", "capacity", "free"), uses)]


def _span(span: range) -> str:
    return f"{span.start}:{span.stop}"


def _size(size: float) -> str:
    if math.isinf(size):
        return "unlimited"
    return f"-{format_size(-size)}" if size < 0 else format_size(size)


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    return aligned([header, *rows], range(len(header)), "  ").splitlines()
