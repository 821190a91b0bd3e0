"""An explanation as a notebook shows it."""

from __future__ import annotations

from costmodel import cards
from costmodel.explanation.record import Explanation
from costmodel.explanation.text import headline, point_text, sections


def as_card(explanation: Explanation) -> str:
    """The sections of the printed text. Only the first starts unfolded."""
    row = f", row {explanation.row}: {point_text(explanation)}" if explanation.point else ""
    folded = (
        cards.section(
            section.title,
            *(cards.table(table.titles, table.rows, table.align) for table in section.tables),
            cards.code(section.code),
            *map(cards.paragraph, section.notes),
            is_open=index == 0,
        )
        for index, section in enumerate(sections(explanation))
    )
    paragraphs = map(cards.paragraph, (headline(explanation), *explanation.notes))
    return cards.card(explanation.study + row, *paragraphs, *folded)
