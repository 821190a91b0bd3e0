"""`synthesized`: schedules that are found for the links at hand."""

from schedules.synthesis.algorithm import SYNTHESIZED

__all__ = ["SYNTHESIZED"]
