"""Timings from real systems: nccl-tests, rccl-tests and OSU output, nccl-tests' JSON, and CSV."""

from costmodel.measurements.reading import Measurements, read_measurements
from costmodel.measurements.runs import Skipped

__all__ = ["Measurements", "Skipped", "read_measurements"]
