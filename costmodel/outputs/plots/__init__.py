"""The picture of a sweep: the study's options, the plan that they and the table lead to, and the drawing."""

from costmodel.outputs.plots.drawing import plot_sweep
from costmodel.outputs.plots.fronts import Front, plot_front
from costmodel.outputs.plots.options import check_plot

__all__ = ["Front", "check_plot", "plot_front", "plot_sweep"]
