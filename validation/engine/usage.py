"""What a schedule moves and computes, counted message by message and step by step."""

from __future__ import annotations

from collections import defaultdict

from schedules.steps.schedule import Kind
from validation.engine.figures import Figures
from validation.engine.layout import Layout


def count_usage(layout: Layout, figures: Figures) -> dict[str, float]:
    """By "LEVEL.bytes", "MEMORY.bytes", "host.bytes", "reduce.bytes" and "compute.operations"."""
    used, buffer = defaultdict[str, float](float), layout.job.buffer_kind
    for channel in layout.channels:
        size = sum(figures.amount(message.sends[0]) for message in channel.messages)
        for link in channel.links:
            used[f"{figures.links[link].level}.bytes"] += size
        if buffer:  # Each receiver writes a message to a slot, and reads it.
            used[f"{buffer}.bytes"] += 2 * size * len(channel.messages[0].receives)
    for step, kind in enumerate(layout.kind):
        if kind in (Kind.LOAD, Kind.STORE):
            used[f"{layout.memory_of(step).name}.bytes"] += figures.amount(step)
        elif kind in (Kind.REDUCE, Kind.COMPUTE):
            used["reduce.bytes" if kind == Kind.REDUCE else "compute.operations"] += figures.amount(step)
    return used
