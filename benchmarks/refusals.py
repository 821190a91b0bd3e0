"""How soon, and in how little memory, input just past each limit is refused, as a whole command."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import Row, run_process

SECONDS, PEAK_MIB = 2, 500
RING = "machine: nvlink8\ncollective: all_reduce\nalgorithm: ring\nsize: 1 MiB\n"
LINKS = "bandwidth: 50 GB/s, latency: 1 us"


class Refusal(NamedTuple):
    study: Callable[[], str]
    message: str  # Part of what the command must say.
    arguments: tuple[str, ...] = ("sweep", "study.yaml")
    sparse: tuple[str, int] | None = None  # Another file, of so many bytes.
    file: str = "study.yaml"  # The one that `study` writes.
    machines: int = 0  # Files m0.yaml, m1.yaml and so on, each of which extends the next.


def _axes(count: int, points: int) -> str:
    axes = "".join(f"  v{k}: {{from: 1, to: 2, points: {points}}}\n" for k in range(count))
    return f"{RING}sweep:\n{axes}metrics:\n  c: {' + '.join(f'v{k}' for k in range(count))}\n"


def _on(*levels: str, algorithm: str = "ring") -> str:
    written = "".join(f"    - {{name: l{k}, {LINKS}, {level}}}\n" for k, level in enumerate(levels))
    return f"machine:\n  levels:\n{written}collective: all_reduce\nsize: 1 MiB\nalgorithm: {algorithm}\n"


def _aliases() -> str:
    return "l0: &l0 [1, 1]\n" + "".join(f"l{k + 1}: &l{k + 1} [*l{k}, *l{k}]\n" for k in range(40))


_MANY = "{from: 1, to: 9000000, step: 1}"
REFUSALS = {
    "a YAML file": Refusal(str, "16 MiB", ("sweep", "big.yaml"), ("big.yaml", 17 * 2**20)),
    "its values": Refusal(lambda: f"{RING}traffic: [{'1,' * 1_600_000}1]\n", "1,500,000"),
    "its aliases": Refusal(_aliases, "1,500,000"),
    "its nesting": Refusal(lambda: f"a: {'[' * 100_000}{']' * 100_000}\n", "50"),
    "a CSV file": Refusal(lambda: f"{RING}points: big.csv\n", "64 MiB", sparse=("big.csv", 65 * 2**20)),
    "an MSCCL file": Refusal(str, "64 MiB", ("verify", "big.xml"), ("big.xml", 65 * 2**20)),
    "a Python file": Refusal(str, "64 MiB", ("verify", "big.py:write"), ("big.py", 65 * 2**20)),
    "a log": Refusal(str, "16,384 MiB", ("comms", "big.log"), ("big.log", 17 * 2**30)),
    "parts of an expression": Refusal(lambda: f"{RING}metrics: {{c: {'size + ' * 10**5}1}}\n", "200"),
    "operations under a name": Refusal(
        lambda: f"{RING}let:\n  v0: 1\n" + "".join(f"  v{k + 1}: v{k} + 1\n" for k in range(1000)), "150"
    ),
    "XML entities": Refusal(
        lambda: '<!DOCTYPE a [<!ENTITY b "c">]><algo/>', "entities", ("verify", "a.xml"), file="a.xml"
    ),
    "cells of a CSV file": Refusal(
        lambda: "a,b,c\n" + "1,2,3\n" * 3_400_000,
        "10,000,000",
        ("sweep", "topologies", "--points", "a.csv"),
        file="a.csv",
    ),
    "machines that extend": Refusal(lambda: RING.replace("nvlink8", "m0.yaml"), "16 machines", machines=18),
    "levels": Refusal(lambda: _on(*["topology: ring, shape: 2"] * 17), "16"),
    "ranks": Refusal(lambda: _on(*["topology: switch, shape: 2049"] * 2), "4,194,304"),
    "members of a graph": Refusal(
        lambda: _on("topology: graph, shape: 4097, links: [{from: 0, to: 1}]"), "4,096"
    ),
    "chunks": Refusal(lambda: f"{RING}chunks: 65537\n", "65,536"),
    "axes": Refusal(lambda: _axes(31, 10**7), "31 axes"),
    "values on an axis": Refusal(lambda: _axes(1, 10**7 + 1), "10,000,000"),
    "points": Refusal(lambda: _axes(30, 10**7), "10,000,000,000,000"),
    "rows of a table": Refusal(lambda: _axes(2, 10**4), "50,000,000"),
    "cells of a table": Refusal(lambda: _axes(25, 2), "cells"),
    "structures on an axis": Refusal(lambda: f"{RING}sweep: {{chunks: {_MANY}}}\n", "100,000"),
    "structures from a variable": Refusal(lambda: f"{RING}chunks: n\nsweep: {{n: {_MANY}}}\n", "100,000"),
    "structures on several axes": Refusal(
        lambda: (
            f"{RING}sweep:\n"
            + "".join(
                f"  {key}: {{from: 1, to: 60000, step: 1}}\n" for key in ("chunks", "slots", "gpu.shape")
            )
        ),
        "100,000",
    ),
    "shapes": Refusal(lambda: f"{RING}sweep: {{gpu.shape: {{product: 3603600, axes: 8}}}}\n", "100,000"),
    "values drawn": Refusal(lambda: _axes(31, 2) + "samples: 10000000\n", "300,000,000"),
    "searches": Refusal(
        lambda: (
            RING + "sweep:\n  gpu.latency: {from: 1 ns, to: 30 us, step: 1 ns}\n"
            "  gpu.bandwidth: {from: 1 GB/s, to: 9 GB/s}\n"
        ),
        "20,000",
        ("optimize", "study.yaml"),
    ),
    "samples": Refusal(lambda: _axes(2, 2000) + "uncertain: {gpu.latency: 30%}\n", "1,000,000,000"),
    "links crossed": Refusal(
        lambda: _on("topology: line, shape: 1000000", algorithm="recursive_doubling"), "100,000,000"
    ),
    "links round a failure": Refusal(
        lambda: (
            _on("topology: torus, shape: 128x128x256, links: [{from: 0, to: 1, failed: true}]") + "ranks: 4\n"
        ),
        "20,000,000",
    ),
    "lanes": Refusal(
        lambda: "def write(b):\n    b.transfer(0, 1, 0, lane=30001)\n",
        "30,000",
        ("verify", "a.py:write", "--collective", "all_reduce"),
        file="a.py",
    ),
    "chunks of an MSCCL file": Refusal(
        lambda: (
            '<algo coll="allreduce" ngpus="1" nchunksperloop="1000000"><gpu id="0"><tb id="0"><step s="0" '
            'type="cpy" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1000000"/></tb></gpu></algo>'
        ),
        "100,000",
        ("verify", "a.xml"),
        file="a.xml",
    ),
    "pieces to verify": Refusal(
        str, "20,000,000", ("verify", "ring", "--collective", "all_reduce", "--ranks", "4096")
    ),
    "steps": Refusal(
        str, "100,000,000", ("verify", "ring", "--collective", "all_reduce", "--ranks", "10000")
    ),
    "steps for the event engine": Refusal(
        lambda: _on("topology: switch, shape: 2048"),
        "5,000,000",
        ("sweep", "study.yaml", "--engine", "event"),
    ),
}


def prepare(refusal: Refusal, folder: Path) -> list[str]:
    """Write its files. Returns the command's arguments."""
    (folder / refusal.file).write_text(refusal.study())
    for k in range(refusal.machines):
        (folder / f"m{k}.yaml").write_text(f"extends: m{k + 1}.yaml\n")
    if refusal.sparse:
        with (folder / refusal.sparse[0]).open("wb") as file:
            file.truncate(refusal.sparse[1])
    return [str(folder / word) if "." in word else word for word in refusal.arguments]


def measure(*names: str) -> list[Row]:
    rows = []
    for name in names or REFUSALS:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "costmodel", *prepare(REFUSALS[name], Path(folder))]
            seconds, peak, said = run_process(command, status=2)
        met = seconds <= SECONDS and peak <= PEAK_MIB and REFUSALS[name].message in said
        rows.append(
            (f"Too many: {name}", f"{seconds:.1f} s, {peak:.0f} MiB", f"{SECONDS} s, {PEAK_MIB} MiB", met)
        )
    return rows


if __name__ == "__main__":
    print(*measure(*sys.argv[1:]), sep="\n")
