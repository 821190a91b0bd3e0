"""The JSON Schemas accept what the readers accept, and mark the mistakes that a schema can see."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from jsonschema import Draft7Validator
from typer.testing import CliRunner

import costmodel
from costmodel.cli.main import build_app
from costmodel.inputs.shipped import shipped
from costmodel.inputs.yaml_files import load_yaml
from costmodel.schema import machine_schema, meanings, study_schema
from costmodel.studies import load_study
from costmodel.studies.reader import BLOCKS
from costmodel.studies.settings import Settings
from validation import strategies

ROOT = Path(__file__).parents[2]
MACHINE, STUDY = Draft7Validator(machine_schema()), Draft7Validator(study_schema())
HEAD = "machine: sip6\ncollective: all_reduce\n"
LEVEL = "name: a, topology: ring, shape: 4, latency: 1 us"


def errors(document):
    validator = MACHINE if {"levels", "extends"} & document.keys() else STUDY
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(document)]


def parsed(text, folder):
    (folder / "file.yaml").write_text(text, encoding="utf-8")
    return load_yaml(folder / "file.yaml")


def test_they_are_schemas_in_plain_json():
    for validator in (MACHINE, STUDY):
        Draft7Validator.check_schema(json.loads(json.dumps(validator.schema, allow_nan=False)))


def test_every_shipped_and_released_file_is_valid():
    released = (ROOT / "tests" / "released" / "files").glob("*.yaml")
    for path in (*shipped("machines").values(), *shipped("studies").values(), *released):
        assert errors(load_yaml(path)) == [], path


def test_every_file_in_the_manual_is_valid(tmp_path):
    manual = "\n".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("*.md"))
    files = re.findall(r'^```yaml title="(\S*\.yaml)"\n(.*?)^```', manual, re.MULTILINE | re.DOTALL)
    assert len(files) > 10
    for name, text in files:
        assert errors(parsed(text, tmp_path)) == [], name


@given(strategies.studies())
def test_random_studies_are_valid(study):
    assert errors(study) == []


def test_every_setting_of_every_preset_is_in_the_schema():
    """A new block, such as `training`, needs an entry in costmodel/schema/workloads.py."""
    for name in shipped("machines"):
        names = Settings([costmodel.load_machine(name)], None, trains=True).names
        assert {*names, *BLOCKS} <= study_schema(name)["properties"].keys()
        assert errors(dict.fromkeys(names)) == []


def test_every_meaning_is_of_a_key():
    machine = MACHINE.schema["properties"]
    assert meanings.MACHINE.keys() <= machine.keys()
    assert meanings.LEVEL.keys() <= machine["levels"]["items"]["properties"].keys()
    assert meanings.MEMORY.keys() <= machine["memories"]["additionalProperties"]["properties"].keys()
    assert meanings.STUDY.keys() <= STUDY.schema["properties"].keys()


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        (f"levels: [{{{LEVEL}, bandwidth: 50 GB/s}}]", True),
        (f"levels: [{{{LEVEL}, bandwidth: 50}}]", False),
        (f"levels: [{{{LEVEL}, bandwidth: 50 GB/s, rail: 2}}]", False),
        (f"levels: [{{{LEVEL.replace('ring', 'rign')}, bandwidth: 50 GB/s}}]", False),
        (f"levels: [{{{LEVEL.replace('ring', 'Ring-1D')}, Bandwidth: 50 GB/s}}]", True),
        ("extends: sip6\nsip.latency: 0 s\nhome:", True),
        ("extends: sip6\ncompute_rate: 1e12", False),
        ("extends: sip6\nmemories: {hbm: {capacty: 1 GB}}", False),
        ("machine: sip6\ncollective: allreduce\nsize: 4096", True),
        ("machine: sip6\ncollective: all_reduse", False),
        (HEAD + "algoritm: ring", False),
        (HEAD + "sip.bandwith: 1 GB/s", False),
        (HEAD + "size: [1 KiB, 2 KiB]", False),
        (HEAD + "size: -1", False),
        (HEAD + "sweep: {size: 1 KiB}", False),
        (HEAD + "sweep: {size: {from: 1 KiB, to: 1 MiB, factr: 2}}", False),
        (HEAD + "sweep: {size: [1 KiB], sip.shape: {product: 12}, mine: [1, 2]}\nchunks: mine", True),
        ("machine: dgx_h100\ntraining: {model: gpt2, seq: 8, global_batch: 8, schedule: zb-h1}", True),
        ("machine: dgx_h100\ntraining: {model: gpt2, seq: 8, global_batch: 8, recompute: some}", False),
    ],
)
def test_the_schema_and_the_reader_agree(tmp_path, text, is_valid):
    document = parsed(text, tmp_path)
    assert (not errors(document)) == is_valid
    read = load_study if "machine" in document else costmodel.load_machine
    if is_valid:
        read(document)
    else:
        with pytest.raises(costmodel.InputError):
            read(document)


def test_init_points_each_file_to_a_schema_that_it_meets(tmp_path):
    assert CliRunner().invoke(build_app(), ["init", str(tmp_path)]).exit_code == 0
    for path in (tmp_path / "machine.yaml", tmp_path / "study.yaml"):
        pointer = re.match(r"# yaml-language-server: \$schema=(.*)", path.read_text())[1]
        schema = json.loads((tmp_path / pointer).read_text())
        Draft7Validator(schema).validate(load_yaml(path))
    assert "node.bandwidth" in schema["properties"]


def test_the_schema_command_replaces_schemas_and_init_does_not(tmp_path):
    path = tmp_path / "study.schema.json"
    path.write_text("mine")
    assert CliRunner().invoke(build_app(), ["init", str(tmp_path)]).exit_code == 0
    assert path.read_text() == "mine"
    assert CliRunner().invoke(build_app(), ["schema", str(tmp_path), "-m", "sip6"]).exit_code == 0
    assert json.loads(path.read_text()) == study_schema("sip6")
