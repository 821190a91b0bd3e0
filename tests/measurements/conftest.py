import pytest

from costmodel.measurements import read_measurements


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as a file of measurements."""

    def run(content, **options):
        path = tmp_path / "run"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_measurements(path, **options)

    return run
