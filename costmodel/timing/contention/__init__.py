"""Shared links: what counting bytes round by round misses.

Rounds drift apart, so flows meet that the count keeps apart, and the reverse. The `solver` runs the flows at
their `max_min` rates, one of each of the `flow_classes`. Its time less the counted time is the *residual*.

`solving` finds that point by point. A million solves take too long, so a large sweep has `residuals` solve
the corners of a grid, and a point takes its own by `interpolation`, on finer grids until two agree.
`planning` decides what a schedule can afford. Under ECMP, `seeds` gives the solver's mean over hashes.
"""
