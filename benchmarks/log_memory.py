"""Peak memory of `costmodel comms` on a large NCCL log. An argument gives another size, in bytes."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOG_BYTES = 10**9
TARGET_MIB = 200
RANKS = 64


def write_log(path: Path, size: int) -> int:
    """Write at least `size` bytes and return the number of calls. Half have sizes that hardly ever repeat."""
    generator = random.Random(0)
    prefixes = [f"[rank{r}]: node{r // 8}:{1000 + r}:{2000 + r} [{r % 8}] NCCL INFO" for r in range(RANKS)]
    step = written = 0
    with path.open("w", encoding="ascii") as file:
        for rank, prefix in enumerate(prefixes):
            file.write(
                f"{prefix} comm 0x5600 rank {rank} nranks {RANKS} cudaDev {rank % 8} "
                f"busId {rank % 8 + 1}a000 commId 0x11aa - Init COMPLETE\n"
            )
        while written < size:
            name, count = (
                ("AllReduce", 1 << 20) if step % 2 else ("AllGather", generator.randrange(1, 1 << 24))
            )
            call = (
                f" {name}: opCount {step:x} sendbuff 0x7f0000000000 recvbuff 0x7f0000000000 count {count} "
                f"datatype 9 op 0 root 0 comm 0x5600 [nranks={RANKS}] stream 0x7700\n"
            )
            written += file.write("".join(prefix + call for prefix in prefixes))
            step += 1
    return step


def measure(size: int = LOG_BYTES) -> list[tuple[str, str, str, bool]]:
    """The peak resident memory of the whole command, which must also have counted every call."""
    with tempfile.TemporaryDirectory() as folder:
        log, result = Path(folder, "job.log"), Path(folder, "job.json")
        n_calls = write_log(log, size)
        # A child's peak starts at its parent's, so a fresh, small process launches the command.
        command = [sys.executable, __file__, "--peak", str(log), str(result)]
        start = time.perf_counter()
        peak_mib = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        seconds = time.perf_counter() - start
        counted = sum(row["calls"] for row in json.loads(result.read_text())["communicators"][0]["calls"])
    if counted != n_calls:
        raise RuntimeError(f"The log has {n_calls} calls, and the command counted {counted}.")
    what = f"Peak memory reading a {size / 1e9:g} GB NCCL log"
    return [
        (what, f"{peak_mib:.0f} MiB, in {seconds:.0f} s", f"under {TARGET_MIB} MiB", peak_mib < TARGET_MIB)
    ]


def _peak_mib(log: str, result: str) -> float:
    with open(result, "wb") as output:
        child = subprocess.Popen([sys.executable, "-m", "costmodel", "comms", log, "--json"], stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError("costmodel comms failed.")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peak"]:
        print(_peak_mib(*sys.argv[2:]))
    else:
        print(*measure(int(float(sys.argv[1])) if sys.argv[1:] else LOG_BYTES), sep="\n")
