import pandas as pd
import pytest

import costmodel

SIZES = [4**k for k in range(4, 15)]


@pytest.fixture
def node():
    level = {"name": "link", "topology": "switch", "shape": 8, "bandwidth": "100 GB/s", "latency": "1 us"}
    return {"name": "node", "levels": [level], "launch_latency": "5 us"}


@pytest.fixture
def timings():
    """A table of measurements, made by sweeping a machine."""

    def make(machine, groups=((2, 1), (4, 1), (8, 1)), collective="all_reduce", engine=None, **settings):
        tables = []
        for ranks, nodes in groups:
            case = {"collective": collective, "ranks": ranks, "nodes": nodes, "dtype": "fp16", **settings}
            swept = costmodel.sweep({"machine": machine, **case, "sweep": {"size": SIZES}}, engine=engine)
            columns = {key: case[key] for key in ("collective", "ranks", "nodes", "dtype")}
            tables.append(pd.DataFrame({**columns, "bytes": SIZES, "time_us": swept["time_s"] * 1e6}))
        return pd.concat(tables, ignore_index=True)

    return make
