"""The measured systems: their timings, and the machines that their data sheets describe."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from costmodel.measurements import read_measurements

HERE = Path(__file__).resolve().parent
# Timings that state no licence are not carried, and are read from here where they are present.
ELSEWHERE = HERE.parents[1] / "shared" / "measured"
SHEETS = pd.read_csv(HERE / "systems.csv", index_col="system")
LATENCIES = {"gpu": "100 ns", "node": "500 ns"}  # No data sheet gives these. The presets have the same.


def timings(more: Path = ELSEWHERE) -> dict[str, pd.DataFrame]:
    """For each system whose file is here or in the folder `more`."""
    tables = {}
    for name in SHEETS.index:
        if paths := [path for path in (HERE / f"{name}.csv", more / f"{name}.csv") if path.exists()]:
            tables[name] = read_measurements(paths[0]).table
    return tables


def data_sheet(name: str, nodes: int) -> dict[str, Any]:
    """A system with no NICs is one NVLink domain."""
    sheet = SHEETS.loc[name]
    gpu = {
        "topology": sheet.gpu_topology,
        "shape": int(sheet.gpus_per_node),
        "in_network": bool(sheet.in_network),
    }
    levels = [{"name": "gpu", **gpu, "bandwidth": f"{sheet.gpu_link_GBps} GB/s", "latency": LATENCIES["gpu"]}]
    if nodes > 1 and sheet.nics_per_node:
        node = {"topology": "switch", "shape": int(nodes), "rails": int(sheet.nics_per_node)}
        levels.append(
            {"name": "node", **node, "bandwidth": f"{sheet.nic_Gbps} Gb/s", "latency": LATENCIES["node"]}
        )
    library = {"name": sheet.library, "gpu": sheet.gpu, "cpu": sheet.cpu}
    return {"name": name, "levels": levels, "library": library}
