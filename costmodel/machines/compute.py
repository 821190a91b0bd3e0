"""A machine's `compute` parameters: how near training's and serving's kernels come to the data sheet."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import Fields
from costmodel.inputs.units import NUMBER
from costmodel.inputs.yaml_files import load_yaml
from costmodel.machines.numbers import A_SHARE, A_TIME, Range, read_number

COMPUTE = "compute"
COMPUTE_DATA = Path(__file__).parents[1] / "data" / "compute.yaml"
SERVING_DATA = COMPUTE_DATA.with_name("serving.yaml")
_A_FRACTION = Range(NUMBER, 0, 1, "It must be from 0 to 1.")
SERVING_CONSTANTS = {
    "serving_matmul_efficiency": A_SHARE,
    "serving_fp8_efficiency": A_SHARE,
    "serving_fp4_efficiency": A_SHARE,
    "serving_expert_efficiency": A_SHARE,
    "serving_attention_efficiency": A_SHARE,
    "serving_memory_efficiency": A_SHARE,
    "serving_expert_memory_efficiency": A_SHARE,
    "serving_cache_efficiency": A_SHARE,
    "serving_unfused_traffic": A_SHARE,
    "serving_unhidden_traffic": _A_FRACTION,
    "serving_block_latency": A_TIME,
    "serving_kernel_latency": A_TIME,
    "serving_collective_wait": A_TIME,
    "serving_kernel_launch": A_TIME,
    "serving_step_overhead": A_TIME,
    "serving_sequence_overhead": A_TIME,
    "serving_request_overhead": A_TIME,
    "serving_token_overhead": A_TIME,
    "serving_expert_imbalance": _A_FRACTION,
}
COMPUTE_NUMBERS = {
    "matmul_efficiency": A_SHARE,
    "attention_efficiency": A_SHARE,
    "memory_efficiency": A_SHARE,
    "fp8_efficiency": A_SHARE,
    "fp4_efficiency": A_SHARE,
    "unhidden_traffic": _A_FRACTION,
    "tp_overlap": _A_FRACTION,
    "tp_hidden": _A_FRACTION,
    "ep_hidden": _A_FRACTION,
    "expert_efficiency": A_SHARE,
    "replica_spread": _A_FRACTION,
    "unhidden_launches": _A_FRACTION,
    "kernel_launch": A_TIME,
    "expert_launch": A_TIME,
    "all_to_all_sync": A_TIME,
    "step_overhead": A_TIME,
    **SERVING_CONSTANTS,
}


@cache
def shipped_compute(gpu: str | None, path: Path = COMPUTE_DATA) -> dict[str, Expr]:
    """The settings `compute.NAME` of a GPU generation. Without one, the defaults of all generations."""
    data = load_yaml(path)
    return {
        f"{COMPUTE}.{key}": read_number(value, COMPUTE_NUMBERS[key], key, False)
        for part in ("all", gpu)
        for key, value in Fields(data.get(part) or {}, COMPUTE, COMPUTE_NUMBERS).mapping.items()
    }
