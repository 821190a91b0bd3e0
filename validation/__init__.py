"""Checks of the model: the event engine, and comparisons with it and with outside results."""

from validation.agreement import Agreement
from validation.cases import contended_cases
from validation.engine import Deadlock, EventEngine
from validation.references import check_references
from validation.sampling import simulate, validate
from validation.serving import simulate_serving, validate_serving
from validation.traces import trace, write_chrome_trace, write_gantt

__all__ = [
    "Agreement",
    "Deadlock",
    "EventEngine",
    "check_references",
    "contended_cases",
    "simulate",
    "simulate_serving",
    "trace",
    "validate",
    "validate_serving",
    "write_chrome_trace",
    "write_gantt",
]
