"""Input past a limit is refused, and input below one runs, under a cap on the memory."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.refusals import PEAK_MIB, REFUSALS, RING, prepare

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is set as Linux does it")

# The cap counts from where the imports and the kernels leave the process.
CAPPED = """
import json, resource, sys
import costmodel
from costmodel.cli.main import _outcome, _run

costmodel.sweep({"machine": "nvlink8", "collective": "all_reduce", "size": 1})
import costmodel.outputs.stream_sweep
pages = int(open("/proc/self/statm").read().split()[0])
cap = pages * resource.getpagesize() + int(sys.argv[1]) * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
outcomes = []
for arguments in json.loads(sys.argv[2]):
    try:
        outcomes.append((_run(arguments), ""))
    except Exception as error:
        outcomes.append(_outcome(error))
print(json.dumps(outcomes))
"""


def capped(mebibytes, commands):
    """The status and the message of each command."""
    one = {"OPENBLAS_NUM_THREADS": "1", "COSTMODEL_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-c", CAPPED, str(mebibytes), json.dumps(commands)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=os.environ | one)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def study_file(folder, text):
    folder.mkdir()
    (folder / "study.yaml").write_text(text)
    return str(folder / "study.yaml")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    commands = {name: prepare(case, tmp_path_factory.mktemp("limit")) for name, case in REFUSALS.items()}
    folder = tmp_path_factory.mktemp("below")
    axes = "sweep:\n  gpu.latency: {from: 1 ns, to: 2 ns, points: %d}\n  x: {from: 1, to: 2, points: 1000}\n"
    wide = "metrics:\n" + "".join(f"  m{k}: x * gpu.latency + {k}\n" for k in range(80))
    wide += "".join(f"  s{n}: {' + '.join(f'm{k}' for k in range(n, 80, 2))}\n" for n in (0, 1))
    commands["wide"] = [
        "sweep",
        study_file(folder / "wide", RING + axes % 1000 + wide),
        "--top",
        "1",
        "--by",
        "s0,s1",
    ]
    long = study_file(folder / "long", RING + axes % 40_000 + "metrics: {m: x}\n")
    commands["long"] = ["sweep", long, "--top", "1"]
    commands["whole"] = ["sweep", long, "--format", "table"]
    return dict(zip(commands, capped(PEAK_MIB - 100, list(commands.values())), strict=True))


@pytest.mark.parametrize("name", REFUSALS)
def test_a_limit_is_refused_before_the_memory_is_taken(outcomes, name):
    status, message = outcomes[name]
    assert status == 2 and REFUSALS[name].message in message


@pytest.mark.parametrize("name", ["wide", "long"])
def test_memory_grows_with_neither_the_rows_nor_the_metrics(outcomes, name):
    assert outcomes[name] == [0, ""]


def test_the_cap_is_one_that_a_large_table_meets(outcomes):
    assert "out of memory" in outcomes["whole"][1]
