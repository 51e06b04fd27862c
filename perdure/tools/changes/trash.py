"""Keeps what an undo displaces, so that `perdure recover` can give it back. Everything blocks."""

import errno
import os
import shutil
import stat
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

from perdure.core.settings import Settings
from perdure.tools import disk
from perdure.tools.changes.record import Version

KEPT_DAYS = 30
EARLIER = "earlier-versions"
"""The folder for what a run overwrote or deleted, where its undo could not put it back."""


class Trash:
    """For one undo of one call. Each method raises OSError, having removed nothing."""

    def __init__(self, settings: Settings, run: str) -> None:
        self._top = settings.folder("trash")
        self.folder = self._top / run / str(time.time_ns())

    @property
    def is_used(self) -> bool:
        return self.folder.exists()

    def take(self, folder: int, name: str, path: str, *, leave_in_place: bool = False) -> None:
        """With `leave_in_place`, the caller is about to rename another file over it."""
        status, kept = os.lstat(name, dir_fd=folder), self.folder / path.lstrip("/")
        is_kept = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
        with disk.parent_of(self._top, kept, create=True, durable=False) as to:
            folders = {"src_dir_fd": folder, "dst_dir_fd": to}
            try:
                if is_kept and leave_in_place:
                    os.link(name, kept.name, **folders, follow_symlinks=False)
                elif is_kept:
                    return os.rename(name, kept.name, **folders)
            except OSError as error:
                if error.errno not in (errno.EXDEV, errno.EPERM, errno.EOPNOTSUPP):
                    raise
                _copy(folder, name, status, kept)
        if leave_in_place:
            return None
        if stat.S_ISDIR(status.st_mode):
            return shutil.rmtree(name, dir_fd=folder)
        return os.unlink(name, dir_fd=folder)

    def add_copy(self, path: str, content: IO[bytes] | bytes) -> None:
        kept = self.folder / path.lstrip("/")
        with disk.parent_of(self._top, kept, create=True) as folder:
            disk.write_in(folder, kept.name, content, mode=0o600)


def _copy(folder: int, name: str, status: os.stat_result, kept: Path) -> None:
    """To another file system."""
    if stat.S_ISLNK(status.st_mode):
        kept.symlink_to(os.readlink(name, dir_fd=folder))
    elif stat.S_ISDIR(status.st_mode):
        kept.mkdir()
        inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            for each in os.listdir(inner):
                _copy(inner, each, os.lstat(each, dir_fd=inner), kept / each)
        finally:
            os.close(inner)
    elif stat.S_ISREG(status.st_mode):
        with disk.open_in(folder, name) as content, disk.parent_of(kept.parent, kept) as to:
            mode, modified = status.st_mode, status.st_mtime_ns
            disk.write_in(to, kept.name, content, mode=mode, modified=modified)
        now = os.lstat(name, dir_fd=folder)
        if not Version.same_status(Version.of(name, now), Version.of(name, status)):
            raise OSError(errno.EBUSY, "somebody else is changing it")


def batches(settings: Settings, run: str) -> list[Path]:
    """Oldest first, which for one path is from the run's last version to its first."""
    return sorted((settings.home / "trash" / run).glob("[0-9]*"))


def copy_out(settings: Settings, run: str, destination: Path) -> list[Path]:
    """Returns the files that it made. Further versions of a path get a number: `a.txt.~1~`."""
    made: list[Path] = []

    def merge(source: Path, target: Path) -> None:
        is_folder = source.is_dir() and not source.is_symlink()
        if not (is_folder and target.is_dir() and not target.is_symlink()):
            names = (Path(f"{target}.~{n}~") if n else target for n in count())
            target = next(each for each in names if not os.path.lexists(each))
        if is_folder:
            target.mkdir(exist_ok=True)
            for each in sorted(source.iterdir()):
                merge(each, target / each.name)
        elif source.is_symlink() or source.is_file():
            made.append(Path(shutil.copy2(source, target, follow_symlinks=False)))

    for batch in batches(settings, run):
        merge(batch, destination)
    return made


def expire(settings: Settings) -> None:
    oldest = time.time_ns() - KEPT_DAYS * 24 * 3600 * 10**9
    for run in (settings.home / "trash").glob("*"):
        for batch in batches(settings, run.name):
            if batch.name.isdigit() and int(batch.name) < oldest:
                disk.remove_tree(batch)
        with suppress(OSError):
            run.rmdir()
