import pytest

from costmodel.placement import AddressConfig
from schedules.errors import InputError

MIB, GIB = 1 << 20, 1 << 30


def derive(sizes, **memories):
    link = {"topology": "switch", "bandwidth": "100 GB/s", "latency": "1 us"}
    machine = {"name": "test", "levels": [{"name": name, "shape": n, **link} for name, n in sizes.items()]}
    if memories:
        speed = {"bandwidth": "100 GB/s", "latency": "1 ns"}
        machine["memories"] = {name: speed | memory for name, memory in memories.items()}
    return AddressConfig.from_machine(machine)


def test_sip6():
    assert AddressConfig.from_machine("sip6") == AddressConfig(
        6, 16, 8, 48 * GIB, 8, 16 * MIB, 4 * MIB, 32 * MIB
    )


def test_a_gpu_cluster_goes_by_the_order_of_its_levels():
    hbm = {"capacity": "80 GiB", "reserved": "2 GiB", "per": "gpu"}
    cfg = derive({"gpu": 8, "node": 4, "rack": 3, "pod": 2}, hbm=hbm)
    assert cfg == AddressConfig(6, 4, 8, 8 * 78 * GIB, 8, 0, 0, 0)


def test_a_machine_without_a_pe_level_has_one_pe_a_cube():
    cfg = derive({"cube": 4, "sip": 2}, hbm={"capacity": "8 GiB", "per": "sip"})
    assert cfg == AddressConfig(2, 4, 1, 2 * GIB, 1, 0, 0, 0)


def test_a_memory_without_a_capacity():
    assert derive({"gpu": 8}, hbm={}).hbm_slice_bytes == 16 << 40


def test_machines_that_allocators_cannot_describe():
    with pytest.raises(InputError, match="no memory named"):
        derive({"gpu": 8})
    with pytest.raises(InputError, match="sram is per pe"):
        derive({"pe": 8, "cube": 2}, sram={"capacity": "1 MiB", "per": "pe"})
