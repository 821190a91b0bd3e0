"""A lower bound on the time of any algorithm, as a formula in a design's settings."""

from costmodel.timing.bounds.collective import Bound
from costmodel.timing.bounds.formula import BoundFormula

__all__ = ["Bound", "BoundFormula"]
