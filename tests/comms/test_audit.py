import csv
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel.comms import audit_run, write_audit
from schedules.errors import InputError


def write_row(path, row):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])


def make_run(folder, n):
    """A clean run, worked out without Communicator. Keys fall, so the split reverses each colour."""
    for r in range(n):
        parity, pair = range(r % 2, n, 2), range(r - r % 2, min(n, r - r % 2 + 2))
        shared = {"world_size": n, "world_sum": n * (n + 1) / 2, "correct": "True"}
        native = {
            "global_rank": r, "cuda_device": r, "pci_bus_id": f"0000:{r + 26:X}:00.0", "unique_id_hash": "7",
            "comm_count": n, "comm_rank": r, "comm_device": r, "color": r % 2, "key": n - r,
            "split_count": len(parity), "split_rank": parity[::-1].index(r), "split_device": r,
            "split_sum": sum(parity) + len(parity), "init_ms": 100 + r,
        }  # fmt: skip
        write_row(folder / f"raw/native/rank{r}.csv", native | shared)
        for name, devices in (("default", range(n)), ("remap", range(n)[::-1])):
            row = {"rank": r, "local_rank": r, "visible_device_ordinal": r, "physical_uuid": f"u{devices[r]}"}
            row["physical_pci_bus_id"] = f"00000000:{devices[r] + 26:02x}:00.0"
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


def failures(folder):
    return [(name, f.file, f.rank) for name, found in audit_run(folder).checks.items() for f in found]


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
    found = failures(run)
    assert (file, 3) in [failure[1:] for failure in found]
    assert all(name.startswith(check) for name, _, _ in found)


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
    run = make_run(tmp_path, 2)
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
