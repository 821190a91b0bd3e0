"""The correction for shared links: what counting bytes round by round misses.

Rounds drift apart, so flows meet that the count keeps apart, and the reverse. A fluid solver finds the
difference at the corners of a lattice, and a point takes it by interpolation, on finer lattices until two
agree. A corner is solved when a point first needs it, but its value depends only on the schedule, so the
order of points changes no result.
"""

from costmodel.timing.contention.classes import flow_graph
from costmodel.timing.contention.fluid import Fluid
from costmodel.timing.contention.lattice import Correction
from costmodel.timing.contention.planning import UNKNOWN, Contention, Mode, find_sharing
from costmodel.timing.contention.probe import Probe

__all__ = ["UNKNOWN", "Contention", "Correction", "Fluid", "Mode", "Probe", "find_sharing", "flow_graph"]
