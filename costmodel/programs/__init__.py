"""Tensors and the program that uses them, as one schedule for either engine.

`reader` and `steps` read a study into `operations`, whose amounts `tensors`, `regions` and `reshard` count
in the `algebra` of the study's numbers. `sequence` joins them into a schedule, and `design` makes the jobs.
"""
