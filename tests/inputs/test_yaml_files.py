import copy
import pickle

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from costmodel import InputError
from costmodel.inputs import yaml_files
from costmodel.inputs.limits import MAX_NESTING, MAX_YAML_BYTES
from costmodel.inputs.yaml_files import dump_yaml, load_yaml, parse_yaml, where


@pytest.mark.parametrize("parser", [yaml_files._Parser, yaml.SafeLoader])
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e9", 1e9), ("1e-6", 1e-6), ("1_000", 1000), ("010", 10), ("-.5", -0.5), ("2:1", "2:1"),
        ("0x4", "0x4"), ("3x2", "3x2"), ("no", "no"), ("on", "on"), ("true", True), ("False", False),
        ("2024-01-02", "2024-01-02"), ("'12'", "12"), ("!!str 12", "12"), ("", None), ("~", None),
        (".inf", float("inf")), ("[2:1, y]", ["2:1", "y"]), ("{3: 100\u00a0us}", {3: "100 us"}),
    ],
)  # fmt: skip
def test_values(monkeypatch, parser, text, value):
    monkeypatch.setattr(yaml_files, "_Parser", parser)
    parsed = parse_yaml(f"a: {text}", "s.yaml")["a"]
    assert parsed == value
    assert isinstance(parsed, type(value))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files(tmp_path, encoding):
    (tmp_path / "s.yaml").write_bytes("a: 1\r\nb: 2 µs\r\n".encode(encoding))
    data = load_yaml(tmp_path / "s.yaml")
    assert data == {"a": 1, "b": "2 µs"}
    assert where(data, "b").endswith("s.yaml:2")


@pytest.mark.parametrize(
    "clone",
    [lambda d: d, lambda d: d.copy(), copy.copy, copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))],
)
def test_places_survive_copies(clone):
    data = clone(parse_yaml("# top\na: 1\nSweep:\n  b: 2\n  c: 3\n", "s.yaml"))
    assert [where(data), where(data, "sweep"), where(data, "absent")] == ["s.yaml:2", "s.yaml:3", "s.yaml:2"]
    assert where(data["Sweep"], "c") == "s.yaml:5"
    assert where(dict(data), "a") == ""


def test_merged_keys_yield_to_written_ones():
    data = parse_yaml("base: &b {x: 1, y: 2}\nuse:\n  x: 5\n  <<: *b\nlate: {<<: [*b], y: 7}\n", "s")
    assert (data["use"], data["late"]) == ({"x": 5, "y": 2}, {"x": 1, "y": 7})
    assert where(data["use"], "y") == "s:1"


def test_markers_around_one_document():
    assert parse_yaml("---\na: 1\n---\n", "s") == {"a": 1}
    assert parse_yaml("# nothing\n", "s") is None


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 10}]\n" for i in range(12))
ALIAS_TOWER = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(MAX_NESTING))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", 's:3: "a" is already set on line 1'),
        ("a: [{b: 1, b: 2}]", "already set"),
        ("a:\n\tb: 1\n", "s:2: .*spaces, not tabs"),
        ("a: [1, 2\nb: 3\n", "s:2: .*starts on line 1"),
        ("a: 1\n---\nb: 2\n", "s:2: a second document"),
        ("a: !!python/name:os.getcwd x", "tag !!python/name"),
        ("a: &x [*x]", "no finished &anchor"),
        ("[1]: 2", "a key is a list"),
        ("a: 1\nb: [1,024 KiB, 2,048 KiB]", 's:2: a comma cuts "1,024 KiB" .* 1 more .*"1024 KiB"'),
        ("a: [1,536 KiB]", "a comma cuts"),
        ("a: [512,4,000,000]", 'a comma cuts "4,000"'),
        ("a: [512, 1,536]", 'a comma cuts "1,536"'),
        ("a: [1,5 MiB, 2,5 MiB]", 'write "1.5 MiB"'),
        ("a: [1,5 MiB]", 'write "1.5 MiB"'),
        ("a: [0,025]", 'write "0.025"'),
        ("a: {from: 8, to: 65,536}", 'write "65536"'),
        ("a: {from: 1,024 KiB, to: 2 MiB}", "a comma cuts"),
        ("<<: 3", "takes a mapping"),
        ("a: 1\nb: \x07", r"s:2: the character U\+0007"),
        ("a: " + "9" * 5000, "more than 100 digits"),
        ("[" * 100_000, "nested more than"),
        (ALIAS_TOWER, "nested more than"),
        (ALIAS_BOMB, "every use of an alias"),
        (f"a: &a {'x' * 640_000}\nb: [{'*a, ' * 200}]", "every use of an alias"),
        ("#" * (MAX_YAML_BYTES + 1), "larger than 16 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text, "s")


@pytest.mark.parametrize(
    "text", ["64,128,256", "64,128, 256", "1,512,2", "512,1 KiB,2 KiB", "1, 024", "0,100,100,\n 100,0,100"]
)
def test_lists_with_no_spaces_are_lists(text):
    assert len(parse_yaml(f"[{text}]", "s")) == text.count(",") + 1


WORDS = st.text() | st.sampled_from(
    ["1e9", "010", "no", "TRUE", "nUll", "2:1", "", "<<", "1_0", "a\u00a0b", "="]
)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS | st.integers(), inner),
)


@given(DATA)
def test_dump_round_trips(data):
    assert parse_yaml(dump_yaml(data), "s") == data


def test_dump_takes_arrays_tuples_and_read_mappings():
    data = {"a": np.float64(0.5), "b": (np.int64(1), 2), "c": np.arange(2), "d": parse_yaml("x: 1", "s")}
    assert dump_yaml(data) == "a: 0.5\nb: [1, 2]\nc: [0, 1]\nd: {x: 1}\n"
    assert dump_yaml({"a": 1, "b": "2 µs"}) == "a: 1\nb: 2 µs\n"
