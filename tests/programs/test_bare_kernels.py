"""Kernels given by their operations and bytes, copies of tensors, and sends between unlike sets of ranks."""

import pytest

import costmodel
from schedules.errors import InputError
from validation import simulate

MACHINE = {
    "levels": [{"name": "gpu", "topology": "switch", "shape": 8, "bandwidth": "10 GB/s", "latency": 0}],
    "memories": {
        "hbm": {"bandwidth": "1 TB/s", "capacity": "1 GB", "per": "gpu"},
        "sram": {"bandwidth": "4 TB/s", "per": "gpu"},
    },
    "launch_latency": "3 us",
    "compute_rate": "100 TFLOP/s",
}


def times(*program, **more):
    return list(costmodel.sweep({"machine": MACHINE, "program": list(program), **more}).time_s)


def test_a_kernel_takes_the_longer_of_its_arithmetic_and_its_traffic():
    kernel = {"launch": "kernel", "flops": "work", "bytes": "2 GB"}
    assert times(kernel, sweep={"work": [0, 1e11, 5e11]}) == pytest.approx([2.003e-3, 2.003e-3, 5.003e-3])
    assert times(kernel | {"flops": 0, "memory": "sram", "repeat": 10}) == pytest.approx([10 * 0.503e-3])
    assert simulate({"machine": MACHINE, "program": [kernel | {"flops": 5e11}]}).time_s[0] == pytest.approx(
        5.003e-3
    )


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"launch": "kernel"}, 'needs "flops", "bytes" or both'),
        ({"launch": "kernel", "flops": -1}, "flops of a kernel"),
        ({"launch": "kernel", "flops": 1, "output": "x"}, "output does not go with"),
        ({"launch": "add", "flops": 1, "output": "x"}, "flops does not go with"),
        ({"launch": "kernel", "bytes": 1, "memory": "dram"}, "dram"),
    ],
)
def test_mistakes_in_a_kernel(step, message):
    with pytest.raises(InputError, match=message):
        times(step, tensors={"x": {"shape": [8]}})


def test_copies_take_memory_and_no_time():
    tensors = {"w": {"shape": [10**7], "dtype": "bf16", "copies": "layers"}}  # 20 MB, so 50 fit.
    step = {"launch": "scale", "inputs": "w", "output": "w"}
    one, fifty, more = times({"write": "w"}, step, tensors=tensors, sweep={"layers": [1, 50, 51]})
    assert one == fifty == pytest.approx(20e-6 + 3e-6 + 40e-6)
    assert more == float("inf")


@pytest.mark.parametrize(
    ("senders", "receivers", "busiest_megabytes"),
    [([0], [4, 5, 6, 7], 12), ([0, 1, 2, 3], [4, 5], 24), ([0, 1], [4, 5, 6], 12), ([0, 1, 2], [4, 5], 18)],
)
def test_a_send_shares_out_the_bytes_among_any_count_of_receivers(senders, receivers, busiest_megabytes):
    send = {"send": None, "size": "12 MB", "from": {"gpu": senders}, "to": {"gpu": receivers}}
    (time,) = times(send)
    assert time == pytest.approx(simulate({"machine": MACHINE, "program": [send]}).time_s[0], rel=0.02)
    assert time == pytest.approx(busiest_megabytes * 1e-4, rel=0.03)
