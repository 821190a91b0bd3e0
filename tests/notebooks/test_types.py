"""What an editor can learn from the source alone."""

import ast
from pathlib import Path

import jedi
import pytest

import costmodel
from scripts import write_types
from tests.notebooks.conftest import RING

ROOT = Path(__file__).parents[2]


def test_the_written_types_are_those_of_the_tables_of_keys():
    for path, source in write_types.sources().items():
        is_current = ast.dump(ast.parse(path.read_bytes())) == ast.dump(ast.parse(source))
        assert is_current, f"{path.name} is out of date. Run: make types"


def test_each_package_says_that_it_is_typed():
    assert all(
        (ROOT / package / "py.typed").is_file() for package in ("costmodel", "schedules", "validation")
    )


def test_an_editor_completes_a_setting():
    project, environment = jedi.Project(ROOT), jedi.InterpreterEnvironment()
    script = jedi.Script(
        "import costmodel\ncostmodel.compile('sip6', algo", project=project, environment=environment
    )
    assert [completion.name for completion in script.complete()] == ["algorithm="]


def test_keywords_reach_the_study_in_any_case_and_replace_the_mapping():
    settings = {"collective": "all_reduce", "algorithm": "direct", "size": 1}
    model = costmodel.compile(RING, settings, algorithm="ring", size=4096, Launch_Latency="1 us", root=None)
    assert model.evaluate() == pytest.approx(1e-6 + 6 * (1e-6 + 1024 / 1e9))
