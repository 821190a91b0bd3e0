"""The event engine: a plain simulation of the timing rules, which shares no timing code with the model."""

from validation.engine.deadlock import Deadlock
from validation.engine.engine import EventEngine, Run
from validation.engine.timeline import Span

__all__ = ["Deadlock", "EventEngine", "Run", "Span"]
