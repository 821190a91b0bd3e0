"""Kernels compiled from nothing: by several processes at once, and where nothing can be written."""

import os
import subprocess
import sys

import costmodel

SCRIPT = """
import costmodel, costmodel.timing.jit as jit
jit.PATIENCE = 0
model = costmodel.compile("sip6", collective="all_reduce", algorithm="lrab", over=["cube", "sip"])
print(model.evaluate({"size": [256, 65536]}).tolist())
"""
# Root can write to any folder, so what a read-only disk does is done to Python's own calls instead.
READ_ONLY = """
import errno, os, sys
def refuse(event, args):
    if event in ("os.mkdir", "tempfile.mkstemp") or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(refuse)
"""


def test_cold_and_read_only_runs_give_the_same_times(tmp_path):
    model = costmodel.compile("sip6", collective="all_reduce", algorithm="lrab", over=["cube", "sip"])
    expected = f"{model.evaluate({'size': [256, 65536]}).tolist()}\n"

    def start(script, cache):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        return subprocess.Popen(
            [sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True
        )

    processes = [start(SCRIPT, "cold") for _ in range(2)] + [start(READ_ONLY + SCRIPT, "read-only")]
    assert [process.communicate(timeout=500)[0] for process in processes] == [expected] * 3
    assert not (tmp_path / "read-only").exists()
    assert list((tmp_path / "cold").rglob("*.nbc"))
    assert (
        start(SCRIPT, "cold").communicate(timeout=500)[0] == expected
    )  # The cache that they raced to write.


SMALL = """
import sys, costmodel, costmodel.timing.jit as jit
jit.PATIENCE = {patience}
level = {{"name": "net", "topology": "ring", "shape": 5, "bandwidth": 1e10, "latency": 1e-6}}
memories = {{"m": {{"bandwidth": 3e10, "latency": 1e-7, "shared": True, "per": "net"}}}}
for machine in ({{"levels": [level]}}, {{"levels": [level], "memories": memories, "slots": 2}}):
    for algorithm in ("ring", "direct", "binomial_tree"):
        model = costmodel.compile(machine, collective="all_reduce", algorithm=algorithm, chunks=2)
        print(model.evaluate({{"size": [256, 65536]}}).tolist(), model.gradient({{"size": 30000}}))
print("numba" in sys.modules)
"""


def test_python_gives_the_bits_of_the_compiled_kernels_without_numba():
    plain, compiled = (
        subprocess.run(
            [sys.executable, "-c", SMALL.format(patience=n)], capture_output=True, text=True, check=True
        )
        for n in (10**12, 0)
    )
    assert (plain.stdout, plain.stderr) == (compiled.stdout.replace("True", "False"), "")
    assert "True" in compiled.stdout
