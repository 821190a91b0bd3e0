import pytest

from costmodel import InputError
from costmodel.inputs import csv_files
from costmodel.inputs.csv_files import parse_csv, read_csv

CLEAN = "name,bytes,time_us\nring,1024,1.5\ntree,2048,2.25\n"


@pytest.mark.filterwarnings("ignore:.*as a comment")
@pytest.mark.parametrize("required", [(), ("bytes", "Time us")])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        " Name , BYTES , Time  us \nring, 1024, 1.5\ntree, 2048, 2.25",
        "time_us,name,bytes\n1.5,ring,1024\n2.25,tree,2048\n",
        "\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "Timings\n" + CLEAN,
        "Timings,,\n,,\n" + CLEAN,
        "Timings, March\n" + CLEAN,
        "Timings, cluster A, second try\n\n" + CLEAN,
        "Timings, cluster A, second try, all nodes\n" + CLEAN.replace(",", ";"),
        "Exported:,2025-03-01\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# made by hand, twice, quickly\n" + CLEAN + "# the end, at last\n",
        "# " + CLEAN,
        CLEAN.replace("\n", ",,\n"),
        ",name,bytes,time_us\n0,ring,1024,1.5\n1,tree,2048,2.25\n",
        '"name","bytes","time_us"\n"ring","1,024","1.5"\n"tree","2,048","2.25"\n',
        "name;bytes;time_us\nring;1 024;1,5\ntree;2\u202f048;2,25E+00\n",
        CLEAN.replace("tree", "name,bytes,time_us\ntree"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, required):
    (tmp_path / "a.csv").write_bytes(text.encode())
    table = read_csv(tmp_path / "a.csv", required)
    assert sorted(table.columns) == ["bytes", "name", "time_us"]
    rows = [
        (row["name"], table.number(i, "bytes"), table.number(i, "time_us"))
        for i, row in enumerate(table.rows)
    ]
    assert rows == [("ring", 1024, 1.5), ("tree", 2048, 2.25)]


def test_lines_count_titles_gaps_and_quoted_breaks():
    table = parse_csv('Title\n\na,b\n"x\ny",1\n\nz\n', "t.csv")
    assert table.lines == [4, 7]
    assert table.rows == [{"a": "x\ny", "b": "1"}, {"a": "z", "b": ""}]


def test_tables_of_words_one_column_and_no_rows():
    assert parse_csv("a,b\nx,y\nz,w\n", "t").rows == [{"a": "x", "b": "y"}, {"a": "z", "b": "w"}]
    assert parse_csv("a,b\n\nx,y\nz,w\n", "t").columns == ["a", "b"]
    assert parse_csv("size\n1\n2\n", "t").rows == [{"size": "1"}, {"size": "2"}]
    assert parse_csv("a;b\n", "t").columns == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a;b\n1,024;2,5\n", 1.024),
        ("a;b\n1,024;2\n0,125;2\n", 1.024),
        ("a;b\n1,024;2,5 us\n", 1.024),
        ("a\tb\n1.250\t2\n2.500\t3\n", 1.25),
        ("a\n1,024\n2,5\n", 1.024),
        ("a;b\n12,340;2\n13,456;3\n", 12.34),
        ("a,b\n1.024,2\n", 1.024),
        ("a;b\n1.024;2\n1.048.576;2\n", 1024),
        ("a\tb\n1,024\t2.5\n", 1024),
        ("a;b\n1.024,5;2\n", 1024.5),
        ("a,b\n−3,2\n", -3),
        ("a,b\n４０．５,2\n", 40.5),
    ],
)
def test_separators_follow_the_rest_of_the_file(text, value):
    assert parse_csv(text, "t").number(0, "a") == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nfast,1\n", 't.csv:2: a is "fast"'),
        ("a,b\n,1\n", "t.csv:2: a is empty"),
        ("a,b\nnan,1\n", 'a is "nan"'),
        ("a,b\n1e999,1\n", "too large"),
        ('a,b\n"1,024",1\n', "decimals or thousands"),
        ("a;b\n1.024;1,5\n", "decimals or thousands"),
        ("a;b\n1,024;2\n", 't.csv:2: a is "1,024", which is 1.024 or 1024'),
        ("a;b\n1,253;2\n12;2\n", "1.253 or 1253"),
        ("a;b\n1,200;2\n1,600;2\n", "1.2 or 1200"),
        ("a;b\n3,2,1,0;0|2|4\n3,2,1,0;1|3|5\n", "t.csv:1: this line is separated by ';'"),
        ("a, cluster A, March\nalgbw;busbw\n270,69;74,35\n", "t.csv:2: this line is separated by ';'"),
        ("a;b\n1.250;2\n", "1.25 or 1250"),
        ("a\tb\n1,250\t2\n", "1.25 or 1250"),
        ("a\tb\n1.250\t2\n12\t2\n", "1.25 or 1250"),
        ("a\tb\n1.253\t2\n12\t2\n", "1.253 or 1253"),
        ("a\n1,250\n", "1.25 or 1250"),
        ("a,b\n5 us,1\n", 'a is "5 us". Write a number'),
        ("a,b\n1,5,2,5\n", "t.csv:2: the row has 4 values"),
        ("a,A\n1,2\n", 'names "a" twice'),
        ("x,y\n1,2\n", "t.csv:1: the header has no column a. It has: x, y"),
        ('a,b\n1,"2\n3,4\n', "t.csv:2: a quote opens"),
        ("a,b\n1," + "2" * 200_000, "too long"),
        ("\n\n", "no header"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        parse_csv(text, "t.csv", required=["a"]).number(0, "a")


def test_a_row_is_never_dropped_as_a_comment_without_a_word(tmp_path):
    (tmp_path / "a.csv").write_text("name,size\n# 1,1024\n#2,2048\n# a remark\n# the end, at last\n")
    with pytest.warns(UserWarning, match="a.csv:2: .* comment, like 1 more"):
        assert read_csv(tmp_path / "a.csv").lines == [3]
    with pytest.warns(UserWarning, match="a.csv:5: .* comment"):
        assert read_csv(tmp_path / "a.csv", takes_labels=lambda name: True).lines == [2, 3]


def test_cell_limit(monkeypatch):
    monkeypatch.setattr(csv_files, "MAX_CSV_CELLS", 10)
    with pytest.raises(InputError, match="more than 10 cells"):
        parse_csv("a,b\n" + "1,2\n" * 6, "t")


@pytest.mark.parametrize(
    ("rows", "line", "number"), [("A,4,000,\nB,64,000,\n", 2, "4,000"), ("A,512,\nB,1,250 KiB,", 3, "1,250")]
)
def test_thousands_that_fill_an_empty_column_are_refused(rows, line, number):
    with pytest.raises(InputError, match=f"a.csv:{line}: .* {number} may be one number or two"):
        parse_csv(f"name,size,note\n{rows}", "a.csv")


@pytest.mark.parametrize("rows", ["8,512,\n4,128,\n", "8, 512,\n4, 128\n"])
def test_a_comma_at_the_end_of_rows_cuts_no_number(rows):
    assert [row["size"] for row in parse_csv(f"ranks,size\n{rows}", "a.csv").rows] == ["512", "128"]
