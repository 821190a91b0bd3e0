"""From a job to its time at any number of points.

`engine` prepares jobs. The `compiler` turns a schedule into a formula, and `contention` corrects that where
links are shared. `composing` joins the formulas of a program of plain runs, and `graphs` times pipelines and
task graphs. A formula is written on a `tape` by `job_tape`, and `job_model` runs it.
"""
