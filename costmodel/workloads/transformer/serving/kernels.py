"""The rates that serving's kernels reach, and the memory that each kind reads."""

from __future__ import annotations

from costmodel.inputs.expressions import Expr, name
from costmodel.machines import Machine
from costmodel.programs.mix import KernelKind
from costmodel.programs.roofline import Roofline
from costmodel.studies.architecture import Architecture
from costmodel.studies.architecture.block import Block
from costmodel.studies.architecture.mlp import Experts, Mlp
from costmodel.workloads.transformer.layer import ATTENTION, FP4_MATMUL, FP8_MATMUL, MATMUL
from costmodel.workloads.transformer.serving.deployment import Memories
from costmodel.workloads.transformer.sizing import LACKING_GEMMS

ELEMENTWISE = "elementwise"
EXPERTS = "expert "  # Before the kind of a grouped GEMM.
# A norm, the router, its top-k, a sort, two grouped GEMMs around an activation, and two sums.
_FUSED_EXPERT_KERNELS = 9
_QUANTIZERS = {"bf16": 0, "fp8": 2, "fp4": 2}  # Kernels that narrow the inputs of a block's GEMMs.


def gemm_dtype(machine: Machine, weights: str) -> str:
    """What GEMMs compute in. A GPU with none of the weights' dtype widens them as it reads them."""
    lacks = machine.library and weights in LACKING_GEMMS.get(machine.library.gpu, ())
    return "bf16" if lacks or weights == "fp16" else weights


def launches(model: Architecture, dtype: str, expert_dtype: str) -> float:
    """The kernels of a mean layer, whose GEMMs compute in these dtypes."""

    def of_block(block: Block) -> int:
        if not isinstance(block, Experts):
            return block.launches + _QUANTIZERS[dtype]
        shared = Mlp.launches + _QUANTIZERS[dtype] if block.shared_ffn else 0
        return _FUSED_EXPERT_KERNELS + _QUANTIZERS[expert_dtype] + shared

    in_all = sum(count * sum(map(of_block, blocks)) for blocks, count in model.layer_kinds.items())
    return in_all / model.layers


def memory_of_kind(memories: Memories, kind: str) -> str:
    return {ATTENTION: memories.cache, ELEMENTWISE: memories.activations}.get(kind, memories.weights)


def kernel_kinds(machine: Machine, memories: Memories) -> dict[str, KernelKind]:
    """Ranks that share a memory share its bandwidth."""
    matmul = name("compute_rate") * _constant("matmul_efficiency")
    gemms = {
        MATMUL: matmul,
        FP8_MATMUL: 2 * matmul * _constant("fp8_efficiency"),
        FP4_MATMUL: 4 * matmul * _constant("fp4_efficiency"),
    }
    rates = {
        **gemms,
        **{EXPERTS + kind: rate * _constant("expert_efficiency") for kind, rate in gemms.items()},
        ATTENTION: name("compute_rate") * _constant("attention_efficiency"),
        ELEMENTWISE: name("compute_rate"),
    }
    efficiencies = {
        **{EXPERTS + kind: _constant("expert_memory_efficiency") for kind in gemms},
        ATTENTION: _constant("cache_efficiency"),
        ELEMENTWISE: _constant("memory_efficiency") / _constant("unfused_traffic"),
    }
    kinds = {}
    for kind in rates:
        memory = memory_of_kind(memories, kind)
        bandwidth = name(f"{memory}.bandwidth") / machine.ranks_sharing(machine.memories[memory])
        bandwidth *= efficiencies.get(kind, _constant("memory_efficiency"))
        kinds[kind] = KernelKind(Roofline(rates, bandwidth, _constant("unhidden_traffic")), memory)
    return kinds


def _constant(key: str) -> Expr:
    return name(f"compute.serving_{key}")
