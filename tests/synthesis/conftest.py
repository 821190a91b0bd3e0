import pytest
from typer.testing import CliRunner

from costmodel.cli.main import build_app


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run a command in this process. The result has its `stdout`, `stderr`, `exit_code` and `exception`."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(build_app(), list(args))
