"""The timings in exchanges/, as tables with a row for each run and the settings that describe it."""

from __future__ import annotations

import pandas as pd

from costmodel.machines.library import HIGH_THROUGHPUT, LOW_LATENCY
from measured.systems import HERE, LATENCIES
from schedules.routing import Routing, reach_of

FOLDER = HERE / "exchanges"
MAX_SMALL_BYTES = 8 * 2**20  # vLLM hands a larger all-reduce to NCCL.
_DEFAULT_SMS, _DEEPSEEK_EXPERTS, _DEEPSEEK_MAX_NODES = 20, 256, 4
# DeepEP's second version moves more with an SM than the first, which `sm_bandwidth` describes: 24 of them
# reach 89% of the rate of 64. So its runs are taken to be limited by the links alone.
_ALL_SMS = 132
# DeepEP's bytes for an element. In fp8, every 128 elements also have a scale of 4 bytes.
_DEEPEP_BYTES = {"dispatch": 1 + 4 / 128, "combine": 2}
_BF16_BYTES = 2

# Each system's generation, and a GPU's NVLink in GB/s one way. All have a 400 Gb/s NIC for each GPU.
_SYSTEMS = {
    "a100_sxm": ("ampere", 300),
    "H800+CX7": ("hopper", 200),
    **dict.fromkeys(("h100_sxm", "h200_sxm", "SM90+CX7"), ("hopper", 450)),
    **dict.fromkeys(("b200_sxm", "b300_sxm", "gb200", "gb300", "SM100", "SM100+CX7"), ("blackwell", 900)),
}
_FOUR_GPU_HOSTS = ("gb200", "gb300")


def exchanges() -> pd.DataFrame:
    """`per_node` is the ranks in an NVLink domain, and `max_nodes` is `ranks` where there was no limit."""
    table = pd.concat([_published(), _sglang(), _tensorrt()], ignore_index=True)
    table = table.fillna({"max_nodes": table["ranks"], "sms": _DEFAULT_SMS, "experts": _DEEPSEEK_EXPERTS})
    return _with_hardware(table.astype({"max_nodes": int, "experts": int}))


def small_all_reduces() -> pd.DataFrame:
    """The source of a run is its framework."""
    table = pd.read_csv(FOLDER / "small_all_reduce.csv").rename(columns={"framework": "source"})
    table = table.assign(
        collective="all_reduce",
        algorithm="auto",
        protocol=LOW_LATENCY,
        size=table["size"] * _BF16_BYTES,
        per_node=table["ranks"],
        sms=_DEFAULT_SMS,
    )
    return _with_hardware(table[table["size"] <= MAX_SMALL_BYTES].reset_index(drop=True))


def data_sheet(gpu: str, per_node: int, nodes: int) -> dict[str, object]:
    """A machine whose `gpu.bandwidth` each run replaces with its own."""
    inside = {"name": "gpu", "shape": per_node, "bandwidth": "450 GB/s", "in_network": gpu != "ampere"}
    across = {"name": "node", "shape": nodes, "bandwidth": "400 Gb/s", "rails": per_node}
    levels = [inside, across] if nodes > 1 else [inside]
    return {
        "levels": [
            level | {"topology": "switch", "latency": LATENCIES[str(level["name"])]} for level in levels
        ],
        "library": {"name": "nccl", "gpu": gpu, "wire_latency": LATENCIES["gpu"]},
    }


def _with_hardware(table: pd.DataFrame) -> pd.DataFrame:
    gpus, rates = zip(*map(_SYSTEMS.__getitem__, table["system"]), strict=True)
    return table.assign(gpu=gpus, nvlink=[rate * 1e9 for rate in rates])


def _of_deepep(table: pd.DataFrame, source: str) -> pd.DataFrame:
    is_low_latency = table["kernel"].str.contains("low.latency")
    return table.assign(
        source=source,
        algorithm=is_low_latency.map({True: "direct", False: "forwarding"}),
        protocol=is_low_latency.map({True: LOW_LATENCY, False: HIGH_THROUGHPUT}),
        size=table["tokens_per_gpu"] * table["hidden"] * table["collective"].map(_DEEPEP_BYTES),
    )


def _published() -> pd.DataFrame:
    table = pd.read_csv(FOLDER / "deepep_published.csv")
    table = table.rename(columns={"machine": "system", "ep": "ranks", "op": "collective"})
    table = _of_deepep(table, "deepep_published").assign(
        per_node=8,
        max_nodes=table["ranks"].mask(table["kernel"] == "v1 normal", _DEEPSEEK_MAX_NODES),
        sms=table["kernel"].str.startswith("v2").map({True: _ALL_SMS, False: _DEFAULT_SMS}),
    )
    return table.fillna({"time_us": table.apply(_time_from_bandwidth, axis=1)})


def _time_from_bandwidth(run: pd.Series) -> float:
    """DeepEP's logical bytes count a token once for each node that it reaches, or in one node each rank."""
    n_nodes = run["ranks"] // run["per_node"]
    reach = reach_of(Routing(run["top_k"], _DEEPSEEK_EXPERTS, run["max_nodes"]), (run["per_node"],) * n_nodes)
    copies = reach.of_node[0] * n_nodes if n_nodes > 1 else reach.of_rank.sum()
    return float(copies * run["size"] / run["logical_GBps"] / 1e3)


def _sglang() -> pd.DataFrame:
    wide = pd.read_csv(FOLDER / "deepep_sglang.csv")
    table = pd.concat(wide.assign(collective=name, time_us=wide[f"{name}_us"]) for name in _DEEPEP_BYTES)
    table = table.reset_index(drop=True)
    per_node = table["system"].isin(_FOUR_GPU_HOSTS).map({True: 4, False: 8})
    return _of_deepep(table, "deepep_sglang").assign(per_node=per_node, ranks=per_node * table["nodes"])


def _tensorrt() -> pd.DataFrame:
    table = pd.read_csv(FOLDER / "nvl72_trtllm.csv").rename(columns={"ep": "ranks", "op": "collective"})
    return table.assign(
        source="nvl72_trtllm",
        system="gb200",
        algorithm="forwarding",
        protocol=LOW_LATENCY,
        per_node=table["ranks"],
        top_k=8,
        size=table["tokens_per_gpu"] * 7168 * _BF16_BYTES,
    )
