"""Keeping users' text as text in spreadsheets, Markdown and terminals."""

from __future__ import annotations

import re

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MARKDOWN = re.compile(r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])")


def csv_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text):
        return "'" + text
    return text


def terminal_text(text: str) -> str:
    """Replace control characters, which could move the cursor or break a row, with spaces."""
    return _CONTROL.sub(" ", text)


def markdown_text(text: str) -> str:
    """Escape text for a Markdown paragraph or table cell."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", terminal_text(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
