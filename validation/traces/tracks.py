"""A timeline sorted into tracks: for each rank its lanes, its outgoing channels and its slot writes."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from costmodel.planning.pictures import priced_step
from costmodel.programs.job import Job
from costmodel.studies import Study, StudySource, load_study
from costmodel.studies.training import TRAINING
from costmodel.sweeps.sweeper import Sweeper, with_best_layouts
from schedules.errors import InputError, TooLarge
from validation.engine import EventEngine, Interval, Simulated
from validation.engine.layout import Channel
from validation.engine.parameters import Parameters
from validation.points import chosen_job, design_of, point_name
from validation.traces.records import Slice, Trace, Track

_LANE, _CHANNEL, _WRITES = range(3)


def trace(study: StudySource, overrides: Mapping[str, Any] | None = None) -> Trace:
    """Simulate a study of one point; with `auto`, the job that the model chooses.

    A training step that is too large for that gets the model's passes, with a warning.
    Raises `InputError` if the study has several points, or if its point is infeasible.
    """
    study = with_best_layouts(load_study(study, overrides))
    design = design_of(study)
    where = f"on {design.machine.name}" + (f" ({point_name(study)})" if study.axes else "")
    is_step = TRAINING in design.settings  # A step may be too large to simulate, so ask the model if it fits.
    job = design.jobs[0] if len(design.jobs) == 1 and not is_step else _models_choice(study)
    try:
        engine = EventEngine(job)
    except TooLarge:
        if not is_step:
            raise
        warnings.warn("the step is too large to simulate, so these are the model's passes.", stacklevel=2)
        return _trace_of_passes(study, f"{study.name} {where}")
    run = engine.run()
    if run.reason:
        raise InputError(f"there is nothing to trace: {run.reason}.")
    what = f"{engine.job.label} {design.collective}" if design.collective else study.name
    return Trace(f"{what} {where}", run, _Sorter(engine, run).tracks())


def _models_choice(study: Study) -> Job:
    sweeper = Sweeper(study)
    (key,) = sweeper.structures.designs
    results = sweeper.price(key, sweeper.values([np.zeros(1, int)] * len(study.axes)))
    job = chosen_job(sweeper.choice(key).jobs, results)
    if job is None:
        raise InputError(f"there is nothing to trace: {results['reason'].item()}.")
    return job


class _Sorter:
    def __init__(self, engine: EventEngine, run: Simulated) -> None:
        self.layout = layout = engine.layout
        self.run, self.parameters = run, Parameters(layout, {})
        self.critical = set(map(id, run.critical_path))
        self.arrivals = {span.step: span.end for span in run.timeline if span.activity == "flight"}
        self.messages = {m.sends[0]: (channel, m) for channel in layout.channels for m in channel.messages}

    def tracks(self) -> list[Track]:
        by_track: dict[tuple[int, int, int, int], list[Slice]] = defaultdict(list)
        writes: dict[int, list[Slice]] = defaultdict(list)
        layout = self.layout
        for span in self.run.timeline:
            if span.activity == "drain":
                for key, piece in self.drains(span):
                    by_track[key].append(piece)
            elif span.activity == "write" and span.end > span.start:
                writes[layout.rank[span.step]].append(self.slice(span))
            elif span.activity not in ("start", "flight", "write"):
                by_track[layout.rank[span.step], _LANE, layout.lane[span.step], 0].append(self.slice(span))
        for rank, pieces in writes.items():
            for row, packed in enumerate(_pack(pieces)):
                by_track[rank, _WRITES, row, 0] = packed
        return [Track(key[0], _track_name(*key[1:]), by_track[key]) for key in sorted(by_track)]

    def slice(self, span: Interval) -> Slice:
        layout, step = self.layout, span.step
        name, details = span.activity, self.details(step)
        if span.activity in ("read", "write"):
            source = "the network" if layout.peer[step] < 0 else f"rank {layout.peer[step]}"
            name = f"{'receive' if span.activity == 'read' else 'write'} from {source}"
            details["bytes"] = self.parameters.amount(layout.send_of[step])
        elif span.activity in ("load", "store", "reduce"):
            details["bytes"] = self.parameters.amount(step)
        category = {"read": "slot read", "write": "slot write"}.get(span.activity, span.activity)
        receives = step if span.activity == "read" else None
        return Slice(
            name, category, span.start, span.end, id(span) in self.critical, details, receives=receives
        )

    def drains(self, span: Interval) -> Iterator[tuple[tuple[int, int, int, int], Slice]]:
        """A message on its sender's channel, or an in-network step on each member's."""
        layout = self.layout
        channel, message = self.messages[span.step]
        receives = {layout.rank[step]: step for step in message.receives}
        for send in message.sends:
            rank, peer = layout.rank[send], layout.peer[send]
            piece = Slice(
                "in-network step" if channel.in_network else f"send to rank {peer}",
                f"send over {self.outermost_level(channel)}" if channel.links else "send within a rank",
                span.start,
                span.end,
                id(span) in self.critical,
                self.details(send) | {"bytes": self.parameters.amount(send)},
                self.arrivals[span.step],
                sends=receives[rank if channel.in_network else peer],
            )
            yield (rank, _CHANNEL, peer, int(layout.schedule.channel[send])), piece

    def details(self, step: int) -> dict[str, Any]:
        schedule = self.layout.schedule
        return {"step": step, "phase": schedule.phases[schedule.phase[step]]}

    def outermost_level(self, channel: Channel) -> str:
        level = max(self.layout.link_kinds[link].level for link in channel.links)
        return self.layout.job.machine.levels[level].name


def _pack(pieces: list[Slice]) -> list[list[Slice]]:
    """Slices that may overlap, in as few rows as keep them apart."""
    rows: list[list[Slice]] = []
    for piece in sorted(pieces, key=lambda piece: piece.start):
        row = next((row for row in rows if row[-1].end <= piece.start), None)
        if row is None:
            rows.append([piece])
        else:
            row.append(piece)
    return rows


def _track_name(kind: int, place: int, number: int) -> str:
    if kind == _CHANNEL:
        return "to the switch" if place < 0 else f"channel {number} to rank {place}"
    return f"lane {place}" if kind == _LANE else f"slot writes {place}"


def _trace_of_passes(study: Study, title: str) -> Trace:
    """The first rank of each stage stands for it, with a track of passes and one of gradients."""
    results, _, _ = priced_step(study)
    spans, program = (
        results.step().timeline(),
        results.outcome.choice.jobs[int(results.outcome.winner)].program,
    )
    assert program is not None
    tracks: dict[tuple[int, bool], Track] = {}
    for span in spans:
        rank, is_sent = int(program.sets[span.stage + 1][0]), span.kind == "gradients"
        details = {"stage": span.stage} | span.about
        track = tracks.setdefault((rank, is_sent), Track(rank, "gradients" if is_sent else "passes", []))
        track.slices.append(Slice(span.kind, span.kind, span.start, span.end, False, details))
    return Trace(title, Simulated(max(span.end for span in spans), True), [tracks[k] for k in sorted(tracks)])
