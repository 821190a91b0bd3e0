"""The timer of a pipeline: each stage's times, and then a walk of the table for each count of passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from costmodel.inputs.expressions import Scope
from costmodel.inputs.expressions.arithmetic import Value, at_least
from costmodel.programs.counts import value_of
from costmodel.programs.operations import Repeat
from costmodel.programs.passes import MIRROR, Pass
from costmodel.programs.pipeline import Partition, Pipeline, Stage
from costmodel.programs.program import Operation, Program
from costmodel.timing.graphs.measures import Measure, Seconds, Timed
from costmodel.timing.graphs.pass_graph import Span, shape_of
from costmodel.timing.graphs.stages import LAYERS_A_CHUNK, Block, Leaf, StageKind, stage_times
from costmodel.timing.graphs.walk import skips_steady_state, timeline, walk
from costmodel.timing.tape.points import Points
from schedules.arrays import Floats
from schedules.network.switched import Switched

# The error to expect, as shares of the time.
_LOCKSTEP_ERROR = 0.002  # From taking all the ranks of a stage to start each operation together.
_UNEVEN_ERROR = 0.04  # The same, where slow links and late ranks may hold up different ones of them.
_TREND_ERROR = 0.002  # From skipping the steady state.
# And as shares of an operation's own time. Behind a slow link or a late rank, its ranks start it at different
# times, and its messages meet those of other operations. Most of all, a stage may send its gradients to a
# slow mirror that is still summing its own. These were chosen on the jobs of `benchmarks/agreement.py`.
_SLOW_LINK_ERROR, _LATE_RANK_ERROR, _SLOW_MIRROR_ERROR = 0.12, 0.03, 0.4


class PipelineTimer:
    """`levels` has, for each collective and send that may run, the levels that it crosses."""

    def __init__(self, program: Program, pipeline: Pipeline, levels: dict[int, list[int]]) -> None:
        self._program, self._pipeline, self._levels = program, pipeline, levels
        self.contended, network = bool(levels), program.network
        self._sharers = [self._count_sharers(level) for level in range(len(network.names))]
        kinds = list(map(self._kind, pipeline.stages, self._rival_sends()))
        distinct = tuple(dict.fromkeys(kinds))
        operations = tuple(self._described(index, op) for index, op in enumerate(program.operations[:-1]))
        sharers = tuple(zip(network.names, self._sharers, strict=True))
        self._times = stage_times(operations, distinct, sharers)
        inputs = dict(zip(distinct, self._times.stages, strict=True))
        self._stages = tuple(inputs[kind] for kind in kinds)
        self._shape = shape_of(pipeline.schedule, self._stages, pipeline.layers)
        self.measures = list(self._times.measures)
        n_slow = sum(len(topology.named_links) for topology in network.topologies)
        is_uneven = n_slow + bool(program.late) > 1
        self._error = (_UNEVEN_ERROR if is_uneven else _LOCKSTEP_ERROR) if levels else 0

    @cached_property
    def _out_of_step(self) -> dict[Measure, float]:
        """The relative error of each collective and send whose ranks may not start it together."""
        topologies, errors = self._program.network.topologies, {}
        to_mirrors = {stage.sends[MIRROR] for stage in self._pipeline.stages}
        for index, levels in self._levels.items():
            if any(topologies[level].named_links for level in levels):
                errors[Measure(index)] = _SLOW_MIRROR_ERROR if index in to_mirrors else _SLOW_LINK_ERROR
            elif self._program.late:
                errors[Measure(index)] = _LATE_RANK_ERROR
        return {measure: error for measure, error in errors.items() if measure in self._times.measures}

    def timed(self, seconds: Seconds, scope: Scope, with_weights: bool) -> Timed:
        times, points = self._times, self._points(seconds, scope)
        inputs = times.tape.play(points, tuple(times.seconds)).reshape(len(times.seconds), -1)
        time, of_trend = np.empty(points.size), np.zeros(points.size)
        weights = np.empty(inputs.shape if with_weights else (len(inputs), 0))

        for interleave, micro_batches, columns in self._tables(points):
            table = self._shape, interleave, micro_batches
            time[columns], of_inputs = walk(*table, inputs[:, columns], with_weights)
            if with_weights:
                weights[:, columns] = of_inputs
                of_trend[columns] = _TREND_ERROR if skips_steady_state(*table) else 0
        if not with_weights:
            return Timed(time.reshape(points.shape))

        # The walk's weights go back through the stages' times to the measures, and weigh their errors.
        of_input = {f"weight {k}": row.reshape(points.shape) for k, row in enumerate(weights)}
        played = times.tape.play(Points(points.values | of_input), times.weights_and_error)
        error = played[-1, ...] + (time * (of_trend + self._error)).reshape(points.shape)
        of_measures = dict(zip(self.measures, played, strict=False))
        for measure, share in self._out_of_step.items():
            error = error + share * np.abs(of_measures[measure] * seconds[measure])
        return Timed(time.reshape(points.shape), of_measures, error)

    def slopes(self, seconds: Seconds, scope: Scope) -> Seconds:
        return self.timed(seconds, scope, True).weights or {}

    def busiest_stage(self, seconds: Seconds, scope: Scope) -> Floats:
        """How long the stage with the most work is at it, if it never waits."""
        points, pipeline, n_stages = self._points(seconds, scope), self._pipeline, len(self._stages)
        inputs = self._times.tape.play(points, tuple(self._times.seconds))
        partition = Partition(pipeline.layers, n_stages, points.values["interleave"])
        is_mirrored, busiest = pipeline.schedule.is_mirrored, np.zeros(points.shape)
        through_a_piece = points.values["micro_batches"] / (2 if is_mirrored else 1)
        for s in pipeline.stages_that_may_be_busiest:
            stage, counts = self._stages[s], partition.pieces_of_stage(s, is_mirrored)
            forward, backward, update = (
                sum(n * inputs[k] for k, n in zip(pieces, counts, strict=True))
                for pieces in (stage.passes[Pass.FORWARD], stage.passes[Pass.BACKWARD], stage.update)
            )
            work = inputs[stage.start] + through_a_piece * (forward + backward) + update
            busiest = np.maximum(busiest, work)
        return busiest

    def timeline(self, seconds: Seconds, scope: Scope) -> list[Span]:
        """At one point."""
        points = self._points(seconds, scope)
        ((interleave, micro_batches, _),) = self._tables(points)
        return timeline(
            self._shape,
            interleave,
            micro_batches,
            self._times.tape.play(points, tuple(self._times.seconds)).ravel(),
        )

    def _points(self, seconds: Seconds, scope: Scope) -> Points:
        pipeline = self._pipeline
        interleave, micro_batches = (
            value_of(n, scope) for n in (pipeline.interleave, pipeline.micro_batches)
        )
        values = {str(measure): value for measure, value in seconds.items()}
        for count in self._times.counts:
            is_layers = count == LAYERS_A_CHUNK
            values[str(count)] = (
                pipeline.layers / (len(self._stages) * interleave) if is_layers else value_of(count, scope)
            )
        return Points(values | {"interleave": interleave, "micro_batches": micro_batches})

    def _tables(self, points: Points) -> Iterator[tuple[int, int, Any]]:
        """Each distinct count of chunks on a stage and of micro-batches, with the points that have it."""
        keys = (points.values["interleave"] * 2**32 + points.values["micro_batches"]).astype(np.int64)
        if not np.ptp(keys):
            yield *divmod(int(keys.flat[0]), 2**32), slice(None)
            return
        keys = np.broadcast_to(keys, points.shape).ravel()
        order = np.argsort(keys, kind="stable")
        for columns in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield *divmod(int(keys[columns[0]]), 2**32), columns

    def _described(self, index: int, operation: Operation) -> Block | Leaf:
        if isinstance(operation, Repeat):
            return Block(tuple((run.operation, run.after) for run in operation.runs), operation.times)
        return Leaf(tuple(self._program.network.names[k] for k in self._levels.get(index, ())))

    def _kind(self, stage: Stage, rival_sends: tuple[Value, Value]) -> StageKind:
        program, ranks = self._program, self._program.sets[stage.on]
        late = tuple(rank for rank in program.late if rank in ranks)
        forward, backward = (max(self._levels.get(send, [-1])) for send in stage.sends[:MIRROR])
        # Through a switch a rank has one link for all its messages. With two stages both go the same way.
        is_one_port = (
            isinstance(program.network.topologies[forward], Switched) or len(self._pipeline.stages) == 2
        )
        return StageKind(stage._replace(on=0), late, forward == backward >= 0 and is_one_port, rival_sends)

    def _count_sharers(self, level: int) -> float:
        """How many stages use one member's link on one rail.

        None share it if each stage has whole links. Otherwise at least two meet on some link.
        """
        program, stages = self._program, self._pipeline.stages
        if len(stages) == 1:
            return 1
        links = program.network.fabrics[level].port(np.array([program.sets[stage.on] for stage in stages]))
        of_all_stages = np.bincount(links.ravel())
        of_one_stage = np.max([np.bincount(row, minlength=len(of_all_stages)) for row in links], axis=0)
        if (of_one_stage == of_all_stages).all():
            return 1
        return min(len(stages), max(2, float(of_all_stages.max() / of_one_stage.max())))

    def _rival_sends(self) -> list[tuple[Value, Value]]:
        """For each stage's two sends: the traffic of other stages' sends on the same link, over its own."""
        program, stages = self._program, self._pipeline.stages
        rivals: list[list[Value]] = [[0, 0] for _ in stages]
        for level, fabric in enumerate(program.network.fabrics):
            if self._sharers[level] == 1:
                continue
            # By stage and direction, how many of its ranks send on each link of the level.
            ranks_on: dict[tuple[int, int], Counter[int]] = {}
            for s, stage in enumerate(stages):
                ranks = program.sets[stage.on]
                for direction, onward in enumerate((1, -1)):
                    peers = program.sets[stages[(s + onward) % len(stages)].on]
                    leaving = ranks[fabric.position(ranks) != fabric.position(peers)]
                    ranks_on[s, direction] = Counter(fabric.port(leaving).tolist())
            round_the_end = (len(stages) - 1, 0), (0, 1)  # These run only with interleaving.
            for (s, direction), mine in ranks_on.items():
                if mine:
                    others = {key: links for key, links in ranks_on.items() if key[0] != s}
                    link = max(
                        mine, key=lambda link: mine[link] + sum(each[link] for each in others.values())
                    )
                    always = sum(links[link] for key, links in others.items() if key not in round_the_end)
                    at_ends = sum(links[link] for key, links in others.items() if key in round_the_end)
                    interleaved = at_ends * at_least(self._pipeline.interleave, 2) if at_ends else 0
                    rivals[s][direction] = (always + interleaved) / mine[link]
        return [(forward, backward) for forward, backward in rivals]
