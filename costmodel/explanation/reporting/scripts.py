"""The scripts that a page embeds, and the policy that lets only them run."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

_FILES = ("table.js", "elements.js", "details.js", "charts.js", "explorer.js", "front.js", "main.js")


def page_scripts() -> list[str]:
    """plotly.js, from its Python package, and then our own files as one script."""
    from plotly.offline import get_plotlyjs

    folder = resources.files(__package__) / "browser"
    return [get_plotlyjs(), "\n".join((folder / file).read_text(encoding="utf-8") for file in _FILES)]


def security_policy(scripts: Sequence[str]) -> str:
    """A Content-Security-Policy under which the page loads nothing, and runs no script but these."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"
    return f"default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src {allowed}"
