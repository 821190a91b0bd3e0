import codecs
import gzip
import os
import subprocess
import sys

import pytest

from costmodel import InputError
from costmodel.inputs.limits import MAX_LINE_LENGTH
from costmodel.inputs.text import read_lines, read_text

TEXT = "latency: 1.5 µs\nshape: 3×2\n"
READERS = pytest.mark.parametrize("read", [read_text, lambda path: list(read_lines(path))])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_and_line_ends(tmp_path, encoding, end):
    path = tmp_path / "a"
    path.write_bytes(TEXT.replace("\n", end).encode(encoding))
    assert read_text(path) == TEXT
    assert list(read_lines(path)) == TEXT.splitlines()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "v,s\nµ,1\n",
        "a,b\n€5,±1°\n",
        "part;size\nMüller;4\u00a0000\n",
        "t\n" + "1,2\n" * 9999 + "5 µs\n",
        "t\n" + "1,2\n" * 60_000 + "5 µs\n",
    ],
    ids=range(6),
)
def test_a_few_signs_are_not_taken_for_another_script(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text
    assert list(read_lines(tmp_path / "a")) == text.splitlines()


@pytest.mark.parametrize("line", ["\x1b[32mnode0\x1b[0m 1024", "\x1b[32m5 µs\x1b[0m", "part;−3"])
def test_colour_codes_and_minus_signs_are_utf8(tmp_path, line):
    (tmp_path / "a").write_bytes(f"{line}\n".encode() * 3)
    assert list(read_lines(tmp_path / "a")) == [line] * 3


def test_a_log_that_starts_as_ascii_may_go_on_as_utf8(tmp_path):
    (tmp_path / "a").write_bytes(b"1024 12.5\n" * 50_000 + "5 µs\n".encode())
    assert list(read_lines(tmp_path / "a"))[-1] == "5 µs"


def test_a_comment_in_another_code_page_does_no_harm(tmp_path):
    study = "\nmachine: nvlink8\ncollective: all_reduce\nalgorithm: ring\nsize: 64 MiB\n"
    (tmp_path / "a").write_bytes(f"# 東京、大阪{study}".encode("shift_jis"))
    assert read_text(tmp_path / "a").endswith(study)


@READERS
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bytes(range(256)), "binary"),
        (bytes(100), "binary"),
        (gzip.compress(str(list(range(200))).encode(), mtime=0), "gzip archive, unpack it"),
    ],
    ids=["all bytes", "zeros", "gzip"],
)
def test_other_kinds_of_file(tmp_path, read, data, message):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a")


@READERS
def test_paths_that_are_no_file(tmp_path, read):
    for path, message in [
        (tmp_path / "none", "none does not exist"),
        (tmp_path, "is a folder"),
        ("a" * 5000, "cannot be read"),
        ("a\0b", "not the name of a file"),
        ("", "not the name of a file"),
        (0, "not the name of a file"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path)


def test_half_a_utf16_character(tmp_path):
    (tmp_path / "a").write_bytes(codecs.BOM_UTF16_LE + b"a\0b")
    with pytest.raises(InputError, match="damaged text"):
        read_text(tmp_path / "a")


def test_size_limit_on_files_and_pipes(tmp_path):
    (tmp_path / "a").write_text("x" * 11)
    assert len(read_text(tmp_path / "a", limit=11)) == 11
    with pytest.raises(InputError, match="larger than 10 bytes"):
        read_text(tmp_path / "a", limit=10)
    reader, writer = os.pipe()
    os.write(writer, b"x" * 11)
    with pytest.raises(InputError, match="larger than 10 bytes"):
        read_text(f"/dev/fd/{reader}", limit=10)
    os.close(reader)
    os.close(writer)


def test_lines_survive_stray_bytes_and_endless_lines(tmp_path):
    (tmp_path / "a").write_bytes(b"one \xff\0\n" + b"x" * (2 * MAX_LINE_LENGTH + 5) + b"\nthree")
    assert list(read_lines(tmp_path / "a")) == ["one ÿ", "x" * MAX_LINE_LENGTH, "three"]


def test_readers_import_nothing_heavy():
    code = (
        "import sys, costmodel.inputs.csv_files, costmodel.inputs.yaml_files, costmodel.inputs.units;"
        "print(sorted({'pandas', 'numba', 'clevercsv', 'chardet'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
