"""A kernel whose cache on disk is damaged. Each `Kernel` of one function stands for a new run."""

import numba
import numpy as np
import pytest

from costmodel.timing import jit


def add_one(values):
    values[0] += 1
    if values[0] > 100:
        raise ValueError("too large")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "PATIENCE", 0)
    monkeypatch.setattr(jit.Kernel, "_spent_by_all_s", 0)

    def new_run(values):
        kernel = jit.Kernel(add_one, lambda values: 1, 1.0)
        kernel(values)
        return sum(kernel.dispatcher.stats.cache_hits.values())

    return new_run


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"c" + data[::-1]]
)
def test_it_is_compiled_again_and_the_cache_is_mended(run, tmp_path, suffix, damage):
    run(values := np.zeros(1))
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert (run(values), run(values), values[0]) == (0, 1, 3)


def test_a_damaged_cache_that_cannot_be_written_is_not_used(run, tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    run(values := np.zeros(1))
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr("os.replace", refuse)
    assert (run(values), values[0]) == (0, 2)


def test_a_kernel_that_fails_is_not_run_twice(run):
    with pytest.raises(ValueError, match="too large"):
        run(values := np.full(1, 100.0))
    assert values[0] == 101
