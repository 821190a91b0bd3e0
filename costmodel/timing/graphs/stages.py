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
from costmodel.programs.passes import MIRROR, NEXT, PREVIOUS, Pass
from costmodel.programs.pipeline import Pieces, Stage
from costmodel.timing.graphs.measures import LATE, RECEIVER, SENDER, Load, Measure
from costmodel.timing.graphs.pass_graph import Input, SendInputs, StageInputs
from costmodel.timing.tape import interpreter as op
from costmodel.timing.tape.tape import Tape

# The error to expect, as shares of the delay that sharing is thought to add, and of a send's time on its
# link. They were chosen on the jobs of `benchmarks/agreement.py`, to cover nine in ten.
_SHARING_ERROR, _SEND_ERROR = 0.8, 0.2
_QUEUEING_ERROR = 0.4  # The same of queueing, which is less than this while the pipeline fills and drains.
# A stage receives as many messages as it sends. They hold up its collectives too, unless the two coincide.
_BOTH_WAYS = 1.5
LAYERS_A_CHUNK = name("layers a chunk")

Instruction = int  # A value on the tape, by its index.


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
    rival_sends: tuple[Value, Value]  # For each of its two sends: those of other stages that use its link.


class _Time(NamedTuple):
    """Seconds, the same if no link were shared, and the load on each level."""

    seconds: Instruction
    unshared: Instruction
    loads: dict[str, Instruction]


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
        self.measures: dict[Measure, Instruction] = {}
        self.counts: dict[Expr, Instruction] = {}
        self.seconds: list[Instruction] = []  # For each input of the walk.
        self.errors: list[Instruction] = []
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
        *passes, gradients, update = (
            Pieces(*(self._beside_other_stages(self._block(block)) for block in blocks))
            for blocks in (*work.passes, work.gradients, work.update)
        )
        paired = [self._beside_other_stages(self._block(block)) for block in work.paired]
        forward, backward = passes[Pass.FORWARD], passes[Pass.BACKWARD]
        delays = [
            self._mutual_delay(a.loads, b.loads, tape.largest([a.seconds, b.seconds]))
            for a, b in zip(backward, gradients, strict=True)
        ]
        last_backward, gradients = (
            Pieces(*map(self._delayed, pieces, delays)) for pieces in (backward, gradients)
        )

        # While a message drains, its stage runs a pass of the other direction. After the last, it sends
        # gradients.
        forward_queue, backward_queue = (
            self._queueing(
                send, rivals, kind.sends_share_a_link, self._in_turn(forward.layer, backward.layer)
            )
            for send, rivals in zip(work.sends[:MIRROR], kind.rival_sends, strict=True)
        )
        forward_send, _ = self._send(work.sends[NEXT], forward_queue, backward.layer, holds_stage=True)
        backward_send, _ = self._send(work.sends[PREVIOUS], backward_queue, forward.layer, holds_stage=True)
        last_send, delay = self._send(
            work.sends[PREVIOUS], backward_queue, gradients.layer, holds_stage=False
        )
        gradients = gradients._replace(
            layer=self._delayed(gradients.layer, tape.ratio(delay, self._layers_a_chunk))
        )

        late = tape.largest([self._measure(Measure(rank, LATE)) for rank in kind.late])
        return StageInputs(
            start=self._input(tape.plus(late, self._block(work.start).seconds), tape.zero),
            passes=tuple(map(self._inputs_of, passes)),
            paired=tuple(map(self._input_of, paired)),
            last_backward=self._inputs_of(last_backward),
            gradients=self._inputs_of(gradients),
            update=self._inputs_of(update),
            sends=(forward_send, backward_send, last_send),
            to_mirror=self._to_mirror(work.sends[MIRROR]),
            sends_share_a_link=kind.sends_share_a_link,
        )

    def _to_mirror(self, index: int) -> Input:
        """All stages send their gradients at about the same time."""
        if index < 0:
            return self._input(self.tape.zero, self.tape.zero)
        return self._input_of(self._beside_other_stages(self._block(index)))

    def _send(
        self, index: int, queueing: Instruction, layer: _Time, holds_stage: bool
    ) -> tuple[SendInputs, Instruction]:
        """Also the `delay` by which the message and a chunk of such layers hold each other up.

            hold   = the message's time on its link + delay + queueing behind other stages
            sender = its time on its stage + the delay to the stage's next pass
            flight = the rest of its time

        With `holds_stage` the chunk is a pass. Its delay is put on the stage at once, before the message
        starts, and so comes off the flight again.
        """
        tape = self.tape
        if index < 0:
            return SendInputs(*(self._input(tape.zero, tape.zero) for _ in SendInputs._fields)), tape.zero
        send, chunk = self._block(index), self._repeated(layer, self._layers_a_chunk)
        sender, receiver = (self._measure(Measure(index, end)) for end in (SENDER, RECEIVER))
        on_link = tape.largest(list(send.loads.values()))
        flight = tape.plus(tape.plus(send.seconds, sender, -1), on_link, -1)
        delay = self._mutual_delay(send.loads, chunk.loads, tape.largest([on_link, chunk.seconds]))
        if holds_stage:
            sender, flight = tape.plus(sender, delay, _BOTH_WAYS), tape.plus(flight, delay, -1)

        shared = delay if queueing == tape.zero else tape.plus(delay, queueing)
        hold_error = tape.plus(tape.plus(None, delay, _SHARING_ERROR), on_link, _SEND_ERROR)
        hold_error = hold_error if queueing == tape.zero else tape.plus(hold_error, queueing, _QUEUEING_ERROR)
        inputs = SendInputs(
            sender=self._input(sender, tape.plus(None, delay, _SHARING_ERROR)),
            hold=self._input(tape.plus(on_link, shared), hold_error),
            flight=self._input(flight, tape.zero),
            receiver=self._input(receiver, tape.zero),
        )
        return inputs, delay

    def _queueing(self, index: int, rivals: Value, shares_a_link: bool, layer: _Time) -> Instruction:
        """What the traffic of other stages on its link adds to a message. `layer` is forward and backward.

        In each period T of a forward and a backward pass, they take b seconds of the link. A message of a
        seconds gets the rest, and so takes a / (1 - b / T). The period is the longer of the passes' time and
        of all that the link must carry.
        """
        tape = self.tape
        if index < 0 or not (loads := self._block(index).loads):
            return tape.zero
        passes, delays = self._repeated(layer, self._layers_a_chunk), []
        for level, a in loads.items():
            if self._sharers[level] > 1:
                b = tape.add(op.MUL, a, self._count(rivals))
                b = tape.plus(b, passes.loads.get(level, tape.zero), self._sharers[level] - 1)
                left = tape.largest([tape.plus(passes.seconds, b, -1), tape.plus(None, a, 1 + shares_a_link)])
                delays.append(tape.ratio(tape.add(op.MUL, a, b), left))
        return tape.largest(delays)

    def _in_turn(self, *times: _Time) -> _Time:
        seconds, unshared = (
            self.tape.total([t.seconds for t in times]),
            self.tape.total([t.unshared for t in times]),
        )
        return _Time(seconds, unshared, self._total_loads(times))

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

    def _longest_path(self, block: Block, seconds: Sequence[Instruction]) -> Instruction:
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

    def _mutual_delay(
        self, one: dict[str, Instruction], other: dict[str, Instruction], span: Instruction
    ) -> Instruction:
        """How long two loads hold each other up within a span of time."""
        tape = self.tape
        products = [tape.add(op.MUL, one[level], other[level]) for level in one if level in other]
        return tape.ratio(tape.largest(products), span) if products else tape.zero

    def _delayed(self, time: _Time, delay: Instruction) -> _Time:
        return time if delay == self.tape.zero else time._replace(seconds=self.tape.plus(time.seconds, delay))

    def _repeated(self, time: _Time, count: Instruction) -> _Time:
        seconds, unshared, *loads = (
            self.tape.add(op.MUL, x, count) for x in (*time[:2], *time.loads.values())
        )
        return _Time(seconds, unshared, dict(zip(time.loads, loads, strict=True)))

    def _total_loads(self, times: Sequence[_Time]) -> dict[str, Instruction]:
        levels = dict.fromkeys(level for time in times for level in time.loads)
        return {
            level: self.tape.total([t.loads[level] for t in times if level in t.loads]) for level in levels
        }

    def _measure(self, measure: Measure) -> Instruction:
        return self.measures.setdefault(measure, self.tape.extra(str(measure)))

    def _count(self, count: Value) -> Instruction:
        if isinstance(count, Expr):
            return self.counts.setdefault(count, self.tape.extra(str(count)))
        return self.tape.constant(count)

    def _inputs_of(self, pieces: Pieces[_Time]) -> Pieces[Input]:
        return Pieces(*map(self._input_of, pieces))

    def _input_of(self, time: _Time) -> Input:
        sharing = (
            self.tape.zero
            if time.seconds == time.unshared
            else self.tape.plus(time.seconds, time.unshared, -1)
        )
        return self._input(
            time.seconds,
            sharing if sharing == self.tape.zero else self.tape.plus(None, sharing, _SHARING_ERROR),
        )

    def _input(self, seconds: Instruction, error: Instruction) -> Input:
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
