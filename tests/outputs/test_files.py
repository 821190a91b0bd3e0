import stat

import pytest

import costmodel
from costmodel import InputError
from costmodel.outputs.files import check_output, replacing, write_text


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755])
def test_a_replaced_file_keeps_its_permissions_and_is_never_more_open(tmp_path, mode):
    path = tmp_path / "out.csv"
    path.write_text("earlier")
    path.chmod(mode)
    with replacing(path) as temporary:
        temporary.write_text("later")
        assert not mode_of(temporary) & ~mode
    assert (path.read_text(), mode_of(path)) == ("later", mode)


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "plain").write_text("")
    write_text(tmp_path / "new", "")
    assert mode_of(tmp_path / "new") == mode_of(tmp_path / "plain")


def test_a_read_only_file_is_refused_before_any_work(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("earlier")
    path.chmod(0o444)
    for write in (
        lambda: write_text(path, "later"),
        lambda: check_output(path, [".csv"], "a table"),
        lambda: costmodel.stream_sweep("topologies", path, progress=pytest.fail),
    ):
        with pytest.raises(InputError, match="it is read-only"):
            write()
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out.csv", "earlier")]
