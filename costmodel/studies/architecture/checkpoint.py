"""The dtypes of a checkpoint's weights, from the `quantization_config` of its config.json."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from costmodel.inputs.fields import Fields

_BY_BITS = {4: "fp4", 8: "fp8"}  # Integers are priced as the floats of their width.
_LEFT_ALONE = ("modules_to_not_convert", "ignore", "exclude_modules")


def checkpoint_dtypes(*configs: Fields) -> tuple[str, str]:
    """Those of the dense weights and of the routed experts. What is not understood counts as 16 bits."""
    quantized = (config.get("quantization_config") for config in configs)
    scheme = next((each for each in quantized if isinstance(each, Mapping)), {})
    dense = experts = _dtype_of(scheme)
    if any("self_attn" in str(scheme.get(key)) for key in _LEFT_ALONE):
        dense = "bf16"
    if any(config.get("expert_dtype") == "fp4" for config in configs):
        experts = "fp4"
    return dense, experts


def _dtype_of(scheme: Mapping[str, Any]) -> str:
    method = f"{scheme.get('quant_method')} {scheme.get('quant_algo')}".lower()
    for dtype in _BY_BITS.values():
        if dtype in method:
            return dtype
    return _BY_BITS.get(_bits(scheme), "bf16")


def _bits(scheme: Any) -> int:
    """AWQ and GPTQ have `bits`, and compressed-tensors `num_bits` under a group's `weights`."""
    if not isinstance(scheme, Mapping):
        return 0
    groups = scheme.get("config_groups")
    if isinstance(groups, Mapping):
        return max(map(_bits, groups.values()), default=0)
    bits = scheme.get("bits") or scheme.get("num_bits")
    return bits if isinstance(bits, int) else _bits(scheme.get("weights"))
