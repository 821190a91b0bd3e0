"""Writing fitted constants into costmodel/data/libraries.yaml."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from costmodel.machines.library import DATA
from costmodel.outputs.files import write_text


def rewrite_section(section: str, lines: Mapping[str, Sequence[str]], anchor: str) -> str:
    """Replace one section with each owner's lines, and return it. AMD's GPUs take Hopper's, by `anchor`."""
    block = f"\n{section}:\n"
    for owner, entries in lines.items():
        mark = f" &{anchor}" if owner == "hopper" else ""
        block += f"  {owner}:{mark}\n{''.join(entries)}"
    block += f"  cdna3: *{anchor}\n  cdna4: *{anchor}\n"
    write_text(DATA, re.sub(rf"\n{section}:\n(?:  .*\n)+", block, DATA.read_text(encoding="utf-8")))
    return block
