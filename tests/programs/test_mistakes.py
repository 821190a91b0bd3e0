import contextlib
import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from costmodel import InputError
from costmodel.studies import load_study
from costmodel.workloads.structures import Structures

START = """machine: nvlink8
sweep: {m: [8, 16]}
tensors:
  x: {shape: [m, 8]}
"""


@pytest.mark.parametrize(
    "text, cause",
    [
        ("  y: {shape: [0, 8]}", r"y.shape\[0\] is 0"),
        ("  y: {shape: [2.5]}", "whole number"),
        ("  y: {shape: [16 - m]}", r"y.shape\[0\] is 0. A dimension must be 1 or more"),
        ("  y: {shape: [mm]}", 'uses "mm"'),
        ("  y: {shape: [3 us]}", "a time"),
        ("  y: {shape: [8], dtype: fp17}", "not an element type"),
        ("  y: {shape: [8], memory: hmb}", 'Did you mean "hbm"'),
        ("  y: {shape: [8], placement: {gpus: row_wise}}", 'Did you mean "gpu"'),
        ("  y: {shape: [8], placement: rowwise}", 'Did you mean "row_wise"'),
        ("  y: {shape: [8], placement: tiled_row_major}", 'needs "tile"'),
        ("  y: {shape: [8], tile: [4]}", "needs two numbers"),
        ("program: []", "is empty"),
        ("program: [{wirte: x}]", 'Did you mean "write"'),
        ("program: [{write: z}]", 'the tensor is "z"'),
        ("program: [{write: x, read: x}]", "both write and read"),
        ("program: [{write: x, over: gpu}]", "not a key of the step write"),
        ("program: [{write: x, after: b}, {read: x, name: b}]", "not the name of an earlier step"),
        ("program: [{write: x, name: a}, {read: x, name: a}]", "two steps are named"),
        ("program: [{write: x, repeat: -1}]", "repeat is -1"),
        ("program: [{steps: [{write: x, repeat: 0}], repeat: 1e12}]", "from 0 to 1,000,000,000"),
        ("program: [{steps: [{write: x, background: true}], repeat: 100001}]", "which is the limit"),
        (
            "program: [{launch: gemm, inputs: [x, x], output: x}]",
            "columns of x number 8 and the rows of x 16",
        ),
        ("program: [{launch: gemm, inputs: x, output: x}]", "two inputs"),
        ("program: [{launch: add, output: x, operations: -2}]", "zero or more"),
        ("program: [{all_reduce: x, size: 8}]", "Leave them out"),
        ("program: [{all_reduce: }]", "needs a tensor"),
        ("program: [{all_reduce: x, algorithm: rign}]", 'Did you mean "ring"'),
        ("program: [{all_reduce: x, over: [gpu, gpu]}]", "twice"),
        ("program: [{reshard: x}]", 'needs "to"'),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, cause):
    (path := tmp_path / "s.yaml").write_text(START + text)
    with pytest.raises(InputError, match=f"s.yaml:5: .*{cause}"):
        Structures(load_study(path))


def test_a_reshard_with_too_many_sizes_of_message_says_what_to_write():
    tensors = {"x": {"shape": ["m", "m"], "placement": {"cube": "row_wise", "pe": "row_wise"}}}
    program = [{"reshard": "x", "to": {"cube": "column_wise", "pe": "column_wise"}}]
    with pytest.raises(InputError, match=r"sizes of message.*ceil"):
        Structures(load_study({"machine": "sip6", "let": {"m": 4}, "tensors": tensors, "program": program}))


GOOD = {
    "machine": "nvlink8",
    "let": {"m": 8, "policy": "row_wise"},
    "tensors": {"x": {"shape": ["m", 8], "dtype": "fp8", "placement": {"gpu": "policy"}, "tile": [2, 2]}},
    "program": [
        {"launch": "gemm", "inputs": ["x", "x.T"], "output": "x", "name": "a"},
        {"repeat": 2, "steps": [{"reshard": "x", "to": "replicate", "chunks": 2, "after": ["a"]}]},
        {"broadcast": "x", "over": ["gpu"], "algorithm": "chain", "root": 1, "background": True},
    ],
}
JUNK = [
    None, True, -1, 0.5, 1e300, float("nan"), "", "x", "m", "policy", "1/0", "'a'", [], [[]], {}, {"a": 1},
]  # fmt: skip


def slots_in(value):
    if not isinstance(value, dict | list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        yield from slots_in(value[key])


@settings(max_examples=400)
@given(st.data(), st.sampled_from(JUNK))
def test_damage_raises_only_input_errors(data, junk):
    study = copy.deepcopy(GOOD)
    slots = list(slots_in(study))
    owner, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    owner[key] = junk
    with contextlib.suppress(InputError):
        assert Structures(load_study(study)).designs
