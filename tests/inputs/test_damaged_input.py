"""Whatever the input, a reader gives a sound value or raises InputError."""

import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel import InputError
from costmodel.inputs import units
from costmodel.inputs.csv_files import read_csv
from costmodel.inputs.text import read_lines, read_text
from costmodel.inputs.yaml_files import dump_yaml, load_yaml, parse_yaml
from tests.inputs.damage import damaged

YAML = 'a: &a {b: 1e9, c: "x\\u00b5"}\nlist:\n  - [1, 2:1, *a]\n  - <<: *a\n    d: |\n      text\n'
CSV = 'Title\n\nname;bytes;time us\n"a;b";1 024;1,5\nc;2048;2,25\n'
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text() | st.just(10**400), st.lists
)


@given(st.binary() | damaged(YAML))
def test_text(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    with suppress(InputError):
        assert not {"\r", "\0"} & set(read_text(tmp_path / "a"))
    with suppress(InputError):
        assert not {"\r", "\n"} & set("".join(read_lines(tmp_path / "a")))


@given(damaged(YAML))
def test_yaml(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    try:
        text = dump_yaml(load_yaml(tmp_path / "a"))
    except InputError:
        return
    assert dump_yaml(parse_yaml(text, "again")) == text


@given(damaged(CSV))
def test_csv(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    with suppress(InputError):
        table = read_csv(tmp_path / "a")
        for index, row in enumerate(table.rows):
            assert list(row) == table.columns
            for column in table.columns:
                with suppress(InputError):
                    assert math.isfinite(table.number(index, column))


@pytest.mark.parametrize("good", ["1.5e3 GB/s", "64 KiB", "3 x 2", "2:1"])
@given(data=st.data())
def test_values(good, data):
    value = data.draw(VALUES | damaged(good).map(lambda raw: raw.decode(errors="replace")))
    for dimension in (units.SIZE, units.BANDWIDTH):
        with suppress(InputError):
            assert not math.isnan(units.read_quantity(value, dimension, "x"))
    with suppress(InputError):
        assert min(units.read_shape(value, "x")) >= 1
    with suppress(InputError):
        assert units.read_ratio(value, "x") > 0
    with suppress(InputError):
        assert units.read_flag(value, "x") in (True, False)
    with suppress(InputError):
        assert units.unit_factor(str(value))[0] > 0
