"""Kernels compiled from nothing: by several processes at once, and where nothing can be written."""

import os
import subprocess
import sys

import costmodel

SCRIPT = """
import costmodel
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

    processes = [start(SCRIPT, "cold") for _ in range(4)] + [start(READ_ONLY + SCRIPT, "read-only")]
    assert [process.communicate(timeout=500)[0] for process in processes] == [expected] * 5
    assert not (tmp_path / "read-only").exists()
    assert list((tmp_path / "cold").rglob("*.nbc"))
    assert (
        start(SCRIPT, "cold").communicate(timeout=500)[0] == expected
    )  # The cache that they raced to write.
