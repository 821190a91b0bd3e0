"""Whether the kernels' hot loops are vectorized, read from the code that LLVM makes of them."""

from __future__ import annotations

import json
import re
import sys
import tempfile

import numpy as np

from benchmarks.timing import Row, run_process

# What each hot operation becomes when it works on several doubles at once.
_OPERATIONS = {
    "add": r"fadd <(\d+) x double>",
    "multiply": r"fmul <(\d+) x double>",
    "divide": r"fdiv <(\d+) x double>",
    "compare": r"fcmp \w+ <(\d+) x double>",
    "round up": r"llvm\.ceil\.v(\d+)f64",
}


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:  # A cached kernel keeps no code to read.
        by_kernel = json.loads(
            run_process([sys.executable, "-m", "benchmarks.vectors"], NUMBA_CACHE_DIR=folder).output
        )
    return [
        (
            f"doubles an instruction in {name}",
            ", ".join(f"{op} {n}" for op, n in widths.items()),
            "more than 1",
            min(widths.values()) > 1,
        )
        for name, widths in by_kernel.items()
    ]


def _widths() -> dict[str, dict[str, int]]:
    import costmodel
    from costmodel.timing.tape import interpreter

    model = costmodel.compile("sip6", collective="all_reduce", algorithm="lrab")
    model.evaluate({"size": np.arange(10**5)})
    kernel = interpreter.forward.dispatcher
    code = kernel.inspect_llvm(kernel.signatures[0])
    widths = {
        name: max(map(int, re.findall(pattern, code)), default=1) for name, pattern in _OPERATIONS.items()
    }
    return {"the interpreter": widths}


if __name__ == "__main__":
    print(json.dumps(_widths()))
