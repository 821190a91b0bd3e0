"""Reading a model: Hugging Face's config.json, a shipped name, or its sizes written in place."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from costmodel.inputs.fields import Fields
from costmodel.inputs.text import excerpt, read_text
from costmodel.inputs.yaml_files import load_yaml
from costmodel.studies.architecture import Architecture
from costmodel.studies.architecture.families import is_config, read_config
from costmodel.studies.architecture.inline import SIZES, read_inline
from schedules.errors import InputError, located, suggest

__all__ = ["SIZES", "read_model", "shipped_models"]

# These names mean the shipped model even beside a file of that name. Every other gives way to the user's
# file, so that shipping a new model never changes an existing study.
_RESERVED = (
    *("gpt2", "gpt3-175b", "llama3-8b", "llama3-70b", "llama3-405b"),
    *("mixtral-8x7b", "qwen3-30b-a3b", "qwen3-235b-a22b", "deepseek-v3"),
)


def read_model(value: object, folder: Path | None = None) -> Architecture:
    """From a mapping, a shipped name or a path. A folder stands for the config.json in it."""
    if isinstance(value, Architecture):
        return value
    if isinstance(value, Mapping):
        fields = Fields(value, "the model")
        return read_config(fields, "model") if is_config(fields) else read_inline(value)
    if not isinstance(value, str | os.PathLike):
        raise InputError(f'the model is "{excerpt(value)}". Write a path, a shipped name or its sizes.')
    known = str(value).strip().lower().replace("_", "-")
    written = (folder or Path()) / os.path.expanduser(value)
    path = written / "config.json" if os.path.isdir(written) else written
    if known in _RESERVED or (not os.path.exists(path) and known in shipped_models()):
        return read_config(Fields(shipped_models()[known], known), known)
    if not os.path.exists(written) and path.suffix.lower() != ".json":
        raise InputError(
            f'"{value}" is neither a file nor a shipped model. {suggest(known, shipped_models())}'
        )
    try:
        config = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is not JSON: {error}.") from None
    with located(str(path)):
        title = path.name.removesuffix(".json").removesuffix("config").rstrip(".")
        return read_config(Fields(config, "the model"), title or os.fspath(value))


@cache
def shipped_models() -> dict[str, Any]:
    return dict(load_yaml(Path(__file__).parents[1] / "data" / "models.yaml"))
