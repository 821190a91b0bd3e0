"""Telling what each file is, and writing the machine and the study that they make."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from costmodel.importing.astra import SYSTEM_KEYS, astra_draft
from costmodel.importing.astra_network import KEYS, VERSION_1_KEYS
from costmodel.importing.draft import commented_yaml
from costmodel.importing.dump import HOW_TO_DUMP, read_dump
from costmodel.importing.nodes import cluster_draft
from costmodel.importing.ns3 import is_ns3, read_ns3
from costmodel.inputs.fields import Fields, read_whole
from costmodel.inputs.limits import MAX_IMPORT_BYTES
from costmodel.inputs.text import FilePath, read_text
from costmodel.inputs.yaml_files import parse_yaml
from costmodel.machines import Machine, load_machine
from costmodel.outputs.files import check_output, write_text
from schedules.errors import InputError
from schedules.limits import MAX_RANKS

_DUMP, _NETWORK, _SYSTEM = "NCCL's topology dump", "ASTRA-sim's network file", "ASTRA-sim's system file"
_REMOTE, _TRACE, _GROUPS = "ASTRA-sim's remote memory file", "a Chakra trace", "a file of communicator groups"
_LOGICAL = "ASTRA-sim's logical topology"
_STUDY_KEYS = {_TRACE: "chakra", _GROUPS: "comm_groups"}
_RANK_OF_TRACE = re.compile(r"\.\d+\.et(\.gz)?$")
_SIZES = "{from: 1 KiB, to: 1 GiB, factor: 4}"


@dataclass(frozen=True)
class ImportedMachine:
    """The `machine`, the `text` of its commented file, and `notes` on what it leaves out."""

    machine: Machine
    text: str
    notes: tuple[str, ...]
    _study: Mapping[str, Any] = field(repr=False)
    _sources: Mapping[str, str] = field(repr=False)

    def write(self, path: FilePath, study: FilePath | None = None) -> None:
        """Write the machine file and, if `study` names one, a study of the trace or of a range of sizes."""
        taken = {os.path.realpath(source) for source in self._sources.values()}
        for output in (path, study) if study else (path,):
            check_output(output, (".yaml", ".yml"), "a machine or a study")
            if os.path.realpath(output) in taken:
                raise InputError(f"{output} is also one of the other files. Give the output another name.")
            taken.add(os.path.realpath(output))
        write_text(path, self.text)
        if study:
            write_text(study, self._study_text(path, Path(study).parent))

    def _study_text(self, machine: FilePath, folder: Path) -> str:
        def beside(path: FilePath) -> str:
            return json.dumps(os.path.relpath(os.path.realpath(path), folder.resolve()), ensure_ascii=False)

        study: dict[str, Any] = {"machine": beside(machine)}
        if _TRACE in self._sources:
            study |= {key: beside(self._sources[k]) for k, key in _STUDY_KEYS.items() if k in self._sources}
            outermost = self.machine.document["levels"][-1]
            amount, unit = outermost["bandwidth"].split()
            values = ", ".join(f"{float(amount) * factor:g} {unit}" for factor in (0.25, 0.5, 1, 2, 4))
            sweep = {f"{outermost['name']}.bandwidth": f"[{values}]"}
        else:
            study["collective"], sweep = "all_reduce", {"size": _SIZES}
        about = "Written by costmodel import. Any setting of the machine may go under sweep."
        return commented_yaml([about], study | dict(self._study) | {"sweep": sweep})


def import_machine(paths: FilePath | Iterable[FilePath], nodes: int | None = None) -> ImportedMachine:
    """A machine from NCCL's topology dump and a count of `nodes`, or from ASTRA-sim's network file.

    ASTRA-sim's system and remote memory files may come too, and for the study a Chakra trace and its
    communicator groups. Files are told by what they hold. Raises `InputError` for any other.
    """
    sources, contents = dict[str, str](), dict[str, Any]()
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        kind, name, content = _identified(os.fspath(path))
        contents[kind] = content
        if sources.setdefault(kind, name) != name:
            raise InputError(f"{sources[kind]} and {name} are each {kind}. Give one.")
    if (_DUMP in sources) == (_NETWORK in sources):
        raise InputError(f"give either {_NETWORK} or {_DUMP}.")
    if _GROUPS in sources and _TRACE not in sources:
        raise InputError(f"{sources[_GROUPS]} is {_GROUPS}, which goes with {_TRACE}. Give that too.")

    if _NETWORK in sources:
        if nodes is not None:
            raise InputError(f"nodes is for {_DUMP}. {sources[_NETWORK]} gives its own size.")
        others = [contents[kind] for kind in (_REMOTE, _LOGICAL) if kind in contents]
        draft = astra_draft(contents[_NETWORK], contents.get(_SYSTEM), others, _TRACE in sources)
    elif other := sources.get(_SYSTEM) or sources.get(_REMOTE) or sources.get(_LOGICAL):
        raise InputError(f"{other} is for ASTRA-sim, and does not go with {_DUMP}.")
    else:
        most = MAX_RANKS // len(contents[_DUMP].gpus)
        draft = cluster_draft(contents[_DUMP], None if nodes is None else read_whole(nodes, "nodes", 1, most))
    names = ", ".join(Path(name).name for kind, name in sources.items() if kind not in _STUDY_KEYS)
    about = f"Imported from {names}. Each value is marked as read or assumed: check those that are assumed."
    text = commented_yaml([about, *(f"Note: {note}" for note in draft.notes)], draft.machine)
    try:
        machine = load_machine(parse_yaml(text, ""))
    except InputError as error:
        raise InputError(f"{sources.get(_NETWORK) or sources[_DUMP]}: {error}") from None
    return ImportedMachine(machine, text, tuple(draft.notes), draft.study, sources)


def _identified(name: str) -> tuple[str, str, Any]:
    """A file's kind, its name and what it holds. A trace goes by its prefix, and is left to the study."""
    if os.path.isfile(name) and _RANK_OF_TRACE.search(name):
        return _TRACE, _RANK_OF_TRACE.sub("", name), None
    if not os.path.isfile(name) and any(os.path.isfile(f"{name}.0.et{end}") for end in ("", ".gz")):
        return _TRACE, name, None
    text = read_text(name, MAX_IMPORT_BYTES)
    if not text.strip():
        raise InputError(f"{name} is empty.")
    if text.lstrip().startswith("<"):
        return _DUMP, name, read_dump(text, name)
    if re.search(r"^GPU0\s+X\b", text, re.MULTILINE):
        raise InputError(f"{name} is the matrix of nvidia-smi, which has no speeds. {HOW_TO_DUMP}")
    if is_ns3(text):
        return _NETWORK, name, read_ns3(text, name)
    document = parse_yaml(text, name)
    keys = {str(key).strip().lower() for key in document} if isinstance(document, Mapping) else set()
    telling = {
        _NETWORK: (*KEYS, *VERSION_1_KEYS),
        _SYSTEM: SYSTEM_KEYS,
        _REMOTE: ("memory-type",),
        _LOGICAL: ("logical-dims",),
    }
    for kind, telling_keys in telling.items():
        if keys.intersection(telling_keys):
            return kind, name, Fields(document, kind)
    if keys and all(key.isdigit() for key in keys):
        return _GROUPS, name, None
    raise InputError(
        f"{name} is neither {_DUMP} nor an input of ASTRA-sim, whose network file has {', '.join(KEYS)}; or "
        f"in version 1, {', '.join(VERSION_1_KEYS)}; or for ns-3, a line for each link."
    )
