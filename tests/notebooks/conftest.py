import pytest

import costmodel

# A ring all-reduce of S bytes on 4 ranks takes 6 steps, each of a latency and S / 4 bytes.
RING = {"levels": [{"name": "link", "topology": "ring", "shape": 4, "bandwidth": 1e9, "latency": 1e-6}]}


@pytest.fixture(scope="session")
def ring():
    return costmodel.compile(RING, collective="all_reduce", algorithm="ring", size=4096)


@pytest.fixture(scope="session")
def small_memory():
    """The ring, where a piece of more than 1 MiB does not fit."""
    memories = {"sram": {"bandwidth": 1e12, "capacity": 2**20}}
    return costmodel.compile(
        RING | {"memories": memories, "slots": 1}, collective="all_reduce", algorithm="ring"
    )


@pytest.fixture(scope="session")
def budget():
    """Two levels that divide a bandwidth between them."""
    settings = {"sip.bandwidth": "share * 400 GB/s", "cube.bandwidth": "(1 - share) * 400 GB/s"}
    return costmodel.compile(
        "sip6", settings, let={"share": 0.5}, collective="all_reduce", algorithm="lrab", over=["cube", "sip"]
    )


@pytest.fixture(scope="session")
def step():
    training = {"model": "gpt2", "seq": 1024, "global_batch": 8, "tp": 2, "pp": 2}
    return costmodel.compile("dgx_h100", training=training, engine="rough")
