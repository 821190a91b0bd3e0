"""Following every rank's contribution, piece by piece, to the results."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from schedules.checking.walk import RECEIVE, REDUCE, SEND, Walk, name_ranks, ranks_in
from schedules.collectives import COLLECTIVES, ROUTED, TRANSPOSING, Holding
from schedules.errors import TooLarge
from schedules.limits import MAX_TRACKED_PIECES
from schedules.steps.ordering import StepError
from schedules.steps.printing import name_amount, name_piece

Sum = tuple[int, int]  # A piece of the input, and a bit for each rank whose copy of it is in the sum.


class BadSum(NamedTuple):
    """What a wrong reduction leaves. It is a fault only if it reaches a result."""

    row: int
    piece: int
    sums: tuple[Sum, Sum]


Value = Sum | BadSum
_ZEROS: Sum = (-1, 0)  # No rank has contributed.


def check_contributions(walk: Walk) -> None:
    """Every result must be the sum of exactly the right inputs, and no step may read an unset piece."""
    tracker = _Tracker(walk)
    tracker.run()
    tracker.check_results()


class _Tracker:
    def __init__(self, walk: Walk) -> None:
        self.walk, self.n, self.pieces = walk, walk.schedule.n_ranks, walk.data.pieces
        self.name = walk.request.collective
        self.collective = COLLECTIVES[self.name]
        self.block = self.pieces // self.n
        if self.pieces > MAX_TRACKED_PIECES:
            raise TooLarge(f"a buffer of more than {MAX_TRACKED_PIECES:,} pieces cannot be verified.")
        has_blocks = self.name in TRANSPOSING or self.collective.has_blocks
        if has_blocks and self.pieces % self.n:
            raise StepError(
                f"In {self.name} each rank has a block, so the buffer must be cut into a multiple of "
                f"{self.n} pieces, not {self.pieces}."
            )
        self.inputs = [self._held(self.collective.input, rank) for rank in range(self.n)]
        self.written: list[dict[int, Value]] = [{} for _ in range(self.n)]

    def run(self) -> None:
        walk = self.walk
        in_flight: dict[int, list[Value]] = {}
        in_switch: dict[int, dict[int, Value]] = defaultdict(dict)
        last_received: dict[int, list[Value]] = {}  # By lane: a message that its next step will add.
        is_weighed = walk.request.traffic is not None or self.name in ROUTED
        for row in walk.order:
            kind, rank, targets = walk.kind[row], walk.rank[row], walk.writes(row)
            values = [self._read(row, piece) for piece in walk.reads(row)]
            if kind == SEND and is_weighed:
                self._check_weight(row, [value for value in values if not isinstance(value, BadSum)])
            if kind == SEND and walk.peer[row] < 0:
                sums = in_switch[walk.message[row]]
                for piece, value in zip(walk.reads(row), values, strict=True):
                    sums[piece] = _added(sums[piece], value, row, piece) if piece in sums else value
            elif kind == SEND:
                in_flight[row] = values
            elif kind == RECEIVE and walk.peer[row] < 0:
                values = [self._from_switch(row, piece, in_switch[walk.message[row]]) for piece in targets]
            elif kind == RECEIVE:
                values = last_received[walk.lane[row]] = in_flight.pop(walk.message[row])
            elif kind == REDUCE and targets:
                for piece, value in zip(targets, values or last_received[walk.lane[row]], strict=True):
                    self.written[rank][piece] = _added(self._read(row, piece), value, row, piece)
                continue
            if targets:
                self.written[rank].update(zip(targets, values, strict=True))

    def check_results(self) -> None:
        traffic, first = self.walk.request.traffic, self.walk.data.result
        for rank in range(self.n):
            for piece in self._held(self.collective.result, rank):
                if traffic is None or traffic[piece // self.block][rank]:
                    actual, wanted = self._value(rank, first + piece), self._wanted(rank, piece)
                    if actual != wanted:
                        raise self._wrong(rank, first + piece, actual, wanted)

    def _held(self, holding: Holding, rank: int) -> range:
        if holding == "block":
            return range(rank * self.block, (rank + 1) * self.block)
        return range(self.pieces if holding == "whole" or rank == self.walk.request.root else 0)

    def _wanted(self, rank: int, piece: int) -> Sum:
        if self.collective.reduces:
            return piece, (1 << self.n) - 1
        if self.name in TRANSPOSING:
            return rank * self.block + piece % self.block, 1 << piece // self.block
        if self.name == "send_recv":
            return piece, 1 << (rank - 1) % self.n
        owner = int(self.walk.request.root) if self.collective.input == "root" else piece // self.block
        return piece, 1 << owner

    def _value(self, rank: int, piece: int) -> Value | None:
        if piece in self.written[rank]:
            return self.written[rank][piece]
        if piece >= self.walk.data.zeros_from:
            return _ZEROS
        return (piece, 1 << rank) if piece in self.inputs[rank] else None

    def _read(self, row: int, piece: int) -> Value:
        value = self._value(self.walk.rank[row], piece)
        if value is None:
            raise self.walk.fault(
                row, f"it reads {name_piece(self.walk.data, piece)}, which nothing has set."
            )
        return value

    def _from_switch(self, row: int, piece: int, sums: dict[int, Value]) -> Value:
        if piece not in sums:
            name = name_piece(self.walk.data, piece)
            raise self.walk.fault(row, f"it takes {name} from the switch, which no rank gave it.")
        return sums[piece]

    def _check_weight(self, row: int, sums: list[Sum]) -> None:
        """An algorithm that ignored the traffic or the routing would be priced for less than it carries."""
        carried = self._weight_of_blocks(sums) / self.block
        amount = self.walk.schedule.amounts[self.walk.schedule.amount[row]]
        if amount.count / max(amount.cut, 1) < carried * (1 - 1e-9):
            raise self.walk.fault(
                row,
                f"its message weighs {name_amount(amount)}, but carries traffic of {carried:g} x size. "
                f"Give it a fraction from request.{'reach' if self.name in ROUTED else 'traffic'}.",
            )

    def _weight_of_blocks(self, sums: list[Sum]) -> float:
        """The least that a message could weigh, if each of its pieces were a whole block."""
        request = self.walk.request
        if request.traffic is not None:
            return sum(request.traffic[ranks.bit_length() - 1][piece // self.block] for piece, ranks in sums)
        reach = request.reach
        if self.name == "combine":  # A sum has a row for each token that any of its terms has.
            return sum(reach.any_of(ranks_in(ranks)) for _, ranks in sums)
        # The pieces at one index of one rank's blocks are drawn from the same tokens.
        destinations: dict[tuple[int, int], set[int]] = defaultdict(set)
        for piece, source in sums:
            destinations[source, piece % self.block].add(piece // self.block)
        return sum(map(reach.any_of, destinations.values()))

    def _wrong(self, rank: int, piece: int, actual: Value | None, wanted: Sum) -> StepError:
        walk, name = self.walk, name_piece(self.walk.data, piece)
        if isinstance(actual, BadSum):
            (old, old_ranks), (new, new_ranks) = actual.sums
            target = name_piece(walk.data, actual.piece)
            if old == new:
                problem = f"it counts {name_ranks(old_ranks & new_ranks)} twice in {target}"
            else:
                problem = f"it adds input piece {new} to input piece {old} in {target}"
            return walk.fault(actual.row, f"{problem}, and that ends in {name} of rank {rank}.")
        if actual is None:
            return StepError(
                f"Rank {rank} ends without {name}: no step writes it. It should hold {_name(wanted)}."
            )
        (actual_piece, actual_ranks), (wanted_piece, wanted_ranks) = actual, wanted
        if actual_piece == wanted_piece and not actual_ranks & ~wanted_ranks:
            problem = f"ends without the contribution of {name_ranks(wanted_ranks ^ actual_ranks)}"
        else:
            problem = f"ends as {_name(actual)}, but should be {_name(wanted)}"
        for row in reversed(walk.order):
            if walk.rank[row] == rank and piece in walk.writes(row):
                return walk.fault(row, f"{name}, last written here, {problem}.")
        return StepError(f"Rank {rank}: {name}, which no step writes, {problem}.")


def _added(old: Value, new: Value, row: int, piece: int) -> Value:
    if isinstance(old, BadSum) or new == _ZEROS:
        return old
    if isinstance(new, BadSum) or old == _ZEROS:
        return new
    (old_piece, old_ranks), (new_piece, new_ranks) = old, new
    if old_piece != new_piece or old_ranks & new_ranks:
        return BadSum(row, piece, (old, new))
    return old_piece, old_ranks | new_ranks


def _name(value: Sum) -> str:
    if value == _ZEROS:
        return "zeros"
    return f"input piece {value[0]} of {name_ranks(value[1])}"
