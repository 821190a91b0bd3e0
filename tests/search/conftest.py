import pytest

MIB = 2**20


@pytest.fixture
def split():
    """A study of a hierarchical all-reduce on rings of 4 and 2, with no latency and no shared link.

    The inner rings carry 2 * 3/4 of the 4 MiB and the outer ones 2 * 1/2 of a quarter of it, so the time is
    6 MiB / a.bandwidth + 1 MiB / b.bandwidth.
    """

    def study(**changes):
        levels = [
            {"name": "a", "topology": "ring", "shape": 4, "bandwidth": 1e11, "latency": 0},
            {"name": "b", "topology": "ring", "shape": 2, "bandwidth": 1e11, "latency": 0},
        ]
        span = {"from": 1e9, "to": 1e12, "scale": "log"}
        document = {
            "machine": {"name": "two", "levels": levels},
            "collective": "all_reduce",
            "algorithm": "hierarchical",
            "size": 4 * MIB,
            "sweep": {"a.bandwidth": span, "b.bandwidth": span},
            "metrics": {"spent": "a.bandwidth + b.bandwidth"},
            "constraints": ["spent <= 400 GB/s"],
            "objectives": "time_s",
        }
        return {key: value for key, value in (document | changes).items() if value is not None}

    return study
