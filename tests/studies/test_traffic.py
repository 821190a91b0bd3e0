"""A traffic matrix from a file or an array."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import costmodel
from costmodel.inputs.csv_matrix import read_matrix
from costmodel.studies import load_study
from costmodel.sweeps.fingerprint import fingerprint

MATRIX = np.array([[0, 0.5, 0.25], [0, 0, 0.125], [1, 2, 0]])
LEVEL = {"name": "net", "topology": "switch", "shape": 3, "bandwidth": "1 GB/s", "latency": "0 ns"}
STUDY = {"machine": {"levels": [LEVEL]}, "collective": "all_to_all", "algorithm": "direct", "size": 1e9}


@pytest.fixture
def file(tmp_path):
    def write(text, name="t.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        "0,0.5,0.25\n0,0,0.125\n1,2,0\n",
        "0;0,5;0,25\r\n0;0;0,125\r\n\r\n1;2;0",
        "# tokens\n0.0e+00 5.0e-01 2.5e-01\n0 0 1.25e-01\n1 2 0\n",
        "Traffic of layer 3,,,\n\n,gpu0,gpu1,gpu2\ngpu0,,50%,25%\ngpu1,0,,12.5%\ngpu2,100%,200%,\n",
        "from/to\t1\t2\t3\n1\t-\t.5\t.25\n2\t0\t-\t.125\n3\t1\t2\t-\n",
        pd.DataFrame(MATRIX).to_csv(),
        pd.DataFrame(MATRIX).to_csv(index=False),
        pd.DataFrame(MATRIX).to_csv(header=False),
    ],
)
def test_a_matrix_as_people_save_it(file, text):
    np.testing.assert_array_equal(read_matrix(file(text)), MATRIX)


def test_values_that_look_like_labels_are_kept(file):
    assert read_matrix(file("0,1,2\n1,0,1\n2,1,0\n")).tolist() == [[0, 1, 2], [1, 0, 1], [2, 1, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,1,1\n1,0\n1,1,0", "t.csv:2: the row has 2 values, but there are 3 rows"),
        ("1,1,1\n1,0,1\n", "t.csv:1: the row has 3 values, but there are 2 rows"),
        ("0,1,1\n1,0,-1\n1,1,0", 't.csv:2: in column 3 of the matrix, a cell is "-1"'),
        ("0,,1\n1,0,1\n1,1,0", "t.csv:1: in column 2 of the matrix, a cell is empty"),
        ("0,1,1\n1,0,1\n1,4 MB,0", "t.csv:3: in column 2 .*4 MB"),
        ("0;1,250\n2;0", "t.csv:1: .* 1.25 or 1250"),
        ("src,dst\n", "has no rows of numbers"),
        ("0,1\n1,0", "traffic must have 3 rows of 3 fractions.* It has 2 rows"),
    ],
)
def test_a_bad_matrix_is_refused(file, text, cause):
    with pytest.raises(costmodel.InputError, match=cause):
        costmodel.sweep({**STUDY, "traffic": file(text)})


def test_too_many_cells_are_refused(file, monkeypatch):
    monkeypatch.setattr("costmodel.inputs.csv_files.MAX_CSV_CELLS", 8)
    with pytest.raises(costmodel.InputError, match="more than 8 cells"):
        read_matrix(file("0,1,1\n" * 3))


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, csr_array])
def test_an_array_is_priced_as_its_rows(form):
    """Rank 2 sends 3 GB, over a link of 1 GB/s."""
    rows = costmodel.sweep({**STUDY, "traffic": MATRIX.tolist()}).time_s[0]
    assert costmodel.sweep(STUDY, {"traffic": form(MATRIX)}).time_s[0] == rows == pytest.approx(3, rel=0.1)


def test_files_beside_a_study_are_swept_by_name(file):
    file("0,1,0\n0,0,1\n1,0,0", "even.csv"), file("0,1,0\n0,0,0\n0,1,0", "hot.csv")
    head = f"machine: {STUDY['machine']}\nalgorithm: direct\n"
    study = file(head + "collective: all_to_all\nsize: 1 GB\nsweep: {traffic: [even.csv, hot.csv]}", "s.yaml")
    table, before = costmodel.sweep(study), fingerprint(load_study(study))
    assert dict(zip(table.traffic, table.time_s, strict=True)) == {"even.csv": 1, "hot.csv": 2}
    program = file(head + "program: [{collective: all_to_all, size: 1 GB, traffic: hot.csv}]", "p.yaml")
    assert costmodel.sweep(program).time_s[0] == 2
    file("0,2,0\n0,0,0\n0,1,0", "hot.csv")
    assert fingerprint(load_study(study)) != before


@pytest.mark.parametrize("label", ["gpu{}", "{}", "node0/gpu{}"])
def test_labels_decide_the_ranks(file, label):
    """Each rank sends 1 GB to the next on a ring, in 1 s. A pivot table puts rank 10 after rank 1."""
    names, matrix = [label.format(k) for k in range(12)], np.roll(np.eye(12), 1, axis=1)
    pivot = pd.DataFrame(matrix, names, names).sort_index().sort_index(axis=1)
    texts = [pivot.to_csv(), pivot.to_csv(index=False), pivot.to_csv(header=False), pivot[::-1].to_csv()]
    for text in (*texts, "Layer 3\n" + pivot.rename_axis("src").to_csv(sep=";")):
        np.testing.assert_array_equal(read_matrix(file(text)), matrix)
    ring = {**STUDY, "net.topology": "ring", "net.shape": 12}
    assert costmodel.sweep(ring, {"traffic": pivot[::-1]}).time_s[0] == pytest.approx(1)


@pytest.mark.parametrize(
    "text",
    [
        ",east,north,west\nwest,1,2,-\neast,-,3,4\nnorth,5,,6\n",
        ",to 1,to 2,to 0\nfrom 0,1,2,\nfrom 2,5,0,6\nfrom 1,0,3,4\n",
        ",east,north,west\n,GB,GB,GB\nwest,1,2,0\neast,0,3,4\nnorth,5,0,6\n",
        "west,0,1,2\neast,4,0,3\nnorth,6,5,0\n",
    ],
)
def test_columns_go_by_their_labels(file, text):
    assert read_matrix(file(text)).tolist() == [[0, 1, 2], [4, 0, 3], [6, 5, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (",gpu1,gpu2\ngpu0,5,7\ngpu1,0,9\n", 't.csv: the row "gpu0" has no column'),
        (",east,north\nwest,5,7\neast,0,9\n", 't.csv: the row "west" has no column'),
        (",gpu0,gpu1\ngpu1,5,7\ngpu1,0,9\n", 't.csv: 2 rows have the label "gpu1"'),
    ],
)
def test_labels_that_do_not_name_each_rank_once_are_refused(file, text, cause):
    with pytest.raises(costmodel.InputError, match=cause):
        read_matrix(file(text))


@pytest.mark.parametrize("labels", ["gpu{}", "{}", "{:02}", "{}.0", "1{:02}"])
@pytest.mark.parametrize("options", [{}, {"margins": True}, {"values": ["bytes"]}, {"fill_value": 0}])
def test_a_pivot_table_has_empty_cells_and_totals(file, labels, options):
    names = [labels.format(k) for k in range(12)]
    sends = pd.DataFrame({"src": names, "dst": np.roll(names, -1), "bytes": np.arange(20, 32)})
    pivot = sends.pivot_table(
        **{"values": "bytes", "index": "src", "columns": "dst", "aggfunc": "sum"} | options
    )
    expected = np.roll(np.diag(np.arange(20, 32)), 1, axis=1)
    np.testing.assert_array_equal(read_matrix(file(pivot.to_csv())), expected)


def test_a_symmetric_matrix_is_not_taken_for_its_own_labels(file):
    assert read_matrix(file("-,5,7\n5,-,3\n7,3,-\n")).tolist() == [[0, 5, 7], [5, 0, 3], [7, 3, 0]]


def test_a_short_row_of_a_full_table_is_refused(file):
    with pytest.raises(costmodel.InputError, match=r"t\.csv:2: the row has 2 values"):
        read_matrix(file(",a,b,c\na,0,1\nb,1,0,1\nc,1,1,0\n"))
