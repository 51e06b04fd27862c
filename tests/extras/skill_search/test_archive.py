"""An archive stays inside its folder, and within its limits."""

import stat
import tarfile
import zipfile

import pytest

from perdure.core.errors import PerdureError
from perdure.extras.skill_search import archive, files
from tests.extras.skill_search.index_server import tar_of, zip_of

each_format = pytest.mark.parametrize("pack", [tar_of, zip_of])


@each_format
def test_clutter_is_left_out(pack):
    packed = pack({"./SKILL.md": "A", ".GIT/config": "B", "a/__pycache__/b.pyc": "C", "._a": "D"})

    assert list(archive.unpack(packed)) == ["SKILL.md"]


@each_format
@pytest.mark.parametrize(
    ("paths", "why"),
    [
        (["../out"], "not inside"),
        (["a/../../out"], "not inside"),
        (["/out"], "not inside"),
        (["..\\out"], "not inside"),
        (["a\nb"], "unprintable"),
        (["a" * 201], "200 characters"),
        (["a/" * 10 + "b"], "10 levels"),
        (["SKILL.md", "./SKILL.md"], "twice"),
        (["SKILL.md", "skill.md"], "twice"),
        (["a", "a/b"], "twice"),
    ],
)
def test_an_unsafe_path_is_refused(pack, paths, why):
    with pytest.raises(PerdureError, match=why):
        archive.unpack(pack(dict.fromkeys(paths, "x")))


def test_links_and_devices_are_refused():
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    kinds = (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE)
    tars = [tar_of({"a": "A", "link": {"type": kind, "linkname": "a"}}) for kind in kinds]

    for packed in (zip_of({link: ".."}), *tars):
        with pytest.raises(PerdureError, match="link or a device"):
            archive.unpack(packed)


@each_format
@pytest.mark.parametrize("limit", ["LARGEST_FILE", "LARGEST_INSTALL", "MOST_FILES"])
def test_each_limit_holds(pack, limit, monkeypatch):
    packed = pack({"a": "123", "b": "123", "c": "123"})
    monkeypatch.setattr(files, limit, 2)

    with pytest.raises(PerdureError, match="over"):
        archive.unpack(packed)


def test_what_cannot_be_unpacked_within_a_bound_is_refused(monkeypatch):
    monkeypatch.setattr(archive, "LARGEST_INSTALL", 20_000)

    with pytest.raises(PerdureError, match="over the limit"):
        archive.unpack(tar_of({"a": {"pax_headers": {"comment": "x" * 20_000}}}))
    with pytest.raises(PerdureError, match="Deflate"):
        archive.unpack(zip_of({"a": "A"}, zipfile.ZIP_BZIP2))


@each_format
def test_a_damaged_archive_is_refused(pack):
    with pytest.raises(PerdureError, match="damaged"):
        archive.unpack(pack({"a": "A"})[:-10])
