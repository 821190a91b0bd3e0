"""The interpolated residual against the solver's own, along sweeps whose time has many bends."""

import numpy as np
import pytest

import costmodel

NODES = [
    {"name": "gpu", "topology": "switch", "shape": 4, "bandwidth": 2e11, "latency": 1e-6},
    {"name": "node", "topology": "switch", "shape": 3, "bandwidth": 2e10, "latency": 3e-6},
]
MESH = [{"name": "net", "topology": "mesh", "shape": "3x4", "bandwidth": 1e11, "latency": 1e-6}]


@pytest.mark.parametrize(
    ("levels", "work"),
    [
        (NODES, {"collective": "all_to_all", "algorithm": "pairwise"}),
        (MESH, {"collective": "all_reduce", "algorithm": "double_binary_tree", "chunks": 4}),
    ],
)
def test_refinement_goes_on_until_the_bends_are_found(levels, work):
    """A grid that stops at its second level is 0.2% off or more on average, and over 2% at worst."""
    study = {"machine": {"levels": levels}, "sweep": {"size": list(np.geomspace(1e3, 1e9, 200))}, **work}
    interpolated, solved = (costmodel.sweep(study, engine=engine).time_s for engine in ("model", "exact"))
    errors = abs(interpolated / solved - 1)
    assert errors.mean() < 0.0013 and errors.max() < 0.015
