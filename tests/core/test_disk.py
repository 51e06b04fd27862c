import stat

import pytest

from perdure.core import disk


def test_a_written_file_is_private_unless_it_keeps_its_mode(tmp_path):
    (file := tmp_path / "a").touch()
    file.chmod(0o640)
    disk.write(file, b"one", mode=None)
    assert stat.S_IMODE(file.stat().st_mode) == 0o640

    disk.write(file, b"two")
    assert (stat.S_IMODE(file.stat().st_mode), file.read_bytes()) == (0o600, b"two")


def test_a_failed_replacement_leaves_the_old_file_and_no_other(tmp_path):
    (file := tmp_path / "a").write_text("old")

    with pytest.raises(KeyError), disk.replacing(file) as draft:
        draft.write(b"half")
        raise KeyError

    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
