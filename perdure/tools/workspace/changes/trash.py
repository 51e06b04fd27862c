"""Keeps what an undo displaces, so that `perdure recover` can give it back.

The functions here do blocking I/O.
"""

import errno
import os
import shutil
import stat
import time
from contextlib import suppress
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import IO

from perdure.config.settings import Settings
from perdure.core import disk
from perdure.tools.workspace.changes.record import FileVersion

KEPT_DAYS = 30
EARLIER = "earlier-versions"
"""The folder for what a run overwrote or deleted, where its undo could not put it back."""

_FILLING_TIME = timedelta(hours=1)


class Trash:
    """The trash batch of one undo of one call.

    A method that fails raises OSError and removes nothing.
    """

    def __init__(self, settings: Settings, run: str) -> None:
        self._top = settings.folder("trash")
        self.folder = self._top / run / str(time.time_ns())

    @property
    def is_used(self) -> bool:
        return self.folder.exists()

    def take(self, folder: int, name: str, path: str, *, leave_in_place: bool = False) -> None:
        """Moves a file or folder to the trash.

        With `leave_in_place` it is linked instead, as when the caller is about to rename another
        file over it.
        """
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
    """Copies a file, symlink or folder to the trash, for when that is on another file system."""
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
        if not FileVersion.same_status(FileVersion.of(name, now), FileVersion.of(name, status)):
            raise OSError(errno.EBUSY, "somebody else is changing it")


def batches(settings: Settings, run: str) -> list[Path]:
    """Returns a run's batches, oldest first.

    For one path, that is from the run's last version to its first.
    """
    return sorted((settings.home / "trash" / run).glob("[0-9]*"))


def copy_out(settings: Settings, run: str, destination: Path) -> list[Path]:
    """Copies a run's trash to `destination`, and returns the new files.

    Further versions of a path get a number: `a.txt.~1~`.
    """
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


def size(settings: Settings, older_than: timedelta = timedelta(0)) -> int:
    """Returns the trash's size in bytes.

    The size of a finished batch is cached in a file beside it.
    """
    total = 0
    for batch in _batches_older_than(settings, older_than):
        with suppress(OSError, ValueError):  # The batch may be expiring.
            if (noted := _size_file(batch)).exists():
                total += int(noted.read_text())
                continue
            files = (Path(top, name) for top, _, names in os.walk(batch) for name in names)
            total += (measured := sum(file.lstat().st_size for file in files))
            if _age(batch) > _FILLING_TIME:
                noted.write_text(str(measured))
    return total


def expire(settings: Settings, older_than: timedelta = timedelta(days=KEPT_DAYS)) -> None:
    for batch in _batches_older_than(settings, older_than):
        disk.remove_tree(batch)
        _size_file(batch).unlink(missing_ok=True)
        with suppress(OSError):
            batch.parent.rmdir()


def _batches_older_than(settings: Settings, age: timedelta) -> list[Path]:
    found = (settings.home / "trash").glob("*/[0-9]*")
    return [batch for batch in found if batch.name.isdigit() and _age(batch) >= age]


def _age(batch: Path) -> timedelta:
    return timedelta(microseconds=(time.time_ns() - int(batch.name)) // 1000)


def _size_file(batch: Path) -> Path:
    return batch.with_name(f"size-{batch.name}")
