"""Checks of backups and disks. Each reason is one sentence, since it becomes an alert."""

import gzip
import shutil
import time
import zlib
from pathlib import Path


def backup_is_good(folder: str, hours: int, kilobytes: int, workspace: Path) -> bool | str:
    """The folder's newest file is recent and large enough, and whole if it is in gzip format."""
    place = workspace / Path(folder).expanduser()
    try:
        files = [each for each in place.iterdir() if each.is_file() and _may_be_backup(each)]
        if not files:
            return f"There is no backup file in {place}."
        newest = max(files, key=lambda each: each.stat().st_mtime)
        status = newest.stat()
    except OSError as error:
        return f"{place} cannot be read: {error.strerror}."
    if (age := (time.time() - status.st_mtime) / 3600) > hours:
        return f"The newest backup, {newest.name}, is {age:,.0f} hours old."
    if status.st_size < kilobytes * 1000:
        return f"The newest backup, {newest.name}, has only {status.st_size:,} bytes."
    try:
        is_gzip = newest.suffix in (".gz", ".tgz")
        with gzip.open(newest) if is_gzip else newest.open("rb") as file:
            while file.read(2**20) and is_gzip:
                pass
    except (OSError, EOFError, zlib.error) as error:
        return f"The newest backup, {newest.name}, cannot be read: {error}."
    return True


def disk_has_room(folder: str, percent: int, workspace: Path) -> bool | str:
    """As for `df`, the room that is reserved for root counts as neither used nor free."""
    place = workspace / Path(folder).expanduser()
    try:
        disk = shutil.disk_usage(place)
    except OSError as error:
        return f"{place} cannot be read: {error.strerror}."
    if (used := 100 * disk.used / max(disk.used + disk.free, 1)) >= percent:
        return f"The disk of {place} is {used:.0f}% full, with {disk.free / 10**9:,.1f} GB free."
    return True


def _may_be_backup(file: Path) -> bool:
    """The job's own contract may be in the folder."""
    return not file.name.startswith(".") and file.suffix != ".yaml"
