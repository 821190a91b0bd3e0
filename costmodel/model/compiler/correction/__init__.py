"""The correction for shared links: what counting bytes round by round misses.

Rounds drift apart, so flows meet that the count keeps apart, and the reverse. A fluid solver finds the
difference at the corners of a fixed lattice, and a point takes it by interpolation. A corner is solved when a
point first needs it, but its value depends only on the schedule, so the order of points changes no result.
"""

from costmodel.model.compiler.correction.lattice import Correction, plan_correction

__all__ = ["Correction", "plan_correction"]
