"""Run the benchmarks, or those named, each in a process of its own, and print them against their targets."""

import importlib
import json
import subprocess
import sys

MODULES = (
    "main_job",
    "first_answer",
    "hard_studies",
    "uneven",
    "vectors",
    "scale",
    "growth",
    "programs",
    "traces",
    "networks",
    "wafers",
    "fabrics",
    "planning",
    "optimizing",
    "training_accuracy",
    "serving",
    "serving_accuracy",
    "agreement",
    "streaming",
    "refusals",
    "accuracy",
    "checked_sweeps",
    "synthesis",
    "calibration",
    "log_reading",
    "data_sheets",
    "exchanges",
)


def main(names: list[str]) -> int:
    missed = 0
    for name in names or MODULES:
        if name not in MODULES:
            sys.exit(f"There is no benchmark {name}. Choose from: {', '.join(MODULES)}.")
        command = [sys.executable, "-m", "benchmarks", "--measure", name]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        print(f"\n{name}")
        for what, measured, target, met in json.loads(output.splitlines()[-1]):
            against = "" if target == "none" else f"  (target: {target})"
            print(f"  {'ok    ' if met else 'MISSED'}  {what}: {measured}{against}")
            missed += not met
        sys.stdout.flush()
    print(f"\n{missed} targets missed." if missed else "\nEvery target is met.")
    return int(missed > 0)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(importlib.import_module(f"benchmarks.{sys.argv[2]}").measure(), default=bool))
    else:
        sys.exit(main(sys.argv[1:]))
