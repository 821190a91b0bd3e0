"""`compile`, and the `Model` that it returns, for NumPy, xarray, JAX and PyTorch."""

from costmodel.model.compiling import compile
from costmodel.model.model import Model

__all__ = ["Model", "compile"]
