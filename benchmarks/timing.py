"""Timing functions side by side, and whole processes."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

Row = tuple[str, str, str, bool]  # What, the measurement, the target, and whether it is met.


class Process(NamedTuple):
    seconds: float
    peak_mib: float
    output: str


def report(rows: Sequence[Row], width: int = 0) -> NoReturn:
    """Print the rows, in a first column of `width` if given, and exit with 1 if a target is missed."""
    for what, measured, target, met in rows:
        label = what.ljust(width) if width else f"{what}:"
        print(f"{label} {measured}  target: {target}{'' if met else '  MISSED'}")
    raise SystemExit(not all(met for *_, met in rows))


def medians(*functions: Callable[[], object], repeats: int = 11) -> list[float]:
    """The median seconds of each. They take turns, so that a slow spell of the machine slows them all."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, samples in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples[1:]) for samples in times]


def run_process(command: Sequence[str], status: int = 0, **environment: str) -> Process:
    """The output of a command that is meant to fail with some `status` is what it says on standard error."""
    # A child's peak memory starts at its parent's, so a fresh, small process launches the command.
    launcher = [sys.executable, "-I", __file__, str(status), *command]
    done = subprocess.run(launcher, check=True, stdout=subprocess.PIPE, env=os.environ | environment)
    return Process(*json.loads(done.stdout))


def design_space_seconds() -> float:
    """The whole command on the shipped million-point study, which other commands are measured against."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "costmodel", "sweep", "design-space", "-o", f"{folder}/out.parquet"]
        return statistics.median(run_process(command).seconds for _ in range(5))


def _launch(status: int, command: Sequence[str]) -> Process:
    import resource

    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode != status:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return Process(
        seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), done.stderr if status else done.stdout
    )


if __name__ == "__main__":
    print(json.dumps(_launch(int(sys.argv[1]), sys.argv[2:])))
