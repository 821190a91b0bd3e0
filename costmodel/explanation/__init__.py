"""Why one point of a study takes the time that it does."""

from costmodel.explanation.explainer import explain
from costmodel.explanation.record import Explanation

__all__ = ["Explanation", "explain"]
