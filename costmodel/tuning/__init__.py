"""Choosing NCCL's algorithm and protocol for each size, as a file for its example tuner plugin."""

from costmodel.tuning.result import Tuning
from costmodel.tuning.rules import tuner

__all__ = ["Tuning", "tuner"]
