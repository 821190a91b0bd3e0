import pytest

from costmodel.placement import AddressConfig, make_allocators


@pytest.fixture
def cfg():
    return AddressConfig(2, 4, 8, 48 << 30, 8, 16 << 20, 4 << 20, 32 << 20)


@pytest.fixture
def allocators(cfg):
    return make_allocators(cfg)
