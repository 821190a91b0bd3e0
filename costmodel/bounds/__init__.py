"""A time that no algorithm can beat, as a formula in a design's settings."""

from costmodel.bounds.bound import Bound, BoundFormula

__all__ = ["Bound", "BoundFormula"]
