"""Searching a study for its best designs: with `optimize`, or with any optimizer through a `Problem`."""

from costmodel.search.adapters import ask_and_tell, for_differential_evolution, for_minimize, for_pymoo
from costmodel.search.plots import plot_designs
from costmodel.search.problem import Evaluation, Problem
from costmodel.search.run import NothingFeasible, optimize
from costmodel.search.variables import Variable
from costmodel.search.winners import plot_winners

__all__ = [
    "Evaluation",
    "NothingFeasible",
    "Problem",
    "Variable",
    "ask_and_tell",
    "for_differential_evolution",
    "for_minimize",
    "for_pymoo",
    "optimize",
    "plot_designs",
    "plot_winners",
]
