import pandas as pd
import pytest

import costmodel


@pytest.fixture(scope="session")
def study():
    """It has rows that do not fit, that break a constraint, that no algorithm serves, and that tie."""
    return {
        "machine": "sip6",
        "collective": "all_reduce",
        "over": ["sip"],
        "sweep": {
            "algorithm": ["lrab", "ring", "pairwise"],
            "buffer_kind": ["tcm", "hbm"],
            "lanes": [4, 1, 2, 2, 8],
            "sip.latency": [3e-7, 1e-7, 2e-7],
            "size": [256, 4096, 2**20, 2**27],
        },
        "sip.bandwidth": "lanes * 16e9",
        "metrics": {"cost": "100 * lanes + 1e-5 / sip.latency", "odd": "sqrt(lanes - 2)"},
        "constraints": ["cost <= 860"],
        "objectives": ["cost", "max busbw_GBps"],
    }


@pytest.fixture(scope="session")
def full(study):
    return costmodel.sweep(study)


@pytest.fixture(scope="session")
def same():
    """Equal to the last bit, with equal types. Which categories a column lists is no part of that."""

    def check(actual, expected, index=True):
        tables = [t.astype(dict.fromkeys(t.select_dtypes("category"), str)) for t in (actual, expected)]
        tables = [t if index else t.reset_index(drop=True) for t in tables]
        pd.testing.assert_frame_equal(*tables, check_exact=True, check_index_type=False)

    return check


@pytest.fixture
def study_files(tmp_path):
    """A folder with a study that names a machine, an algorithm and points, each in a file."""
    files = {
        "machine.yaml": "name: four\n"
        "levels: [{name: gpu, topology: ring, shape: 4, bandwidth: 50 GB/s, latency: 1 us}]",
        "mine.py": "from schedules.algorithms import find\n\nring = find('ring')\n"
        "def mine(b):\n    ring.write(b)\n",
        "points.csv": "size,gpu.latency\n1024,1 us\n4096,2 us\n",
        "study.yaml": "machine: machine.yaml\ncollective: all_reduce\n"
        "algorithm: mine.py:mine\npoints: points.csv\n",
    }
    (tmp_path / "files").mkdir()
    for name, text in files.items():
        (tmp_path / "files" / name).write_text(text)
    return tmp_path / "files"
