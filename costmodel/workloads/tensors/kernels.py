"""The kernels that can be launched."""

from __future__ import annotations

from costmodel.inputs.fields import read_choice

GEMM = "gemm"
# All but the first two are other names for an elementwise kernel of one operation an element.
_NAMES = (GEMM, "matmul", "elementwise", "add", "sub", "mul", "div", "scale", "relu", "exp")


def read_kernel(value: object) -> str:
    kernel = read_choice(value, "the kernel", _NAMES)
    return GEMM if kernel == "matmul" else kernel
