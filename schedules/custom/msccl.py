"""An MSCCL program as a schedule: a lane for each thread block, and a piece for each chunk."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from schedules.checking import VerificationError
from schedules.collectives import COLLECTIVES
from schedules.custom.algorithm import Source
from schedules.custom.msccl_xml import RECEIVING, SENDING, Block, Location, MscclProgram, Step
from schedules.errors import NotApplicable, located
from schedules.steps.builder import Builder, Span


class _Batch(NamedTuple):
    """Steps of different GPUs that one call of the builder can write. Lower depths are written first."""

    depth: int
    lane: int
    type: str
    channel: int
    waits: bool
    src_is_dst: bool


class _Member(NamedTuple):
    rank: int
    number: int
    block: Block
    step: Step


@dataclass(frozen=True)
class MscclFile(Source):
    path: str
    digest: str
    shown: str = field(compare=False)  # The path as the user gave it.
    program: MscclProgram = field(compare=False, repr=False)

    def write(self, b: Builder) -> Mapping[int, int]:
        program = self.program
        if b.n != program.n_ranks:
            raise NotApplicable(f"{self.shown} is for {program.n_ranks} ranks, not {b.n}")
        if COLLECTIVES[program.collective].rooted and b.root != program.root:
            raise NotApplicable(f"{self.shown} is for root {program.root}, not {b.root}")
        batches = self._batches()
        self._check_signals()
        b.cut(program.chunks)
        b.result_in_output = not program.in_place
        lines: dict[int, int] = {}
        ends: dict[tuple[int, int, int], int] = {}  # The last row of each step of each block of each GPU.
        for batch, members in sorted(batches.items()):
            b.phase(program.collective, batch.lane)
            with located(self.shown):
                added = self._write_batch(b, batch, members, ends)
            for rows in added:
                lines.update(zip(rows, (m.step.line for m in members), strict=True))
            ends.update(zip(((m.rank, batch.lane, m.number) for m in members), added[-1], strict=True))
        return lines

    def _check_signals(self) -> None:
        unsignalled = [
            (step.line, rank, lane, number, step.awaits)
            for rank, blocks in self.program.gpus.items()
            for lane, block in blocks.items()
            for number, step in block.steps.items()
            if step.awaits and not blocks[step.awaits[0]].steps[step.awaits[1]].signals
        ]
        if unsignalled:
            line, rank, lane, number, (other, awaited) = min(unsignalled)
            total = f" The file has {len(unsignalled):,} such waits." if len(unsignalled) > 1 else ""
            raise VerificationError(
                f"{self.shown}:{line}: The schedule cannot finish: on rank {rank}, step {number} of thread "
                f"block {lane} waits for step {awaited} of thread block {other}, and MSCCL's runtime signals "
                'a step only if it has hasdep="1". '
                f"Set that on line {self.program.gpus[rank][other].steps[awaited].line}.{total}"
            )

    def _batches(self) -> dict[_Batch, list[_Member]]:
        batches = defaultdict(list)
        for rank, blocks in sorted(self.program.gpus.items()):
            for (lane, number), depth in self._depths(rank, blocks).items():
                block = blocks[lane]
                step = block.steps[number]
                batch = _Batch(depth, lane, step.type, block.channel, bool(step.awaits), step.src == step.dst)
                batches[batch].append(_Member(rank, number, block, step))
        return batches

    def _depths(self, rank: int, blocks: dict[int, Block]) -> dict[tuple[int, int], int]:
        """For each step of a GPU, the most steps of that GPU that must run one after another before it."""
        before: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for lane, block in blocks.items():
            previous: list[tuple[int, int]] = []
            for number, step in sorted(block.steps.items()):
                before[lane, number] = [*previous, step.awaits] if step.awaits else previous
                previous = [(lane, number)]
        depths: dict[tuple[int, int], int] = {}
        try:
            for key in TopologicalSorter(before).static_order():
                depths[key] = 1 + max((depths[other] for other in before[key]), default=-1)
        except CycleError as error:
            cycle = error.args[1][::-1]
            names = [f"step {number} of thread block {lane}" for lane, number in cycle[:12]]
            raise VerificationError(
                f"{self.shown}:{blocks[cycle[0][0]].steps[cycle[0][1]].line}: The schedule cannot finish: "
                f"on rank {rank}, {names[0]} waits for {', which waits for '.join(names[1:])}"
                f"{', and so on' if len(cycle) > len(names) else ''}."
            ) from None
        return depths

    def _write_batch(
        self, b: Builder, batch: _Batch, members: list[_Member], ends: dict[tuple[int, int, int], int]
    ) -> list[range]:
        """Returns the rows of each call made of the builder, which have a step for each member."""
        ranks, counts = np.array([(m.rank, m.step.chunks) for m in members]).T
        src = Span(np.array([self._piece(b, m.rank, m.step.src) for m in members]), counts)
        dst = Span(np.array([self._piece(b, m.rank, m.step.dst) for m in members]), counts)
        added = []
        if batch.waits:
            added.append(b.wait(ranks, [ends[m.rank, *m.step.awaits] for m in members if m.step.awaits]))
        elif batch.type == "nop":
            added.append(b.wait(ranks))
        outgoing = src
        if batch.type == "cpy":
            added.append(b.copy(ranks, src, dst))
        elif batch.type == "re":
            added.append(b.reduce(ranks, src, dst))
        elif batch.type in RECEIVING:
            peers, outgoing = [m.block.recv for m in members], dst
            adds = batch.type in ("rrc", "rrs", "rrcs")
            if adds and not batch.src_is_dst:
                # The sum is made beyond the file's own scratch, where each lane has a part to itself.
                lane_scratch = max(self.program.scratch, b.pieces)
                outgoing = Span(b.scratch + lane_scratch * (1 + batch.lane), counts)
                added.append(b.receive(ranks, peers, outgoing, channel=batch.channel))
                added.append(b.reduce(ranks, src, outgoing))
                if batch.type != "rrs":
                    added.append(b.copy(ranks, outgoing, dst))
            else:
                rows = b.receive(ranks, peers, dst, reduce=adds, channel=batch.channel)
                if adds:  # Those are the reductions' rows, and the receives come just before them.
                    added.append(range(rows.start - len(rows), rows.start))
                added.append(rows)
        if batch.type in SENDING:
            added.append(b.send(ranks, [m.block.send for m in members], outgoing, channel=batch.channel))
        return added

    def _piece(self, b: Builder, rank: int, location: Location | None) -> int:
        if location is None:
            return 0
        if location.buffer == "s":
            return b.scratch + location.offset
        start = b.output if location.buffer == "o" and not self.program.in_place else 0
        if self.program.has_block(location.buffer):
            start += rank * b.pieces // b.n
        return start + location.offset
