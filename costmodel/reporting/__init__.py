"""A study as one self-contained HTML page."""

from costmodel.reporting.page import report

__all__ = ["report"]
