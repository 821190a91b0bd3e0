import pytest
from typer.testing import CliRunner

from costmodel.cli.main import build_app


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Run a command in this process, quicker than `cli`. Returns what it printed; errors are raised."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        result = CliRunner().invoke(build_app(), list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
