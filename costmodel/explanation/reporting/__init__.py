"""A study as one self-contained HTML page."""

from costmodel.explanation.reporting.page import report

__all__ = ["report"]
