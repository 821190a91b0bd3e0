"""A time that no algorithm can beat, as a formula in a design's settings."""

from costmodel.timing.bounds.collective import Bound
from costmodel.timing.bounds.formula import BoundFormula

__all__ = ["Bound", "BoundFormula"]
