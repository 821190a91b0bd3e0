"""Timings from real systems: nccl-tests, rccl-tests and OSU output, nccl-tests' JSON, and CSV."""

from costmodel.measurements.reading import Measurements, plain_rows, read_measurements
from costmodel.measurements.runs import SkippedRow

__all__ = ["Measurements", "SkippedRow", "plain_rows", "read_measurements"]
