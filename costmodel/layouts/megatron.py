"""Which layouts Megatron-LM runs, and its flags for them. Both follow the source of megatron-core 0.21."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from costmodel.machines import Machine
from costmodel.studies.architecture.attention import LatentAttention
from costmodel.studies.training import DEEPEP, DEFAULT_ORDER, PP_INSIDE_DP
from costmodel.workloads.transformer.design import TPU, chip_family
from costmodel.workloads.transformer.layout import FULL, SELECTIVE, JobLayout
from schedules.errors import InputError

_PRECISION = {
    "bf16": ["--bf16"],
    "fp16": ["--fp16"],
    "fp8": ["--bf16", "--fp8-format", "hybrid"],
    "fp4": ["--bf16", "--fp4-format", "e2m1"],
}
_FSDP_STRATEGIES = {2: "optim_grads", 3: "optim_grads_params"}  # By the stage of ZeRO.
_LARGEST_DEEPEP_NODE = 8  # In a larger NVLink domain, HybridEP does DeepEP's job.


def runs_on(machine: Machine) -> bool:
    return chip_family(machine) != TPU


def can_run(job: JobLayout, layouts: pd.DataFrame) -> np.ndarray:
    """For each row of `layouts`, whether Megatron-LM supports it, on a machine that it `runs_on`."""
    is_stopped = np.zeros(len(layouts), bool)
    for stops, _ in _obstacles(replace(job, **{key: layouts[key].to_numpy() for key in layouts})):
        is_stopped |= stops
    return ~is_stopped


def obstacle(layout: JobLayout, machine: Machine) -> str:
    """Why Megatron-LM does not run one layout, as words to follow its name. Empty if it does."""
    if not runs_on(machine):
        return "does not run on TPUs"
    return next((text.format(layout) for stops, text in _obstacles(layout) if stops), "")


def _obstacles(layout: JobLayout) -> Iterator[tuple[Any, str]]:
    """For each of Megatron-LM's rules: where it is broken, and what to say, as a format for the layout."""
    has_experts, is_pipelined = layout.model.experts > 1, layout.pp > 1
    expert_dp = layout.stage_size // (layout.ep * layout.expert_tp)
    yield is_pipelined & (layout.schedule != "1f1b"), "has no {0.schedule} schedule"
    yield (layout.order != DEFAULT_ORDER) & (layout.order != PP_INSIDE_DP), "has no order {0.order}"
    yield (
        (layout.cp > 1) & (layout.seq % (2 * layout.cp) > 0),
        "needs seq {0.seq} to be a multiple of twice cp {0.cp}",
    )
    yield (
        has_experts & is_pipelined & (layout.order != DEFAULT_ORDER) & (expert_dp != layout.dp),
        "keeps pp outermost unless the experts have the same dp as the other weights",
    )
    yield (
        layout.ep_overlap & (layout.ep > 1) & is_pipelined & (layout.interleave == 1),
        "overlaps the experts' exchanges in a pipeline only if it interleaves",
    )
    yield (
        (layout.tp > 1) & (layout.tp_overlap | has_experts) & np.logical_not(layout.sequence_parallel),
        "needs sequence_parallel for tp with tp_overlap or with experts",
    )
    yield (
        has_experts & (expert_dp % (layout.cp * layout.dp // layout.shard) > 0),
        "needs the replicas of shard {0.shard} to divide the copies of each expert",
    )


def flags(layout: JobLayout, machine: Machine) -> list[str]:
    """The arguments that give a layout, its batch and its precision. The model's own are not among them."""
    if reason := obstacle(layout, machine):
        raise InputError(f"Megatron-LM {reason}.")
    words = [
        *("--seq-length", layout.seq),
        *("--global-batch-size", layout.global_batch),
        *("--micro-batch-size", layout.micro_batch),
        *("--tensor-model-parallel-size", layout.tp),
        *("--pipeline-model-parallel-size", layout.pp),
        *("--context-parallel-size", layout.cp),
        *_chunks(layout),
        *_experts(layout, machine),
        *_sharding(layout),
        *_recomputing(layout),
        *_precision(layout),
    ]
    switches = {
        "--sequence-parallel": layout.sequence_parallel,
        "--tp-comm-overlap": layout.tp_overlap and layout.tp > 1,
        "--use-tp-pp-dp-mapping": layout.order == PP_INSIDE_DP,
        "--fp8-param-gather": layout.dtype == "fp8" and layout.zero > 0,
        "--fp4-param-gather": layout.dtype == "fp4" and layout.zero > 0,
    }
    words += [switch for switch, is_on in switches.items() if is_on]
    if not layout.flash:
        words += ["--attention-backend", "unfused"]
    return [str(word) for word in words]


def _chunks(layout: JobLayout) -> list[Any]:
    """Where the layers do not divide evenly, a pattern gives each chunk's, as in "Et*2|(t*3|)*6t*2L"."""
    layers = layout.partition.layers_of_chunks()
    if len(set(layers)) == 1:
        return ["--num-virtual-stages-per-pipeline-rank", layout.interleave] if layout.interleave > 1 else []
    *first, last = (f"t*{count}" if count else "" for count in layers)
    runs = [(chunk, len(list(run))) for chunk, run in itertools.groupby(first)]
    middle = "".join(f"({chunk}|)*{count}" if count > 1 else f"{chunk}|" for chunk, count in runs)
    return ["--pipeline-model-parallel-layout", f"E{middle}{last}L"]


def _experts(layout: JobLayout, machine: Machine) -> list[Any]:
    if layout.model.experts == 1:
        return []
    words = ["--expert-model-parallel-size", layout.ep, "--expert-tensor-parallel-size", layout.expert_tp]
    words += ["--moe-grouped-gemm", "--moe-token-dispatcher-type"]
    if layout.dispatch == DEEPEP and layout.ep > 1:
        backend = "hybridep" if machine.levels[0].size > _LARGEST_DEEPEP_NODE else "deepep"
        words += ["flex", "--moe-flex-dispatcher-backend", backend]
    else:
        words.append("alltoall")
    if _overlaps_exchanges(layout):
        words.append("--overlap-moe-expert-parallel-comm")
        if layout.recompute == FULL:  # The overlapped schedule cannot replay dropout, which is on by default.
            words += ["--attention-dropout", 0, "--hidden-dropout", 0]
    return words


def _overlaps_exchanges(layout: JobLayout) -> bool:
    return bool(layout.ep_overlap and layout.ep > 1)


def _precision(layout: JobLayout) -> list[str]:
    """Megatron-LM refuses fp8's default recipe, delayed scaling, with two kinds of recomputation."""
    recomputes_norms = layout.recompute == SELECTIVE and layout.flash
    recomputes_in_overlap = layout.recompute == FULL and _overlaps_exchanges(layout)
    if layout.dtype == "fp8" and (recomputes_norms or recomputes_in_overlap):
        return [*_PRECISION["fp8"], "--fp8-recipe", "tensorwise"]
    return _PRECISION[layout.dtype]


def _sharding(layout: JobLayout) -> list[Any]:
    words: list[Any] = ["--overlap-grad-reduce"] if layout.cp * layout.dp > 1 else []
    if layout.zero:
        words.append("--use-distributed-optimizer")
    if layout.zero in _FSDP_STRATEGIES:
        words += ["--use-megatron-fsdp", "--ckpt-format", "fsdp_dtensor"]
        words += ["--data-parallel-sharding-strategy", _FSDP_STRATEGIES[layout.zero]]
    if layout.zero and layout.copies.replicas > 1:
        words += ["--num-distributed-optimizer-instances", layout.copies.replicas]
    return words


def _recomputing(layout: JobLayout) -> list[Any]:
    if layout.recompute == FULL:
        return [
            "--recompute-granularity",
            "full",
            "--recompute-method",
            "uniform",
            "--recompute-num-layers",
            1,
        ]
    if layout.recompute != SELECTIVE:
        return []
    modules = {
        "core_attn": True,
        "layernorm": layout.flash,
        "moe_act": layout.flash and layout.model.experts > 1,
        "mla_up_proj": layout.flash and any(isinstance(b, LatentAttention) for b in layout.model.blocks),
    }
    repeated = [module for module, is_repeated in modules.items() if is_repeated]
    return ["--recompute-granularity", "selective", "--recompute-modules", *repeated]
