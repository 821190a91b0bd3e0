"""A trace in Chrome's JSON format, which Perfetto opens."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

from costmodel.outputs.files import replacing
from validation.traces.records import Slice, Trace


def write_chrome_trace(trace: Trace, path: str | os.PathLike[str]) -> None:
    """Ranks are processes and tracks are threads. An arrow leads from each send to its receive."""
    about = json.dumps({"title": trace.title, "time_s": trace.run.time})
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(f'{{"displayTimeUnit": "ns", "otherData": {about}, "traceEvents": [')
        for index, event in enumerate(_events(trace)):
            file.write((",\n" if index else "\n") + json.dumps(event))
        file.write("\n]}\n")


def _events(trace: Trace) -> Iterator[dict[str, Any]]:
    # Viewers take process 0 for the idle task, and a thread with a process's number for its main thread.
    ranks = sorted({track.rank for track in trace.tracks})
    for rank in ranks:
        yield from _naming("process", f"rank {rank}", rank, {"pid": rank + 1})
    for index, track in enumerate(trace.tracks):
        ids = {"pid": track.rank + 1, "tid": ranks[-1] + 2 + index}
        yield from _naming("thread", track.name, index, ids)
        for piece in track.slices:
            yield from _slice_events(piece, ids)


def _naming(kind: str, name: str, order: int, ids: dict[str, int]) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": f"{kind}_name", **ids, "args": {"name": name}}
    yield {"ph": "M", "name": f"{kind}_sort_index", **ids, "args": {"sort_index": order}}


def _slice_events(piece: Slice, ids: dict[str, int]) -> Iterator[dict[str, Any]]:
    # Viewers count whole nanoseconds. Rounding both ends here keeps neighbours from overlapping there.
    start, end = round(piece.start * 1e9), round(piece.end * 1e9)
    at = {**ids, "ts": start / 1000}
    args = {**piece.details, "start_s": piece.start, "end_s": piece.end, "critical": piece.critical}
    if piece.arrival is not None:
        args["arrival_s"] = piece.arrival
    yield {
        "ph": "X",
        "name": piece.name,
        "cat": piece.category,
        **at,
        "dur": (end - start) / 1000,
        "args": args,
    }
    arrow = {"name": "message", "cat": "message", **at}
    if piece.sends is not None:
        yield {"ph": "s", "id": piece.sends, **arrow}
    if piece.receives is not None:
        yield {"ph": "f", "bp": "e", "id": piece.receives, **arrow}
