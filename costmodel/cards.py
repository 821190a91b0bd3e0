"""The HTML with which objects show themselves in a notebook. All text is escaped here.

It sets no colours or fonts, so that it follows the notebook's theme.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

# Notebooks typeset whatever stands between dollar signs, except inside these classes.
_NOT_MATH = "tex2jax_ignore mathjax_ignore"
_SIDES = {"<": "left", ">": "right"}


def card(title: str, *parts: str) -> str:
    """A whole display. `parts` are HTML from the other functions here."""
    return f'<div class="{_NOT_MATH}"><p><strong>{escape(title)}</strong></p>{"".join(parts)}</div>'


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>" if text else ""


def code(text: str) -> str:
    return f'<pre style="white-space: pre-wrap">{escape(text)}</pre>' if text else ""


def section(title: str, *parts: str, is_open: bool = False) -> str:
    """Some HTML that the reader can fold under a title. Without any, there is no section."""
    if not any(parts):
        return ""
    attribute = " open" if is_open else ""
    return f"<details{attribute}><summary>{escape(title)}</summary>{''.join(parts)}</details>"


def table(titles: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> str:
    """`align` has "<" or ">" for each column. By default all are aligned to the left. No rows, no table."""
    sides = [_SIDES[side] for side in align.ljust(len(titles), "<")]

    def row(tag: str, cells: Sequence[object]) -> str:
        written = (
            f'<{tag} style="text-align: {side}">{escape(str(cell))}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{''.join(written)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    if not body:
        return ""
    return f'<table style="margin-left: 0"><thead>{row("th", titles)}</thead><tbody>{body}</tbody></table>'
