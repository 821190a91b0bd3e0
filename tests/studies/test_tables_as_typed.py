"""Tables of points and lists of labels, as people type them."""

import warnings

import pytest

import costmodel
from costmodel import InputError

HEAD = "machine: nvlink8\ncollective: all_reduce\nalgorithm: ring\nsize: 64 MiB\n"


@pytest.fixture
def priced(tmp_path):
    def price(points=None, study=""):
        (tmp_path / "study.yaml").write_text(
            HEAD.replace("size: 64 MiB\n", study) if "size" in study else HEAD + study
        )
        (tmp_path / "points.csv").write_text(points or "")
        return costmodel.sweep(tmp_path / "study.yaml", {"points": tmp_path / "points.csv"} if points else {})

    return price


@pytest.mark.parametrize(
    ("text", "column", "values"),
    [
        ("vendor\tsize\nA\t4,000\nB\t64,000\n", "size", [4000, 64000]),
        ("vendor;size\nA;4.000\nB;64.000\n", "size", [4000, 64000]),
        ("vendor;size\nA;4,096\nB;64,000\n", "size", [4096, 64000]),
        ("size\n4,000\n64,000\n", "size", [4000, 64000]),
        ('vendor,size\nA,"1,024 B"\nB,2 KiB\n', "size", [1024, 2048]),
        ("vendor;size\nA;1 024 KiB\nB;1,5 MiB\n", "size", [2**20, 1.5 * 2**20]),
        ("vendor;size;gpu.bandwidth\nA;4.000;12,5 GB/s\nB;64.000;1.200 GB/s\n", "size", [4000, 64000]),
        ("size;gpu.bandwidth\n4.000;12,5 GB/s\n64.000;1.200 GB/s\n", "gpu.bandwidth", [12.5e9, 1.2e12]),
        ("size\tgpu.bandwidth\n1,024\t1,200 GB/s\n", "gpu.bandwidth", [1.2e12]),
        ("size,gpu.bandwidth\n1024,1.200 GB/s\n", "gpu.bandwidth", [1.2e9]),
        ("part,size\n007,1024\nA7,2048\n1E5,4096\n", "part", ["007", "A7", "1E5"]),
        ("part,size\n007,1024\n12,2048\n", "part", ["007", "12"]),
        ("part;size\n1,024;8\n1.10;16\n64 KB;32\nnew;64\n", "part", ["1,024", "1.10", "64 KB", "new"]),
        ("vendor,size\n# 1,1024\n#2,2048\nC,4096\n", "vendor", ["# 1", "#2", "C"]),
    ],
)
def test_cells(priced, text, column, values):
    with warnings.catch_warnings(action="error"):
        assert list(priced(text)[column]) == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "vendor\tgpu.bandwidth\nA\t1,200 GB/s\n",
            r'csv:2: gpu.bandwidth is "1,200 GB/s", .* 1.2 GB/s or 1200 GB/s',
        ),
        ("vendor;gpu.bandwidth\nA;900 GB/s\nB;1.200 GB/s\n", "csv:3: .* 1.2 GB/s or 1200 GB/s"),
        ("vendor;size\nA;1,024 KiB\n", "1.024 KiB or 1024 KiB"),
        ("vendor\tsize\nA\t4.000\n", "4 or 4000"),
    ],
)
def test_a_cell_with_two_readings_names_both(priced, text, message):
    with pytest.raises(InputError, match=message):
        priced(text)


@pytest.mark.parametrize(
    "text", ["size,vendor\n8,A\n# 16,B\n", "algorithm,size\nring,8\n# tree,16\n", "lanes,size\n4,8\n# 8,16\n"]
)
def test_a_row_that_is_commented_out_draws_a_warning(priced, text):
    with pytest.warns(UserWarning, match="csv:3: .* comment") as caught:
        assert list(priced(text)["size"]) == [8]
    assert sum("comment" in str(warning.message) for warning in caught) == 1


def test_numbers_that_lost_their_unit_draw_a_warning(priced):
    with pytest.warns(UserWarning) as caught:
        priced("vendor,gpu.bandwidth,gpu.latency\nA,100,500\nB,400,200\n")
    assert [str(warning.message).split("read as ")[1][:7] for warning in caught] == ["100 B/s", "500 s, "]
    with warnings.catch_warnings(action="error"):
        priced("gpu.bandwidth,gpu.latency\n1e11,5e-7\n100 B/s,1 s\n")


@pytest.mark.filterwarnings("ignore:the axis")
@pytest.mark.parametrize(
    "axis", ["part: [007, A7, 1E5, 1.10]", "k: [{part: 007}, {part: A7}, {part: 1E5}, {part: 1.10}]"]
)
def test_labels_in_a_study_stay_as_typed(priced, axis):
    assert list(priced(study=f"constraints: [part != 'B']\nsweep:\n  {axis}\n")["part"]) == [
        "007",
        "A7",
        "1E5",
        "1.10",
    ]


@pytest.mark.parametrize(
    "study", ["sweep:\n  size: [1,024 KiB, 2,048 KiB]\n", "size: 1,024 KiB\n", "size: max(1,024 KiB, 8)\n"]
)
def test_a_comma_does_not_cut_a_size_in_two(priced, study):
    with pytest.raises(InputError, match=r'comma cuts "1,024'):
        priced(study=study)


@pytest.mark.parametrize(
    "study",
    [
        "size: 4.000\n",
        "sweep:\n  size: [512, 4.096]\n",
        "sweep:\n  size: [4.000 B]\n",
        "sweep:\n  size: {from: 8, to: 4.000, factor: 2}\n",
        "sweep:\n  k: [{size: 8}, {size: 4.000}]\n",
    ],
)
def test_a_point_in_whole_bytes_has_two_readings(priced, study):
    with pytest.raises(InputError, match=r"yaml:\d: size is .* or 40(00|96):"):
        priced(study=study)


def test_decimals_stay_decimals_where_they_can_be_meant(priced):
    table = priced(study="sweep:\n  size: {from: 1.125 MiB, to: 2 MiB, factor: 1.500}\n")
    assert list(table["size"]) == [1.125 * 2**20, 1.6875 * 2**20]


@pytest.mark.filterwarnings("ignore:the axis")
def test_typed_labels_survive_a_setting_from_outside(tmp_path):
    (tmp_path / "s.yaml").write_text(HEAD + "sweep:\n  k: [{part: 007, chunks: 1}, {part: A7, chunks: 2}]\n")
    assert list(costmodel.sweep(tmp_path / "s.yaml", {"chunks": 4})["part"]) == ["007", "A7"]
    assert list(costmodel.sweep(tmp_path / "s.yaml", {"part": "B"})["part"]) == ["B", "B"]
