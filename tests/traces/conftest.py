import pytest

import costmodel
from benchmarks.traces import write_rank


@pytest.fixture
def study(tmp_path):
    """Writes a list of nodes for each rank. The links take 1 us for each 1,000 bytes, and nothing else."""

    def write(*ranks, **more):
        for rank, nodes in enumerate(ranks):
            write_rank(tmp_path / f"job.{rank}.et", nodes)
        level = {
            "name": "gpu",
            "topology": "full",
            "shape": max(2, len(ranks)),
            "bandwidth": 1e9,
            "latency": 0,
        }
        return {"machine": {"levels": [level]}, "chakra": tmp_path / "job", "algorithm": "ring", **more}

    return write


@pytest.fixture
def micros():
    """The time, the computing and the exposed communication of a study's first row."""

    def price(study, **options):
        row = costmodel.sweep(study, **options).iloc[0]
        return pytest.approx([row.time_s * 1e6, row.compute_s * 1e6, row.exposed_s * 1e6], abs=1e-6)

    return price
