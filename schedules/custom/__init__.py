"""Users' own algorithms: Python functions and MSCCL files."""

from schedules.custom.algorithm import CustomAlgorithm
from schedules.custom.loading import function_algorithm, is_custom, load_algorithm

__all__ = ["CustomAlgorithm", "function_algorithm", "is_custom", "load_algorithm"]
