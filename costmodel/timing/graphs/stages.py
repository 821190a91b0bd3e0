"""The seconds of each piece of each kind of stage, from the measures of its operations.

A block takes its longest path. Two pieces of work that run side by side and load the same level for `a` and
`b` of their `t` seconds meet for about a * b / t of them, and each is held up by as much. That is exact if
one of them fills the link, and if they never meet. It is applied to operations in a block, to stages that
share a link, to a send and the pass that follows it, and to gradients and the last backward pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from costmodel.inputs.expressions import Expr, name
from costmodel.inputs.expressions.arithmetic import Value
from costmodel.programs.pipeline import Pieces, Stage
from costmodel.timing.graphs.measures import LATE, RECEIVER, SENDER, Load, Measure
from costmodel.timing.graphs.pass_graph import SendInputs, StageInputs
from costmodel.timing.tape import interpreter as op
from costmodel.timing.tape.tape import Tape

# The error to expect, as shares of the delay that sharing is thought to add, and of a send's time on its
# link. They were chosen on the jobs of `benchmarks/agreement.py`, to cover nine in ten.
_OF_SHARING, _OF_A_SEND = 0.8, 0.2
# A stage receives as many messages as it sends. They hold up its collectives too, unless the two coincide.
_BOTH_WAYS = 1.5
LAYERS_A_CHUNK = name("layers a chunk")


class Block(NamedTuple):
    """Operations by index, each with the earlier ones of the block that it waits for, `times` over."""

    runs: tuple[tuple[int, tuple[int, ...]], ...]
    times: Value


class Leaf(NamedTuple):
    """An operation that is no block, and the levels whose links it uses."""

    levels: tuple[str, ...]


class StageKind(NamedTuple):
    """Stages of one kind have the same times."""

    work: Stage
    late: tuple[int, ...]  # Its ranks that start late.
    sends_share_a_link: bool


class _Time(NamedTuple):
    """Instructions on the tape: seconds, the same if no link were shared, and the load on each level."""

    seconds: int
    unshared: int
    loads: dict[str, int]


class StageTimes:
    """A tape from measures and counts, which are its inputs by their `str`, to the inputs of a walk.

    `sharers` says, for each level, how many stages use one of its links. The count `LAYERS_A_CHUNK` is their
    mean.
    """

    def __init__(
        self,
        operations: Sequence[Block | Leaf],
        kinds: Sequence[StageKind],
        sharers: dict[str, float],
    ) -> None:
        self.tape = Tape({}, {}, frozenset())
        self.measures: dict[Measure, int] = {}
        self.counts: dict[Expr, int] = {}
        self.seconds: list[int] = []  # For each input of the walk.
        self.errors: list[int] = []
        self._operations, self._sharers = operations, sharers
        self._block = cache(self._new_block)
        self._layers_a_chunk = self._count(LAYERS_A_CHUNK)
        self.stages = [self._stage(kind) for kind in kinds]
        del self._block  # So that it can be pickled.

    @cached_property
    def weights_and_error(self) -> tuple[int, ...]:
        """From the inputs "weight K" of the walk's inputs: the weight of each measure, and last the error."""
        tape = self.tape
        weights = [tape.extra(f"weight {k}") for k in range(len(self.seconds))]
        errors = [
            tape.add(op.MUL, w, error)
            for w, error in zip(weights, self.errors, strict=True)
            if error != tape.zero
        ]
        weighted = list(zip(self.seconds, weights, strict=True))
        return *tape.slopes(weighted, [[value] for value in self.measures.values()]), tape.total(errors)

    def _stage(self, kind: StageKind) -> StageInputs:
        work, tape = kind.work, self.tape
        forward, backward, gradients, update = (
            Pieces(*(self._beside_other_stages(self._block(block)) for block in blocks))
            for blocks in (work.forward, work.backward, work.gradients, work.update)
        )
        delays = [
            self._mutual_delay(a.loads, b.loads, tape.largest([a.seconds, b.seconds]))
            for a, b in zip(backward, gradients, strict=True)
        ]
        last_backward, gradients = (
            Pieces(*map(self._delayed, pieces, delays)) for pieces in (backward, gradients)
        )

        # While a message drains, its stage runs a pass of the other direction. After the last, it sends
        # gradients.
        forward_send, _ = self._send(work.sends[0], backward.layer, holds_stage=True)
        backward_send, _ = self._send(work.sends[1], forward.layer, holds_stage=True)
        last_send, delay = self._send(work.sends[1], gradients.layer, holds_stage=False)
        gradients = gradients._replace(
            layer=self._delayed(gradients.layer, tape.ratio(delay, self._layers_a_chunk))
        )

        late = tape.largest([self._measure(Measure(rank, LATE)) for rank in kind.late])
        start = self._input(tape.plus(late, self._block(work.start).seconds), tape.zero)
        blocks = [
            Pieces(*map(self._input_of, pieces))
            for pieces in (forward, backward, last_backward, gradients, update)
        ]
        return StageInputs(start, *blocks, (forward_send, backward_send, last_send), kind.sends_share_a_link)  # type: ignore[call-arg, arg-type]

    def _send(self, index: int, layer: _Time, holds_stage: bool) -> tuple[SendInputs, int]:
        """Also how long the message and a chunk of such layers hold each other up.

        With `holds_stage` the chunk is a pass, whose delay is put on the stage at once.
        """
        tape = self.tape
        if index < 0:
            return SendInputs(*(self._input(tape.zero, tape.zero) for _ in SendInputs._fields)), tape.zero
        send = self._block(index)
        sender, receiver = (self._measure(Measure(index, end)) for end in (SENDER, RECEIVER))
        hold = tape.largest(list(send.loads.values()))
        flight = tape.plus(tape.plus(send.seconds, sender, -1), hold, -1)

        chunk = self._repeated(layer, self._layers_a_chunk)
        delay = self._mutual_delay(send.loads, chunk.loads, tape.largest([hold, chunk.seconds]))
        error = tape.plus(None, delay, _OF_SHARING)
        return SendInputs(
            self._input(tape.plus(sender, delay, _BOTH_WAYS) if holds_stage else sender, error),
            self._input(tape.plus(hold, delay), tape.plus(error, hold, _OF_A_SEND)),
            self._input(tape.plus(flight, delay, -1) if holds_stage else flight, tape.zero),
            self._input(receiver, tape.zero),
        ), delay

    def _new_block(self, index: int) -> _Time:
        block = self._operations[index]
        if isinstance(block, Leaf):
            seconds = self._measure(Measure(index))
            return _Time(
                seconds,
                seconds,
                {level: self._measure(Measure(index, Load(level))) for level in block.levels},
            )

        runs = [self._block(operation) for operation, _ in block.runs]
        before: list[set[int]] = []  # For each run, all that come before it.
        for _, after in block.runs:
            before.append(set(after).union(*(before[k] for k in after)))
        unshared = self._longest_path(block, [run.unshared for run in runs])
        span, delayed = self._longest_path(block, [run.seconds for run in runs]), []
        for k, run in enumerate(runs):
            beside = [
                other for j, other in enumerate(runs) if j != k and j not in before[k] and k not in before[j]
            ]
            delayed.append(
                self._delayed(run, self._mutual_delay(run.loads, self._total_loads(beside), span)).seconds
            )
        once = _Time(self._longest_path(block, delayed), unshared, self._total_loads(runs))
        return once if block.times == 1 else self._repeated(once, self._count(block.times))

    def _longest_path(self, block: Block, seconds: Sequence[int]) -> int:
        ends: list[int] = []
        for (_, after), of_run in zip(block.runs, seconds, strict=True):
            ends.append(
                self.tape.plus(self.tape.largest([ends[k] for k in after]) if after else None, of_run)
            )
        followed = {k for _, after in block.runs for k in after}
        return self.tape.largest([end for k, end in enumerate(ends) if k not in followed])

    def _beside_other_stages(self, time: _Time) -> _Time:
        others = {
            level: self.tape.plus(None, load, self._sharers[level] - 1)
            for level, load in time.loads.items()
            if self._sharers[level] > 1
        }
        return self._delayed(time, self._mutual_delay(time.loads, others, time.seconds))

    def _mutual_delay(self, one: dict[str, int], other: dict[str, int], span: int) -> int:
        """How long two loads hold each other up within a span of time."""
        tape = self.tape
        products = [tape.add(op.MUL, one[level], other[level]) for level in one if level in other]
        return tape.ratio(tape.largest(products), span) if products else tape.zero

    def _delayed(self, time: _Time, delay: int) -> _Time:
        return time if delay == self.tape.zero else time._replace(seconds=self.tape.plus(time.seconds, delay))

    def _repeated(self, time: _Time, count: int) -> _Time:
        seconds, unshared, *loads = (
            self.tape.add(op.MUL, x, count) for x in (*time[:2], *time.loads.values())
        )
        return _Time(seconds, unshared, dict(zip(time.loads, loads, strict=True)))

    def _total_loads(self, times: Sequence[_Time]) -> dict[str, int]:
        levels = dict.fromkeys(level for time in times for level in time.loads)
        return {
            level: self.tape.total([t.loads[level] for t in times if level in t.loads]) for level in levels
        }

    def _measure(self, measure: Measure) -> int:
        return self.measures.setdefault(measure, self.tape.extra(str(measure)))

    def _count(self, count: Value) -> int:
        if isinstance(count, Expr):
            return self.counts.setdefault(count, self.tape.extra(str(count)))
        return self.tape.constant(count)

    def _input_of(self, time: _Time) -> int:
        sharing = (
            self.tape.zero
            if time.seconds == time.unshared
            else self.tape.plus(time.seconds, time.unshared, -1)
        )
        return self._input(
            time.seconds, sharing if sharing == self.tape.zero else self.tape.plus(None, sharing, _OF_SHARING)
        )

    def _input(self, seconds: int, error: int) -> int:
        self.seconds.append(seconds)
        self.errors.append(error)
        return len(self.seconds) - 1


@lru_cache(maxsize=256)
def stage_times(
    operations: tuple[Block | Leaf, ...],
    kinds: tuple[StageKind, ...],
    sharers: tuple[tuple[str, float], ...],
) -> StageTimes:
    """The layouts of a plan mostly differ only in their measures, and so share this."""
    return StageTimes(operations, kinds, dict(sharers))
