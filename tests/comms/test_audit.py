import csv
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel.comms import audit_run, write_audit
from schedules.errors import InputError


def write_row(path, row):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])


def make_run(folder, n, per_host=None):
    """A clean run, worked out without Communicator. Keys fall, so the split reverses each colour."""
    k = per_host or n
    for r in range(n):
        parity, pair = range(r % 2, n, 2), range(r - r % 2, min(n, r - r % 2 + 2))
        shared = {"world_size": n, "world_sum": n * (n + 1) / 2, "correct": "True"}
        native = {
            "global_rank": r, "cuda_device": r, "pci_bus_id": f"0000:{r % k + 26:X}:00.0",
            "comm_count": n, "comm_rank": r, "comm_device": r, "color": r % 2, "key": n - r,
            "split_count": len(parity), "split_rank": parity[::-1].index(r), "split_device": r,
            "split_sum": sum(parity) + len(parity), "init_ms": 100 + r, "unique_id_hash": "7",
        }  # fmt: skip
        write_row(folder / f"raw/native/rank{r}.csv", native | shared)
        for name, devices in (("default", range(k)), ("remap", range(k)[::-1])):
            row = {"rank": r, "local_rank": r % k, "visible_device_ordinal": r % k}
            row["physical_uuid"] = f"u{r // k}-{devices[r % k]}"
            row["physical_pci_bus_id"] = f"00000000:{devices[r % k] + 26:02x}:00.0"
            row["cuda_visible_devices"] = ",".join(map(str, devices))
            for kind, group in (("parity", parity), ("pair", pair)):
                row[f"{kind}_members"] = "-".join(map(str, group))
                row[f"{kind}_group_rank"], row[f"{kind}_group_size"] = group.index(r), len(group)
                row[f"{kind}_sum"] = sum(group) + len(group)
            write_row(folder / f"raw/pytorch_{name}/rank{r}.csv", row | shared)
    (folder / "raw/duplicate.stdout").write_text(
        "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1a000"
    )
    return folder


def doctor(folder, file, **cells):
    (row,) = csv.DictReader((folder / file).read_text().splitlines())
    write_row(folder / file, row | cells)


OPTIONAL = (
    "world_size", "local_rank", "visible_device_ordinal", "cuda_visible_devices", "physical_uuid",
    "parity_members", "pair_members", "parity_group_rank", "pair_group_rank",
)  # fmt: skip


def drop(folder, columns, files="*/rank*.csv"):
    for path in folder.glob(f"raw/{files}"):
        (row,) = csv.DictReader(path.read_text().splitlines())
        write_row(path, {column: cell for column, cell in row.items() if column not in columns})
    return folder


def failures(folder):
    return [(name, f.file, f.rank) for name, failed in audit_run(folder).checks.items() for f in failed]


@pytest.fixture(params=["own", "sample"])
def run(request, tmp_path):
    if request.param == "own":
        return make_run(tmp_path / "run", 5)
    source = request.getfixturevalue("samples") / "communicator_run"
    for path in source.rglob("*.*"):
        target = tmp_path / "run" / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    return tmp_path / "run"


def test_a_clean_run_passes(run):
    assert failures(run) == []
    assert failures(drop(run, OPTIONAL)) == []


@pytest.mark.parametrize("n", [2, 4, 7, 12])
def test_any_world_size(tmp_path, n):
    assert failures(make_run(tmp_path, n)) == []


@pytest.mark.parametrize(
    ("folder", "column", "value", "check"),
    [
        ("native", "world_size", 9, "every rank"),
        ("native", "correct", "false", "every correct"),
        ("pytorch_remap", "correct", "False", "every correct"),
        ("native", "unique_id_hash", "0x1", "one unique"),
        *[("native", f"comm_{what}", 9, "parent") for what in ("count", "rank", "device")],
        *[("native", f"split_{what}", 99, "split") for what in ("count", "rank", "device", "sum")],
        ("native", "key", 99, "split"),
        ("native", "color", -1, "split"),
        ("native", "world_sum", "nan", "world sums"),
        ("pytorch_default", "world_sum", 10, "world sums"),
        *[
            ("pytorch_default", f"{kind}_{what}", 99, "parity and pair")
            for kind in ("parity", "pair")
            for what in ("members", "group_rank", "group_size", "sum")
        ],
        ("pytorch_remap", "visible_device_ordinal", 0, "GPUs follow"),
        ("pytorch_remap", "physical_pci_bus_id", "0:ff:00.0", "GPUs follow"),
        ("pytorch_remap", "physical_uuid", "other", "GPUs follow"),
        ("pytorch_remap", "cuda_visible_devices", "0", "GPUs follow"),
    ],
)
def test_a_doctored_cell_fails_its_check_only(run, folder, column, value, check):
    file = f"raw/{folder}/rank3.csv"
    doctor(run, file, **{column: value})
    failed = failures(run)
    assert (file, 3) in [failure[1:] for failure in failed]
    assert all(name.startswith(check) for name, _, _ in failed)


def test_a_run_with_only_the_columns_that_its_results_need(cli, tmp_path):
    result = cli("comms", "--run-dir", Path(__file__).parent / "files/minimal-run", "--out", "out")
    assert (result.returncode, result.stderr) == (0, "")
    assert "10 of 10 checks passed" in result.stdout and "DEVICES | not checked" in result.stdout
    assert "pytorch_remap_init_nranks4,4" in (tmp_path / "out/summary.csv").read_text()


@pytest.mark.parametrize("files", ["*/rank*.csv", "pytorch_remap/rank*.csv", "*/rank1.csv"])
def test_optional_columns_may_go_one_by_one(tmp_path, files):
    run = make_run(tmp_path, 3)
    for column in OPTIONAL:
        assert failures(drop(run, [column], files)) == [], column


@pytest.mark.parametrize("column", sorted(set(OPTIONAL) - {"local_rank", "visible_device_ordinal"}))
def test_an_optional_column_is_checked_where_it_is_given(tmp_path, column):
    run, file = drop(make_run(tmp_path, 4), set(OPTIONAL) - {column}), "raw/pytorch_remap/rank3.csv"
    assert failures(run) == []
    doctor(run, file, **{column: 9})
    assert [failure[1:] for failure in failures(run)] == [(file, 3)]


@pytest.mark.parametrize("name", ["native", "pytorch_default"])
def test_without_a_world_size_a_missing_last_rank_and_wrong_sums_still_show(tmp_path, name):
    run = drop(make_run(tmp_path, 4), OPTIONAL)
    for rank in range(4):
        doctor(run, f"raw/{name}/rank{rank}.csv", world_sum=15)
    assert {check for check, _, _ in failures(run)} == {"world sums"}
    (drop(make_run(tmp_path, 4), OPTIONAL) / f"raw/{name}/rank3.csv").unlink()
    assert "no row for rank 3 of 4" in str(*audit_run(run).checks["every rank reported once"])


def test_hosts_that_nothing_names_may_repeat_their_bus_ids(tmp_path):
    assert failures(make_run(tmp_path, 8, per_host=4)) == []
    audit = audit_run(drop(tmp_path, OPTIONAL))
    assert audit.passed and sum("taken to have 4 ranks" in note for note in audit.notes) == 3
    doctor(tmp_path, "raw/native/rank5.csv", pci_bus_id="0000:1A:00.0")
    assert ("a GPU for each rank", "raw/native/rank5.csv", 5) in failures(tmp_path)


def test_a_column_that_the_results_need_is_asked_for(tmp_path):
    with pytest.raises(InputError, match=r"rank0\.csv.*pair_sum"):
        audit_run(drop(make_run(tmp_path, 2), ["pair_sum"]))


def test_two_ranks_on_one_gpu(run):
    for rank, spelling in ((1, "0000:FE:00.0"), (2, "00000000:fe:00.0")):
        doctor(run, f"raw/native/rank{rank}.csv", pci_bus_id=spelling)
    assert failures(run) == [("a GPU for each rank", "raw/native/rank2.csv", 2)]


def test_a_missing_and_a_repeated_rank(run):
    shutil.copyfile(run / "raw/pytorch_remap/rank1.csv", run / "raw/pytorch_remap/rank2.csv")
    assert [failure[1:] for failure in failures(run)] == [
        ("raw/pytorch_remap/rank2.csv", 1),
        ("raw/pytorch_remap", None),
    ]


def test_a_remap_that_changes_nothing(run):
    shutil.copytree(run / "raw/pytorch_default", run / "raw/pytorch_remap", dirs_exist_ok=True)
    assert failures(run) == [("the remap changed the physical mapping", "raw/pytorch_remap", None)]


def test_no_duplicate_diagnostic(run):
    (run / "raw/duplicate.stdout").write_text("all is well\n")
    assert [file for _, file, _ in failures(run)] == ["raw/duplicate.stdout"]
    (run / "raw/duplicate.stdout").unlink()
    assert [file for _, file, _ in failures(run)] == ["raw/duplicate.stdout"]


def test_the_command_writes_its_files_and_lists_failures(tmp_path, cli):
    run = make_run(tmp_path / "run", 4)
    line = "h:1:1 [0] NCCL INFO comm 0x1 rank 0 nranks 2 cudaDev 0 busId 1a000 - Init COMPLETE\n"
    (run / "raw/pytorch_remap/nccl.log").write_text(line)
    result = cli("comms", run)
    assert (result.returncode, result.stdout) == (0, (run / "summary.md").read_text())
    assert (run / "summary.csv").read_text().split() == [
        "metric,value", "native_ranks,4", "native_unique_id_hashes,1", "native_init_median_ms,101.500",
        "pytorch_default_init_nranks4,0", "pytorch_default_init_nranks2,0", "pytorch_remap_init_nranks4,0",
        "pytorch_remap_init_nranks2,1", "duplicate_gpu_detected,true",
    ]  # fmt: skip
    assert (run / "device_mapping.csv").read_text().split()[1] == "0,00000000:1a:00.0,00000000:1d:00.0,True"
    doctor(run, "raw/native/rank2.csv", correct="<b>")
    result = cli("comms", "--run-dir", run, "--out", "out")
    assert result.returncode == 1
    assert "raw/native/rank2.csv, rank 2" in result.stderr
    assert "FAIL" in result.stdout
    assert "<b>" not in (tmp_path / "out/summary.md").read_text()


def test_no_rank_rows_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="no rank rows"):
        audit_run(tmp_path)


@given(data=st.data())
def test_damaged_cells_raise_only_input_error(tmp_path, data):
    run = drop(make_run(tmp_path, 2), data.draw(st.sampled_from([(), OPTIONAL])))
    file = f"raw/{data.draw(st.sampled_from(['native', 'pytorch_remap']))}/rank1.csv"
    column = data.draw(st.sampled_from((run / file).read_text().splitlines()[0].split(",")))
    doctor(
        run,
        file,
        **{
            column: data.draw(
                st.sampled_from(["", "-1", "1e300", "nan", "0.5"]) | st.text("1-:.x=", max_size=6)
            )
        },
    )
    try:
        assert "checks passed" in write_audit(audit_run(run), run)
    except InputError as error:
        assert "raw" in str(error)
