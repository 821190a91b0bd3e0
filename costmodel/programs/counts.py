"""How often the operations of a pipeline or a task graph run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache

import numpy as np

from costmodel.inputs.expressions import Expr, Scope, evaluate
from costmodel.inputs.expressions.arithmetic import Value, at_least
from costmodel.programs.operations import Repeat
from costmodel.programs.passes import MIRROR, NEXT, PREVIOUS
from costmodel.programs.pipeline import Partition, Pipeline
from costmodel.programs.program import Program

Counts = dict[int, Value]  # By the index of an operation that is no block.


def counts_in_block(program: Program, index: int) -> Counts:
    block = program.operations[index]
    if not isinstance(block, Repeat):
        return {index: 1}
    counts: Counts = defaultdict(int)
    for run in block.runs:
        _add(counts, counts_in_block(program, run.operation), block.times)
    return counts


@lru_cache(maxsize=64)
def where_needed(program: Program) -> Counts:
    """For each operation, a number or an expression that is 0 just where it never runs."""
    pipeline = program.graph
    if not isinstance(pipeline, Pipeline):
        return dict.fromkeys(range(len(program.operations)), 1)
    needed: Counts = defaultdict(int)
    stages, last = pipeline.stages, len(pipeline.stages) - 1
    conditions: dict[int, dict[Value, None]] = defaultdict(dict)  # Each operation runs where any is not 0.

    @cache
    def visit(index: int, condition: Value) -> None:
        if not isinstance(block := program.operations[index], Repeat):
            conditions[index][condition] = None
            return
        if isinstance(block.times, Expr):
            condition = condition * block.times
        for run in block.runs if block.times != 0 else ():
            visit(run.operation, condition)

    for stage in stages:
        for block in stage.blocks:
            visit(block, 1)
    needed |= {index: 1 if 1 in any_of else sum(any_of) for index, any_of in conditions.items()}
    # The sends between the last stage and the first are for interleaving.
    round_the_end = stages[last].sends[NEXT], stages[0].sends[PREVIOUS]
    needed |= dict.fromkeys(round_the_end, at_least(pipeline.interleave, 2))
    needed |= dict.fromkeys((stage.sends[NEXT] for stage in stages[:last]), 1)
    needed |= dict.fromkeys((stage.sends[PREVIOUS] for stage in stages[1:]), 1)
    needed |= dict.fromkeys((stage.sends[MIRROR] for stage in stages), 1)
    return needed


def counts_by_stage(program: Program, pipeline: Pipeline, scope: Scope) -> list[Counts]:
    """How often each stage runs each block and each send in a step, at the points of `scope`.

    Every micro-batch is counted with the blocks of the steady state.
    """
    interleave, micro_batches = (value_of(v, scope) for v in (pipeline.interleave, pipeline.micro_batches))
    partition = Partition(pipeline.layers, len(pipeline.stages), interleave)
    is_mirrored = pipeline.schedule.is_mirrored
    through_a_piece = micro_batches / 2 if is_mirrored else micro_batches
    by_stage = []
    for s, stage in enumerate(pipeline.stages):
        counts: Counts = defaultdict(int, {stage.start: 1})
        pieces = partition.pieces_of_stage(s, is_mirrored)
        for blocks in pipeline.steady_passes(stage):
            for block, n_pieces in zip(blocks, pieces, strict=True):
                counts[block] = counts[block] + n_pieces * through_a_piece
        for blocks in (stage.gradients, stage.update):
            for block, n_pieces in zip(blocks, pieces, strict=True):
                counts[block] = counts[block] + n_pieces
        for send, count in zip(stage.sends, sends_of_stage(pipeline, s, scope), strict=True):
            if send >= 0:
                counts[send] = counts[send] + count
        by_stage.append(counts)
    return by_stage


def sends_of_stage(pipeline: Pipeline, stage: int, scope: Scope) -> tuple[Value, Value, Value]:
    """How many messages it sends to the next stage, to the previous one, and to its mirror."""
    interleave, micro_batches = (value_of(v, scope) for v in (pipeline.interleave, pipeline.micro_batches))
    is_first, is_last = stage == 0, stage == len(pipeline.stages) - 1
    to_mirror = int(pipeline.schedule.is_mirrored)
    return (interleave - is_last) * micro_batches, (interleave - is_first) * micro_batches, to_mirror


def total_counts(program: Program, scope: Scope) -> Counts:
    """How often each operation runs, on any of the sets of ranks that run it."""
    graph, totals = program.graph, defaultdict[int, Value](int)
    assert graph is not None
    if not isinstance(graph, Pipeline):
        starts = graph.sent < 0  # A receive is the other end of a send.
        return dict(enumerate(np.bincount(graph.operation[starts], graph.times[starts]).tolist()))
    blocks: Counts = defaultdict(int)
    for counts in counts_by_stage(program, graph, scope):
        _add(blocks, counts, 1)
    for block, times in blocks.items():
        _add(totals, {k: value_of(n, scope) for k, n in counts_in_block(program, block).items()}, times)
    return totals


def value_of(count: Value, scope: Scope) -> Value:
    return evaluate(count, scope) if isinstance(count, Expr) else count


def _add(counts: Counts, more: Mapping[int, Value], times: Value) -> None:
    for index, count in more.items():
        counts[index] = counts[index] + count * times
