"""The ZIP files that `backup` and `principals export` write, and that `restore` reads."""

import json
import os
import re
import shutil
import sqlite3
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Literal
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from pydantic import BaseModel

from perdure.core import disk
from perdure.core.errors import PerdureError, UsageError

MANIFEST = "perdure.json"
FORMAT = 1
_LONGEST_NOTE = 65_536
"""The limit in bytes on a manifest, or on a symlink's target."""
_MODIFIED = re.compile(rb"mtime_ns=(-?\d{1,19})")
"""A member's comment, with its exact mtime.

Undo needs that, and ZIP's own is only precise to 2 s.
"""


class Manifest(BaseModel):
    kind: Literal["backup", "export"]
    format: int = FORMAT
    made_at: datetime
    home: Path | None = None
    """Where a backup was made. Rows name the workspaces in a home by their whole path."""


@contextmanager
def writing(file: Path, manifest: Manifest) -> Iterator[ZipFile]:
    """Opens a new archive. The file appears whole or not at all, and only its owner can read it."""
    if os.path.lexists(file):
        raise UsageError(f"{file} exists already.", "Name a new file.")
    try:
        if not file.parent.is_dir():
            raise UsageError(f"There is no folder {file.parent}.", "Make it, or name another file.")
        with (
            disk.replacing(file) as raw,
            ZipFile(raw, "w", ZIP_DEFLATED, strict_timestamps=False) as archive,
        ):
            archive.writestr(MANIFEST, manifest.model_dump_json())
            yield archive
    except (OSError, sqlite3.Error) as error:
        fix = "Check that its folder exists and has room, and that the home can be read."
        raise PerdureError(f"{file} was not written: {error}.", fix) from None


def add_tree(
    archive: ZipFile, top: Path, path: Path, wanted: Callable[[Path], bool] = lambda _: True
) -> None:
    """Adds a file or folder.

    Symlinks are stored as such. Sockets, pipes and vanished files are skipped.
    """
    if not wanted(path):
        return
    name = os.fsencode(f"home/{path.relative_to(top)}").decode(errors="backslashreplace")
    try:
        status = path.lstat()
        mode = status.st_mode
        if stat.S_ISLNK(mode):
            link = ZipInfo(name)
            link.external_attr = mode << 16
            archive.writestr(link, os.fsencode(path.readlink()))
        elif stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            archive.write(path, name)
            archive.infolist()[-1].comment = b"mtime_ns=%d" % status.st_mtime_ns
        inside = sorted(path.iterdir()) if stat.S_ISDIR(mode) else []
    except FileNotFoundError:
        return
    for each in inside:
        add_tree(archive, top, each, wanted)


def unpack(file: Path, into: Path) -> Manifest:
    """Extracts a backup into the empty folder `into`. No member can land outside it."""
    try:
        with ZipFile(file) as archive:
            manifest = _manifest(file, archive)
            members = [each for each in archive.infolist() if each.filename != MANIFEST]
            if sum(each.file_size for each in members) > shutil.disk_usage(into).free:
                raise PerdureError(f"The home's disk has no room for {file}.", "Make room.")
            # Links come last, so that no file is written through one.
            for member in sorted(members, key=_is_link):
                _extract(archive, member, into)
            # Folders come after their contents, since one may be read-only.
            for member in sorted(members, key=lambda each: each.filename, reverse=True):
                _set_status(member, into)
            return manifest
    except (
        BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        ValueError,
        RuntimeError,
        OverflowError,
    ) as error:
        raise unusable(file, str(error).partition("\n")[0]) from None
    except OSError as error:
        fix = "Check the file's name, and that the home's disk has room."
        raise UsageError(f"{file} cannot be unpacked: {error.strerror}.", fix) from None


def unusable(file: Path, why: str) -> UsageError:
    return UsageError(
        f"{file} is damaged, or is no backup of Perdure's: {why[:200]}. Nothing was changed.",
        "Name a whole file that `perdure backup` wrote.",
    )


def _manifest(file: Path, archive: ZipFile) -> Manifest:
    with archive.open(MANIFEST) as member:
        stated = json.loads(member.read(_LONGEST_NOTE))
    manifest = Manifest.model_validate(stated)
    if manifest.format > FORMAT:
        raise UsageError(f"{file} was written by a newer Perdure.", "Upgrade Perdure.")
    if manifest.kind != "backup":
        raise ValueError("it is one principal's export")
    return manifest


def _is_link(member: ZipInfo) -> bool:
    return stat.S_ISLNK(member.external_attr >> 16)


def _extract(archive: ZipFile, member: ZipInfo, into: Path) -> None:
    parts = PurePosixPath(member.filename).parts
    path = into.joinpath(*parts)
    is_known = parts == ("store.db",) and not _is_link(member)
    is_known |= len(parts) > 1 and parts[0] == "home"
    if not is_known or ".." in parts or path.parent.resolve() != path.parent:
        raise ValueError(f"it has a member named {member.filename!r}")
    (path if member.is_dir() else path.parent).mkdir(mode=0o700, parents=True, exist_ok=True)
    if member.is_dir():
        return
    with archive.open(member) as source:
        if _is_link(member):
            path.symlink_to(os.fsdecode(source.read(_LONGEST_NOTE)))
            return
        with path.open("xb") as target:
            shutil.copyfileobj(source, target)
    path.chmod(member.external_attr >> 16 & 0o755 | 0o600)


def _set_status(member: ZipInfo, into: Path) -> None:
    """Restores a member's mode and mtime, if the backup has the exact time.

    The home's top-level entries are left private to the owner.
    """
    path, found = into / member.filename, _MODIFIED.fullmatch(member.comment)
    if found and not path.is_symlink() and path.parent != into / "home":
        os.utime(path, ns=(int(found[1]), int(found[1])))
        mode = stat.S_IMODE(member.external_attr >> 16)
        path.chmod(mode if member.is_dir() else mode & ~(stat.S_ISUID | stat.S_ISGID))
