import pytest

from costmodel.comms import read_logs


@pytest.fixture
def read(tmp_path):
    def read(lines):
        (tmp_path / "job.log").write_text("\n".join(lines), encoding="utf-8")
        return read_logs(tmp_path / "job.log")

    return read
