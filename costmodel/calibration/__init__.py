"""Fitting a machine to timings from a real system."""

from costmodel.calibration.result import Calibration
from costmodel.calibration.run import calibrate

__all__ = ["Calibration", "calibrate"]
