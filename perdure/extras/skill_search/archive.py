"""Reads a `.tar.gz` or a `.zip` in memory. Nothing is written, and links are refused."""

import gzip
import stat
import tarfile
import zipfile
from io import BytesIO

from perdure.agent.skills.install import LARGEST_INSTALL, SkillFile
from perdure.core.errors import PerdureError
from perdure.core.problems import shown
from perdure.extras.skill_search.files import FileSet, require_few_files


def unpack(data: bytes) -> dict[str, SkillFile]:
    """Raises PerdureError."""
    found = FileSet()
    try:
        (_read_zip if data.startswith(b"PK") else _read_tar)(data, found)
    except PerdureError:
        raise
    except Exception:  # The readers raise many kinds.
        raise PerdureError("Its archive is damaged, or is no .tar.gz or .zip.") from None
    return found.files


def _read_tar(data: bytes, found: FileSet) -> None:
    # Decompressed first, because `tarfile` would read a header of any size.
    with gzip.open(BytesIO(data)) as compressed:
        plain = compressed.read(LARGEST_INSTALL + 1)
    if len(plain) > LARGEST_INSTALL:
        raise PerdureError(f"It is over the limit of {LARGEST_INSTALL // 10**6} MB.")
    with tarfile.open(fileobj=BytesIO(plain), mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            require_few_files(count)
            if member.isdir():
                continue
            if not (member.isfile() and (file := archive.extractfile(member))):
                raise _not_a_file(member.name)
            found.reserve(member.size)
            found.add(member.name, file.read(), executable=bool(member.mode & stat.S_IXUSR))


def _read_zip(data: bytes, found: FileSet) -> None:
    with zipfile.ZipFile(BytesIO(data)) as archive:
        require_few_files(len(archive.infolist()))
        for member in archive.infolist():
            if member.is_dir():
                continue
            if stat.S_IFMT(mode := member.external_attr >> 16) not in (0, stat.S_IFREG):
                raise _not_a_file(member.filename)
            # `zipfile` decompresses the other methods without a bound.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise PerdureError("Its .zip uses a compression other than Deflate.")
            found.reserve(member.file_size)
            with archive.open(member) as file:
                content = file.read(member.file_size)
            found.add(member.filename, content, executable=bool(mode & stat.S_IXUSR))


def _not_a_file(name: str) -> PerdureError:
    return PerdureError(f"In its archive, {shown(name)} is a link or a device, and not a file.")
