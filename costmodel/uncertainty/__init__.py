"""Settings that are known only roughly: what they do to each design's time, and to the choice of design."""

from costmodel.uncertainty.plots import plot_uncertainty

__all__ = ["plot_uncertainty"]
