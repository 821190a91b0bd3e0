"""Trust: the event engine, and comparisons with it and with outside results."""

from validation.cases import contended_cases
from validation.engine import Deadlock, EventEngine
from validation.tables import simulate

__all__ = ["Deadlock", "EventEngine", "contended_cases", "simulate"]
