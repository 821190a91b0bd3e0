"""Speed and peak memory of `costmodel comms` on large NCCL logs.

`python benchmarks/log_reading.py --against FOLDER` also runs the checkout in that folder on the same logs.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

LOG_BYTES = 10**9  # Of the first shape. The others have a fifth of that.
TARGET_MIB = 200
TARGET_MBPS = 50  # On the first shape.
RANKS = 64
MANY_RANKS = 2048
ROOT = Path(__file__).resolve().parents[1]

Row = tuple[str, str, str, bool]
# Each shape gives, without end, the lines of a step of every rank and the operations that they stand for.
Step = tuple[list[list[str]], int]


def _prefix(rank: int) -> str:
    return f"[rank{rank}]: node{rank // 8}:{1000 + rank}:{2000 + rank} [{rank % 8}] NCCL INFO "


def _init(rank: int, comm: int = 0, ranks: int = RANKS) -> str:
    return (
        f"ncclCommInitRank comm 0x{0x5600 + comm:x} rank {rank} nranks {ranks} cudaDev {rank % 8} "
        f"nvmlDev {rank % 8} busId {rank % 8 + 1}a000 commId 0x{0x11AA + comm:x} - Init COMPLETE\n"
    )


def _call(name: str, op_count: int, elements: int, root: int = 0, ranks: int = RANKS) -> str:
    return (
        f"{name}: opCount {op_count:x} sendbuff 0x7f0000000000 recvbuff 0x7f0000000000 count {elements} "
        f"datatype 9 op 0 root {root} comm 0x5600 [nranks={ranks}] stream 0x7700\n"
    )


_PREFIXES = [_prefix(rank) for rank in range(RANKS)]


def _calls(ranks: int = RANKS) -> Iterator[Step]:
    """Half the calls have sizes that hardly ever repeat."""
    generator = random.Random(0)
    prefixes = [_prefix(rank) for rank in range(ranks)]
    for step in count():
        name, size = ("AllReduce", 1 << 20) if step % 2 else ("AllGather", generator.randrange(1, 1 << 24))
        call = _call(name, step, size, ranks=ranks)
        yield [[prefix + call] for prefix in prefixes], 1


def _training() -> Iterator[Step]:
    for step, (lines, operations) in enumerate(_calls()):
        lines[0].append(
            f"{_PREFIXES[0]}AllReduce: {2 * step} Bytes -> Algo RING proto LL channel{{Lo..Hi}}\n"
        )
        for rank in range(0, RANKS, 4):
            lines[rank].append(
                f"iteration {step} | lr 3.0e-04 | lm loss {9 / (step + 1):.6f} | grad norm 1\n"
            )
        stamp = f"[2025-01-02 03:{step // 60 % 60:02}:{step % 60:02}."
        yield (
            [[f"{stamp}{rank:03}] {line}" for line in of_rank] for rank, of_rank in enumerate(lines)],
            operations,
        )


def _experts() -> Iterator[Step]:
    """Every rank sends to every other, and no size repeats."""
    generator = random.Random(0)
    for step in count():
        sizes = [[generator.randrange(1 << 19, 1 << 21) for _ in range(RANKS)] for _ in range(RANKS)]
        lines = [
            [
                _PREFIXES[rank] + call
                for peer in range(RANKS)
                for call in (
                    _call("Send", step, sizes[rank][peer], peer),
                    _call("Recv", step, sizes[peer][rank], peer),
                )
            ]
            for rank in range(RANKS)
        ]
        yield lines, RANKS - 1


def _inits() -> Iterator[Step]:
    order = " ".join(map(str, range(RANKS)))[:120] + "..."
    for comm in count(1):
        lines = []
        for rank, prefix in enumerate(_PREFIXES):
            before, after = (rank - 1) % RANKS, (rank + 1) % RANKS
            link = f"{rank}[{rank % 8}] -> {after}[{after % 8}] via P2P/CUMEM"
            texts = [
                *(f"Channel {channel:02}/16 : {order}" for channel in range(16) if rank == 0),
                *(f"Ring {channel:02} : {before} -> {rank} -> {after}" for channel in range(16)),
                "Trees " + " ".join(f"[{channel}] {after}/-1/-1->{rank}->{before}" for channel in range(16)),
                *(f"NET/IB : GPU Direct RDMA Enabled for HCA {nic} 'mlx5_{nic}'" for nic in range(8)),
                *(f"Channel {channel % 16:02}/0 : {link}" for channel in range(48)),
                "16 coll channels, 16 collnet channels, 0 nvls channels, 16 p2p channels",
            ]
            lines.append([*(f"{prefix}{text}\n" for text in texts), prefix + _init(rank, comm)])
        yield lines, 0


def _interleaved() -> Iterator[Step]:
    """One line in 64 has another in its middle."""
    for step, (lines, operations) in enumerate(_calls()):
        lines = [[line.partition(": ")[2]] for (line,) in lines]
        rank, at = step % (RANKS - 1), 40 + step % 110
        (victim,), (intruder,) = lines[rank : rank + 2]
        lines[rank : rank + 2] = [victim[:at] + intruder], [victim[at:]]
        yield lines, operations


class Shape(NamedTuple):
    steps: Callable[[], Iterator[Step]]
    ranks: int = RANKS
    files: int = 1


SHAPES = {
    "that is all calls": Shape(_calls),
    "in a file for each rank": Shape(_calls, files=RANKS),
    f"of {MANY_RANKS:,} ranks": Shape(partial(_calls, MANY_RANKS), MANY_RANKS),
    "with time stamps and training output": Shape(_training),
    "of sends whose sizes never repeat": Shape(_experts),
    "that is all inits": Shape(_inits),
    "with interleaved lines": Shape(_interleaved),
}


def write_logs(folder: Path, shape: Shape, size: int) -> tuple[list[Path], int]:
    """Write at least `size` bytes. Returns the files and the number of operations."""
    paths = [folder / f"{number}.log" for number in range(shape.files)]
    files = [path.open("w", encoding="ascii") for path in paths]
    for rank in range(shape.ranks):
        files[rank % len(files)].write(_prefix(rank) + _init(rank, ranks=shape.ranks))
    written = total = 0
    for lines, operations in shape.steps():
        written += sum(files[rank % len(files)].write("".join(of_rank)) for rank, of_rank in enumerate(lines))
        total += operations
        if written >= size:
            break
    for file in files:
        file.close()
    return paths, total


def measure() -> list[Row]:
    return list(_rows(LOG_BYTES, None))


def _rows(size: int, against: Path | None) -> Iterator[Row]:
    """The CPU time and peak resident memory of the whole command, which must also have counted every call."""
    for index, (name, shape) in enumerate(SHAPES.items()):
        log_size = size // 5 if index else size
        with tempfile.TemporaryDirectory() as folder:
            logs, operations = write_logs(Path(folder), shape, log_size)
            seconds, peak_mib, text = _run(ROOT, logs)
            other = f"; {_run(against, logs)[0] / seconds:.1f} times as fast as {against}" if against else ""
        summary = json.loads(text)
        # The reader gathers equal sends to every rank into an all-to-all.
        counted = sum(
            row["calls"] * (shape.ranks - 1 if row["collective"] == "all_to_all" else 1)
            for row in summary["communicators"][0]["calls"]
        )
        if (counted, summary["hosts"], summary["mismatches"]) != (operations, shape.ranks // 8, []):
            raise RuntimeError(f"The log {name} was misread: {counted} calls of {operations}.")
        what, rate = f"a {log_size / 1e9:g} GB NCCL log {name}", log_size / 1e6 / seconds
        target = ("none", True) if index else (f"{TARGET_MBPS} or more", rate >= TARGET_MBPS)
        yield f"Reading {what}", f"{rate:.0f} MB a CPU second{other}", *target
        yield (
            f"Peak memory on {what}",
            f"{peak_mib:.0f} MiB",
            f"under {TARGET_MIB} MiB",
            peak_mib < TARGET_MIB,
        )


def _run(checkout: Path, logs: list[Path]) -> tuple[float, float, str]:
    """A child's peak starts at its parent's, so a fresh, small process launches the command."""
    command = [sys.executable, str(Path(__file__).resolve()), "--usage", *map(str, logs)]
    output = subprocess.run(command, cwd=checkout, check=True, stdout=subprocess.PIPE, text=True).stdout
    text, _, usage = output.rstrip().rpartition("\n")
    seconds, peak_mib = json.loads(usage)
    return seconds, peak_mib, text


def _usage(logs: list[str]) -> tuple[float, float]:
    child = subprocess.Popen([sys.executable, "-m", "costmodel", "comms", *logs, "--json"])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError("costmodel comms failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=LOG_BYTES, help="of the first log, in bytes")
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="another checkout of the project")
    parser.add_argument("--usage", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.usage:
        print(json.dumps(_usage(options.usage)))
    else:
        for what, measured, *_ in _rows(int(options.size), options.against):
            print(f"{what}: {measured}", flush=True)
