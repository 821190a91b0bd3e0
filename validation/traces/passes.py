"""A training step that is too large to simulate, as the model's times for each stage's passes."""

from __future__ import annotations

from costmodel.planning.pictures import priced_step
from costmodel.studies import Study
from validation.engine import Simulated
from validation.traces.records import Slice, Trace, Track


def trace_of_passes(study: Study, title: str) -> Trace:
    """The first rank of each stage stands for it, with a track of passes and one of gradients."""
    results, _, layout = priced_step(study)
    spans, tracks = results.step().timeline(), dict[tuple[int, bool], Track]()
    for span in spans:
        rank, is_sent = span.stage * (layout.gpus // layout.pp), span.kind == "gradients"
        details = {"stage": span.stage} | span.about
        track = tracks.setdefault((rank, is_sent), Track(rank, "gradients" if is_sent else "passes", []))
        track.slices.append(Slice(span.kind, span.kind, span.start, span.end, False, details))
    return Trace(title, Simulated(max(span.end for span in spans), True), [tracks[k] for k in sorted(tracks)])
