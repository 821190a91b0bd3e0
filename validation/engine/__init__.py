"""The event engine: a plain simulation of the timing rules, which shares no timing code with the model."""

from validation.engine.deadlock import Deadlock
from validation.engine.engine import EventEngine, Simulated
from validation.engine.timeline import Interval

__all__ = ["Deadlock", "EventEngine", "Interval", "Simulated"]
