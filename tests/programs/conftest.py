import pytest

import costmodel
from validation.engine import EventEngine


@pytest.fixture(scope="session")
def machine():
    """Two nodes of four ranks. The parameters are round, so that times can be worked by hand."""
    return {
        "levels": [
            {"name": "gpu", "topology": "full", "shape": 4, "bandwidth": 1e11, "latency": 1e-6},
            {"name": "node", "topology": "full", "shape": 2, "bandwidth": 1e10, "latency": 5e-6},
        ],
        "memories": {
            "hbm": {"bandwidth": 1e12, "capacity": 2**30},
            "tcm": {"bandwidth": 4e12, "capacity": 2**20},
        },
        "host": {"bandwidth": 2e10, "latency": 2e-6, "per": "node"},
        "compute_rate": 1e13,
    }


@pytest.fixture(scope="session")
def bare(machine):
    """The same links, with no memories and no host."""
    return {key: machine[key] for key in ("levels", "compute_rate")}


@pytest.fixture(params=[None, EventEngine], ids=["model", "event"])
def engine(request):
    return request.param


@pytest.fixture
def run(engine):
    """The one row of a program's table, from each engine in turn."""

    def row(machine, tensors, program, **more):
        study = {"machine": machine, "tensors": tensors, "program": program, **more}
        return costmodel.sweep(study, engine=engine).iloc[0]

    return row
