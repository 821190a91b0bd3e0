"""Two independent checks that a schedule does its collective: the verifier, and a run on real buffers."""

from schedules.checking.buffers import run_on_buffers
from schedules.checking.verifier import VerificationError, verify

__all__ = ["VerificationError", "run_on_buffers", "verify"]
