from tests.measurements.examples import CSV, HEADER, JSON, LOG, SECRET, table


def test_a_pipe_to_standard_output(cli):
    result = cli("measurements", "/dev/stdin", input=JSON)
    assert (result.returncode, result.stdout, result.stderr) == (0, CSV, "3 rows read, 0 skipped.\n")
    assert SECRET not in result.stdout + result.stderr


def test_several_files_with_options_and_a_report(cli, tmp_path):
    (tmp_path / "a.log").write_text(LOG)
    (tmp_path / "b.log").write_text(HEADER + table() + "16 4 float sum")
    result = cli(
        "measurements", "a.log", "b.log", "--collective", "all_reduce", "--ranks", 4, "-o", "out.csv"
    )
    assert (result.returncode, result.stdout) == (0, "")
    assert (tmp_path / "out.csv").read_text() == CSV + CSV.partition("\n")[2].replace(",4,2,", ",4,,")
    assert result.stderr.splitlines() == [
        "skipped: b.log:5: the row is cut off.",
        "warning: nodes is empty in 3 rows. Give --nodes to fill it in.",
        "6 rows read, 1 skipped.",
    ]


def test_bad_input_leaves_files_whole(cli, tmp_path):
    (tmp_path / "a.csv").write_text(LOG)
    for arguments, message in [
        (("none.log", "-o", "a.csv"), "none.log does not exist"),
        (("a.csv", "-o", "a.csv"), "also one of the files to read"),
        (("a.csv", "-o", "a.parquet"), "written as CSV"),
    ]:
        result = cli("measurements", *arguments)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert message in result.stderr
    assert (tmp_path / "a.csv").read_text() == LOG
