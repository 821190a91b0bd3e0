"""The types of machines, studies and their parts as Python dicts, for editors and type checkers.

`make types` writes this file from the readers' tables of keys. Do not edit it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

ResultName: TypeAlias = Literal[
    "time_s",
    "algbw_GBps",
    "busbw_GBps",
    "parameters",
    "ttft_s",
    "ttft_p90_s",
    "ttft_p99_s",
    "tpot_s",
    "tpot_p90_s",
    "tpot_p99_s",
    "tokens_per_s",
    "tokens_per_s_per_gpu",
    "gpus",
    "kv_bytes_per_token",
    "max_concurrency",
    "mfu",
    "memory_bytes",
    "ttft_s.queue",
    "ttft_s.prefill",
    "ttft_s.transfer",
    "ttft_s.burst",
    "tpot_s.decode",
    "tpot_s.prefill",
    "compute_s",
    "bubble_s",
    "exposed_s",
    "goodput",
    "checkpoint_interval_s",
    "train_days",
    "idle_gpus",
    "bound_s",
    "energy_J",
    "energy_per_token_J",
    "reduce.bytes",
    "compute.operations",
]
MachineName: TypeAlias = Literal[
    "a100",
    "b200",
    "dgx_a100",
    "dgx_b200",
    "dgx_h100",
    "dgx_h200",
    "gb200_nvl72",
    "gb300_nvl72",
    "h100",
    "h100_cluster",
    "mi300x",
    "mi355x",
    "nvl72_racks",
    "nvlink8",
    "nvlink_cluster",
    "sip6",
    "torus_pod",
    "tpu_v5p",
    "tpu_v6e",
    "wafer",
]
Collective: TypeAlias = Literal[
    "all_reduce",
    "reduce_scatter",
    "all_gather",
    "all_to_all",
    "broadcast",
    "reduce",
    "gather",
    "scatter",
    "send_recv",
    "barrier",
    "dispatch",
    "combine",
]
AlgorithmName: TypeAlias = Literal[
    "auto",
    "axis_forwarding",
    "bidirectional_ring",
    "binomial_tree",
    "bruck",
    "chain",
    "direct",
    "double_binary_tree",
    "forwarding",
    "halving_doubling",
    "hierarchical",
    "in_network",
    "lrab",
    "multi_port",
    "multi_ring",
    "multi_tree",
    "nvls_sharp",
    "nvls_tree",
    "one_shot",
    "pairwise",
    "pat",
    "recursive_doubling",
    "ring",
    "sharp",
    "swing",
    "swing_latency",
    "synthesized",
    "synthesized_small",
]
Dtype: TypeAlias = Literal[
    "fp8",
    "fp16",
    "bf16",
    "fp32",
    "fp64",
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
]


class SamplesDict(TypedDict, total=False):
    points: int | str
    seed: int | str


class PlotDict(TypedDict, total=False):
    kind: Literal["lines", "heatmap", "bars", "scatter"] | str
    x: Any
    y: Any
    value: Any
    by: Any
    x_scale: Literal["linear", "log"] | str
    y_scale: Literal["linear", "log"] | str
    summary: Literal["median", "min", "max"] | str
    title: Any
    x_label: Any
    y_label: Any
    value_label: Any
    colors: Any


class TensorDict(TypedDict, total=False):
    shape: int | str | Sequence[int | str]
    dtype: Dtype | str
    memory: str
    placement: Any
    tile: Any
    copies: int | str


class TrainingDict(TypedDict, total=False):
    model: (
        Literal[
            "gpt2",
            "gpt3-175b",
            "llama3-8b",
            "llama3-70b",
            "llama3-405b",
            "mixtral-8x7b",
            "qwen3-30b-a3b",
            "qwen3-235b-a22b",
            "deepseek-v3",
            "deepseek-v3.2",
            "deepseek-v4-flash",
            "deepseek-v4-pro",
            "kimi-k2",
            "kimi-k2.5",
            "llama2-7b",
            "llama2-70b",
            "llama4-scout",
            "llama4-maverick",
            "mistral-7b",
            "mixtral-8x22b",
            "qwen2-7b",
            "qwen2-72b",
            "qwen3-8b",
            "qwen3-32b",
            "qwen3-next-80b",
            "gpt-oss-20b",
            "gpt-oss-120b",
            "gemma3-27b",
            "glm-4.5",
            "minimax-m2.5",
            "nemotron3-nano",
            "nemotron3-super",
            "nemotron3-ultra",
            "nemotron4-340b",
            "llama2-13b",
            "gemma3-12b",
        ]
        | str
        | Mapping[Any, Any]
    )
    layout: Any
    seq: int | str
    global_batch: int | str
    micro_batch: int | str
    tp: int | str
    pp: int | str
    dp: int | str
    cp: int | str
    ep: int | str
    etp: int | str
    interleave: int | str
    zero: int | str
    shard: int | str
    gpus: int | str
    sequence_parallel: bool | str
    flash: bool | str
    ep_overlap: bool | str
    tp_overlap: bool | str
    recompute: Literal["none", "selective", "full"] | str
    dtype: Literal["bf16", "fp16", "fp8", "fp4"] | str
    schedule: Literal["1f1b", "gpipe", "zero_bubble", "dualpipe"] | str
    dispatch: Literal["auto", "deepep", "all_to_all"] | str
    order: str | Sequence[str]
    skew: float | str
    mtbf: float | str
    checkpoint: float | str
    restart: float | str
    tokens: float | str
    headroom: float | str


class PrefillDict(TypedDict, total=False):
    workers: int | str
    tp: int | str
    pp: int | str
    ep: int | str
    attention_dp: int | str


class ServingDict(TypedDict, total=False):
    model: (
        Literal[
            "gpt2",
            "gpt3-175b",
            "llama3-8b",
            "llama3-70b",
            "llama3-405b",
            "mixtral-8x7b",
            "qwen3-30b-a3b",
            "qwen3-235b-a22b",
            "deepseek-v3",
            "deepseek-v3.2",
            "deepseek-v4-flash",
            "deepseek-v4-pro",
            "kimi-k2",
            "kimi-k2.5",
            "llama2-7b",
            "llama2-70b",
            "llama4-scout",
            "llama4-maverick",
            "mistral-7b",
            "mixtral-8x22b",
            "qwen2-7b",
            "qwen2-72b",
            "qwen3-8b",
            "qwen3-32b",
            "qwen3-next-80b",
            "gpt-oss-20b",
            "gpt-oss-120b",
            "gemma3-27b",
            "glm-4.5",
            "minimax-m2.5",
            "nemotron3-nano",
            "nemotron3-super",
            "nemotron3-ultra",
            "nemotron4-340b",
            "llama2-13b",
            "gemma3-12b",
        ]
        | str
        | Mapping[Any, Any]
    )
    input_tokens: float | str
    output_tokens: float | str
    length_spread: float | str
    prefix_cache_hits: float | str
    request_rate: float | str
    requests: float | str
    acceptance_rate: float | str
    skew: float | str
    concurrency: float | str
    max_batch_tokens: float | str
    max_sequences: float | str
    memory_share: float | str
    speculative_tokens: float | str
    draft_layers: float | str
    batching: Literal["continuous", "static"] | str
    weights_dtype: Literal["bf16", "fp16", "fp8", "fp4"] | str
    experts_dtype: Literal["bf16", "fp16", "fp8", "fp4"] | str
    kv_dtype: Literal["bf16", "fp16", "fp8", "fp4"] | str
    weights_memory: str
    kv_memory: str
    overlap: bool | str
    workers: int | str
    tp: int | str
    pp: int | str
    ep: int | str
    attention_dp: int | str
    prefill: PrefillDict | Mapping[str, Any]


LinkDict = TypedDict(
    "LinkDict",
    {
        "from": int | str,
        "to": int | str,
        "bandwidth": float | str,
        "latency": float | str,
        "rail": int | str,
        "failed": bool | str,
    },
    total=False,
)


class LevelDict(TypedDict, total=False):
    name: str
    topology: (
        Literal["ring", "line", "mesh", "torus", "full", "switch", "fat_tree", "dragonfly", "graph"] | str
    )
    shape: int | str | Sequence[int | str]
    rails: int | str
    links: Sequence[LinkDict | Mapping[str, Any]]
    failed: int | str | Sequence[int | str]
    in_network: bool | str | Sequence[Dtype | str]
    spine: Literal["rail_only", "shared"] | str
    radix: int | str
    routing: Literal["spray", "ecmp"] | str
    queue_pairs: int | str
    seed: int | str
    bandwidth: float | str
    latency: float | str
    oversubscription: float | str | Sequence[float | str]
    oversubscription_2: float | str
    ramp: float | str
    energy: float | str


class MemoryDict(TypedDict, total=False):
    bandwidth: float | str
    latency: float | str
    slot_bandwidth: float | str
    capacity: float | str
    reserved: float | str
    energy: float | str
    per: str
    shared: bool | str


class HostDict(TypedDict, total=False):
    bandwidth: float | str
    latency: float | str
    energy: float | str
    per: str


class LibraryDict(TypedDict, total=False):
    name: Literal["nccl", "rccl"] | str
    gpu: Literal["ampere", "hopper", "blackwell", "cdna3", "cdna4"] | str
    choice: Literal["estimate", "fastest"] | str
    near_nics: bool | str
    cpu: Literal["intel", "amd", "arm"] | str
    nvlink: bool | str
    launch: float | str
    ll_hop: float | str
    ll128_hop: float | str
    simple_hop: float | str
    ll_efficiency: float | str
    ll128_efficiency: float | str
    simple_efficiency: float | str
    byte_sum_efficiency: float | str
    local_copy: float | str
    local_sum: float | str
    channel_launch: float | str
    ll_channels: float | str
    ramp: float | str
    nvls_launch: float | str
    nvls_efficiency: float | str
    nvls_ramp: float | str
    pair_launch: float | str
    pair_efficiency: float | str
    pair_local_copy: float | str
    peer_overhead: float | str
    network_hop: float | str
    proxy: float | str
    channel_proxy: float | str
    simple_proxy: float | str
    cluster_efficiency: float | str
    network_efficiency: float | str
    tree_efficiency: float | str
    nvls_tree_efficiency: float | str
    tree_chunk: float | str
    send_efficiency: float | str
    pair_network_efficiency: float | str
    pat_efficiency: float | str
    pat_step: float | str
    remote_peer_overhead: float | str
    low_latency_launch: float | str
    dispatch_launch: float | str
    combine_launch: float | str
    node_handshake: float | str
    low_latency_network_hop: float | str
    high_throughput_network_hop: float | str
    low_latency_efficiency: float | str
    high_throughput_efficiency: float | str
    exchange_network_efficiency: float | str
    sm_bandwidth: float | str
    exchange_sms: float | str
    shot_launch: float | str
    shot_hop: float | str
    shot_efficiency: float | str
    wire_latency: float | str


class ComputeDict(TypedDict, total=False):
    matmul_efficiency: float | str
    attention_efficiency: float | str
    memory_efficiency: float | str
    fp8_efficiency: float | str
    fp4_efficiency: float | str
    unhidden_traffic: float | str
    tp_overlap: float | str
    tp_hidden: float | str
    ep_hidden: float | str
    expert_efficiency: float | str
    replica_spread: float | str
    unhidden_launches: float | str
    kernel_launch: float | str
    expert_launch: float | str
    all_to_all_sync: float | str
    step_overhead: float | str
    serving_matmul_efficiency: float | str
    serving_fp8_efficiency: float | str
    serving_fp4_efficiency: float | str
    serving_expert_efficiency: float | str
    serving_attention_efficiency: float | str
    serving_memory_efficiency: float | str
    serving_expert_memory_efficiency: float | str
    serving_cache_efficiency: float | str
    serving_unfused_traffic: float | str
    serving_unhidden_traffic: float | str
    serving_block_latency: float | str
    serving_kernel_latency: float | str
    serving_collective_wait: float | str
    serving_kernel_launch: float | str
    serving_step_overhead: float | str
    serving_sequence_overhead: float | str
    serving_request_overhead: float | str
    serving_token_overhead: float | str
    serving_expert_imbalance: float | str


class ProtocolDict(TypedDict, total=False):
    efficiency: float | str
    launch_latency: float | str
    step_latency: float | str
    send_overhead: float | str
    algorithms: (
        Literal[
            "axis_forwarding",
            "bidirectional_ring",
            "binomial_tree",
            "bruck",
            "chain",
            "direct",
            "double_binary_tree",
            "forwarding",
            "halving_doubling",
            "hierarchical",
            "in_network",
            "lrab",
            "multi_port",
            "multi_ring",
            "multi_tree",
            "nvls_sharp",
            "nvls_tree",
            "pairwise",
            "pat",
            "recursive_doubling",
            "ring",
            "sharp",
            "swing",
            "swing_latency",
        ]
        | str
        | Sequence[
            Literal[
                "axis_forwarding",
                "bidirectional_ring",
                "binomial_tree",
                "bruck",
                "chain",
                "direct",
                "double_binary_tree",
                "forwarding",
                "halving_doubling",
                "hierarchical",
                "in_network",
                "lrab",
                "multi_port",
                "multi_ring",
                "multi_tree",
                "nvls_sharp",
                "nvls_tree",
                "pairwise",
                "pat",
                "recursive_doubling",
                "ring",
                "sharp",
                "swing",
                "swing_latency",
            ]
            | str
        ]
    )
    collectives: Collective | str | Sequence[Collective | str]
    adjusts: Literal["ll", "ll128", "simple"] | str
    emulates: Literal["ll", "ll128", "simple"] | str


class AutoDict(TypedDict, total=False):
    algorithms: (
        Literal[
            "axis_forwarding",
            "bidirectional_ring",
            "binomial_tree",
            "bruck",
            "chain",
            "direct",
            "double_binary_tree",
            "forwarding",
            "halving_doubling",
            "hierarchical",
            "in_network",
            "lrab",
            "multi_port",
            "multi_ring",
            "multi_tree",
            "nvls_sharp",
            "nvls_tree",
            "pairwise",
            "pat",
            "recursive_doubling",
            "ring",
            "sharp",
            "swing",
            "swing_latency",
        ]
        | str
        | Sequence[
            Literal[
                "axis_forwarding",
                "bidirectional_ring",
                "binomial_tree",
                "bruck",
                "chain",
                "direct",
                "double_binary_tree",
                "forwarding",
                "halving_doubling",
                "hierarchical",
                "in_network",
                "lrab",
                "multi_port",
                "multi_ring",
                "multi_tree",
                "nvls_sharp",
                "nvls_tree",
                "pairwise",
                "pat",
                "recursive_doubling",
                "ring",
                "sharp",
                "swing",
                "swing_latency",
            ]
            | str
        ]
    )
    max_chunks: int | str


class MachineDict(TypedDict, total=False):
    format: int | str
    extends: MachineName | str | Mapping[Any, Any]
    name: str
    description: str
    figures: Any
    calibration: Any
    levels: Sequence[LevelDict | Mapping[str, Any]]
    memories: Mapping[Any, MemoryDict | Mapping[str, Any]]
    host: HostDict | Mapping[str, Any]
    library: LibraryDict | Mapping[str, Any]
    compute: ComputeDict | Mapping[str, Any]
    protocols: Mapping[Any, ProtocolDict | Mapping[str, Any]]
    auto: AutoDict | Mapping[str, Any]
    home: str
    slots: int | str
    reduce_bandwidth: float | str
    launch_latency: float | str
    step_latency: float | str
    send_overhead: float | str
    compute_rate: float | str
    reduce_energy: float | str
    compute_energy: float | str
    idle_power: float | str


class StudyDict(TypedDict, total=False):
    format: int | str
    name: str
    description: str
    sweep: Mapping[str, Any]
    points: Any
    samples: int | str | SamplesDict | Mapping[str, Any]
    let: Mapping[Any, float | str]
    metrics: Mapping[Any, float | str]
    constraints: str | Sequence[str]
    columns: Sequence[str] | Mapping[Any, float | str]
    plot: PlotDict | Mapping[str, Any]
    objectives: Any
    uncertain: Mapping[Any, Any]
    tensors: Mapping[Any, TensorDict | Mapping[str, Any]]
    program: Sequence[Mapping[str, Any]]
    training: TrainingDict | Mapping[str, Any]
    serving: ServingDict | Mapping[str, Any]
    machine: MachineName | str | MachineDict | Mapping[str, Any] | PathLike[str]
    collective: Collective | str
    algorithm: AlgorithmName | str | Mapping[Any, AlgorithmName | str] | Callable[..., Any] | PathLike[str]
    protocol: Literal["auto", "ll", "ll128", "simple", "low_latency", "high_throughput"] | str
    dtype: Dtype | str
    buffer_kind: str
    chunks: int | str
    root: int | str
    over: str | Sequence[str]
    concurrent: bool | str
    groups: Mapping[Any, int | str]
    group_axes: Mapping[Any, int | str | Sequence[int | str]]
    ranks: int | str
    nodes: int | str
    members: Any
    split: Any
    mapping: Any
    late: Mapping[Any, float | str]
    traffic: Any
    chakra: Any
    comm_groups: Any
    compute_time: Literal["recorded", "roofline"] | str
    max_messages: int | str
    top_k: int | str
    experts: int | str
    max_nodes: int | str
    size: float | str
    n_elem: float | str
    home: str
    slots: int | str
    reduce_bandwidth: float | str
    launch_latency: float | str
    step_latency: float | str
    send_overhead: float | str
    compute_rate: float | str
    reduce_energy: float | str
    compute_energy: float | str
    idle_power: float | str
