"""The event engine's timeline of one point, as a Chrome trace and as a Gantt picture."""

from validation.traces.chrome import write_chrome_trace
from validation.traces.gantt import write_gantt
from validation.traces.records import Trace
from validation.traces.tracks import trace

__all__ = ["Trace", "trace", "write_chrome_trace", "write_gantt"]
