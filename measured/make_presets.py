"""Make the calibrated presets from the timings and the starting machines in this folder.

Run it as `python -m measured.make_presets`, after any change to costmodel/data/libraries.yaml.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from costmodel.calibration import calibrate
from costmodel.outputs.files import write_text

HERE = Path(__file__).resolve().parent
PRESETS = {
    "a100": ("a100_sxm.csv", "NVIDIA aiconfigurator 0.12.0"),
    "h100": ("h100_sxm.csv", "NVIDIA aiconfigurator 0.12.0"),
    "b200": ("b200_sxm.csv", "NVIDIA aiconfigurator 0.12.0"),
    "h100_cluster": ("h100_cluster.csv", "xxrjun/nccl-tests-cluster"),
    "gb200_nvl72": ("gb200_nvl72.csv", "NVIDIA aiconfigurator 0.4.0"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PRESETS, help="this preset; may be repeated")
    parser.add_argument("--into", type=Path, default=HERE.parent / "costmodel" / "data" / "machines")
    options = parser.parse_args()
    for name in options.only or PRESETS:
        file, credit = PRESETS[name]
        result = calibrate(HERE / file, HERE / "machines" / f"{name}.yaml")
        heading = f"# Made by measured/make_presets.py, from timings by {credit} (Apache-2.0).\n"
        write_text(options.into / f"{name}.yaml", heading + result.to_yaml())
        print(result, end="\n\n")


if __name__ == "__main__":
    main()
