"""Running a schedule on real arrays. It shares no code with the verifier, so each checks the other."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from schedules.collectives import COLLECTIVES, TRANSPOSING, Holding
from schedules.errors import InputError
from schedules.steps.schedule import Data, Kind, Schedule


def run_on_buffers(schedule: Schedule, inputs: Sequence[ArrayLike | None]) -> list[np.ndarray | None]:
    """Each rank's result, from each rank's input, by a schedule built with `follow_data`. Reductions add.

    Inputs and results are one-dimensional, as in MPI: a block where a rank has only its own, and None where
    it has nothing. A block that a traffic matrix leaves unsent comes out as zeros. Raises `InputError` for
    inputs of the wrong lengths and for a schedule that cannot run.
    """
    data, request, n = schedule.data, schedule.request, schedule.n_ranks
    if data is None or request is None:
        raise InputError("the schedule does not record its pieces. Build it with follow_data=True.")
    if len(inputs) != n:
        raise InputError(f"{n} ranks need {n} inputs, not {len(inputs)}.")
    collective, interpreter = COLLECTIVES[request.collective], _Interpreter(schedule, data)
    if collective.input == "nothing":
        interpreter.run()
        return [None] * n

    has_blocks = request.collective in TRANSPOSING or collective.has_blocks
    n_blocks = n if has_blocks else 1
    block_pieces, uneven = divmod(data.pieces, n_blocks)
    if uneven:
        raise InputError(f"{data.pieces} pieces do not make {n} equal blocks.")

    def blocks_of(holding: Holding, rank: int) -> range:
        if holding == "block":
            return range(rank, rank + 1)
        return range(n_blocks if holding == "whole" or rank == request.root else 0)

    arrays = {rank: np.asarray(inputs[rank]) for rank in range(n) if blocks_of(collective.input, rank)}
    first = next(iter(arrays.values()))
    input_blocks = 1 if collective.input == "block" else n_blocks
    if first.ndim != 1 or len(first) % input_blocks or any(a.shape != first.shape for a in arrays.values()):
        multiple = f", a multiple of {input_blocks}" if input_blocks > 1 else ""
        raise InputError(f"the inputs must be one-dimensional arrays of one length{multiple}.")
    block_length = len(first) // input_blocks
    piece_length = -(-block_length // block_pieces)
    for rank, array in arrays.items():
        padded = np.pad(
            array.reshape(input_blocks, block_length),
            ((0, 0), (0, piece_length * block_pieces - block_length)),
        )
        start = blocks_of(collective.input, rank).start * block_pieces
        interpreter.memory[rank].update(
            enumerate(padded.reshape(input_blocks * block_pieces, piece_length), start)
        )
    interpreter.add_zeros(np.zeros(piece_length, first.dtype))
    interpreter.run()

    def result(rank: int, block: int) -> np.ndarray:
        if request.traffic is not None and not request.traffic[block][rank]:
            return np.zeros(block_length, first.dtype)
        start = data.result + block * block_pieces
        return np.concatenate(interpreter.read(rank, range(start, start + block_pieces)))[:block_length]

    results = ([result(rank, block) for block in blocks_of(collective.result, rank)] for rank in range(n))
    return [np.concatenate(blocks) if blocks else None for blocks in results]


class _Interpreter:
    """Ranks that run their lanes in turn, each as far as it can go. Arrays are replaced, never changed."""

    def __init__(self, schedule: Schedule, data: Data) -> None:
        self.schedule, self.data = schedule, data
        self.carries_data = schedule.request is not None and schedule.request.collective != "barrier"
        self.memory: list[dict[int, np.ndarray]] = [{} for _ in range(schedule.n_ranks)]
        self.channels: dict[tuple[int, int, int], deque[list[np.ndarray]]] = defaultdict(deque)
        self.switches: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        self.joined: dict[int, int] = defaultdict(int)
        self.received: dict[tuple[int, int], list[np.ndarray]] = {}

    def add_zeros(self, zeros: np.ndarray) -> None:
        """Set the scratch pieces that start as zeros, where a step names them."""
        for side in (self.data.reads, self.data.writes):
            is_zero = side.values >= self.data.zeros_from
            ranks = self.schedule.rank[side.owners[is_zero]]
            for rank, piece in zip(ranks.tolist(), side.values[is_zero].tolist(), strict=True):
                self.memory[rank][piece] = zeros

    def run(self) -> None:
        schedule = self.schedule
        lanes: dict[tuple[int, int], deque[int]] = defaultdict(deque)
        for row, lane in enumerate(zip(schedule.rank.tolist(), schedule.lane.tolist(), strict=True)):
            lanes[lane].append(row)
        waits: dict[int, set[int]] = defaultdict(set)
        for row, other in schedule.waits.tolist():
            waits[row].add(other)
        done: set[int] = set()
        while lanes:
            before = len(done)
            for lane, rows in lanes.items():
                while rows and done.issuperset(waits.get(rows[0], ())) and self._step(rows[0], *lane):
                    done.add(rows.popleft())
            if len(done) == before:
                raise InputError(f"The schedule cannot finish: rank {min(lanes)[0]} waits for ever.")
            lanes = {lane: rows for lane, rows in lanes.items() if rows}

    def read(self, rank: int, pieces: Sequence[int]) -> list[np.ndarray]:
        return _taken(self.memory[rank], pieces, f"rank {rank}")

    def _step(self, row: int, rank: int, lane: int) -> bool:
        """Run a step if it can run now."""
        schedule = self.schedule
        kind, peer, channel = int(schedule.kind[row]), int(schedule.peer[row]), int(schedule.channel[row])
        reads, writes = (
            side.at(row) if self.carries_data else [] for side in (self.data.reads, self.data.writes)
        )
        values = self.read(rank, reads)
        if kind == Kind.SEND and peer < 0:
            self.joined[peer] += 1
            sums = self.switches[peer]
            for piece, value in zip(reads, values, strict=True):
                sums[piece] = sums[piece] + value if piece in sums else value
        elif kind == Kind.SEND:
            self.channels[rank, peer, channel].append(values)
        elif kind == Kind.RECEIVE and peer < 0:
            if 2 * self.joined[peer] < np.count_nonzero(schedule.peer == peer):
                return False
            values = _taken(self.switches[peer], writes, "the switch")
        elif kind == Kind.RECEIVE:
            if not self.channels[peer, rank, channel]:
                return False
            values = self.received[rank, lane] = self.channels[peer, rank, channel].popleft()
        elif kind == Kind.REDUCE and not reads:
            values = self.received.pop((rank, lane), [])
        if writes and len(writes) != len(values):
            raise InputError(f"rank {rank} puts {len(values)} pieces into {len(writes)}.")
        for piece, value in zip(writes, values, strict=False):
            self.memory[rank][piece] = self.read(rank, [piece])[0] + value if kind == Kind.REDUCE else value
        return True


def _taken(memory: dict[int, np.ndarray], pieces: Sequence[int], owner: str) -> list[np.ndarray]:
    try:
        return [memory[piece] for piece in pieces]
    except KeyError as error:
        raise InputError(f"piece {error} of {owner} is read, but nothing has set it.") from None
