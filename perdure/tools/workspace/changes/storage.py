"""Where undo data lies in the home, and how much of it there may be. Everything blocks.

| In `undo/` | Holds |
| `journals/RUN.NAME/` | What a command has changed so far, until it ends |
| `records/RUN/NAME.json.gz` | What a command changed |
| `saved/RUN.*` | The content that a call displaced |
"""

import gzip
import hashlib
import io
import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, cast
from zipfile import BadZipFile, ZipFile

from perdure.config.settings import Settings
from perdure.core import disk
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.workspace.changes import trash
from perdure.tools.workspace.changes.record import (
    FREE_SPACE_KEPT,
    ChangeRecord,
    FileChange,
    GitChange,
)

ALWAYS_KEPT_DAYS = 7
"""Saved content that is newer than this is never removed to free space."""

_RECOUNT_SECONDS = 60


@dataclass
class _Usage:
    counted_at: float
    total: int
    recent: int
    """The bytes that may not be removed yet: recent copies, and the trash."""
    in_trash: int
    is_full: bool
    """Whether the limit was reached.

    If so it is counted again, as another process may free space.
    """


_usage: dict[Path, _Usage] = {}


def folder(settings: Settings, name: str) -> Path:
    (path := settings.folder("undo") / name).mkdir(exist_ok=True)
    return path


def run_name(tool_env: ToolEnvironment) -> str:
    return tool_env.run_id or "no-run"


def records_folder(settings: Settings, run: str) -> Path:
    return settings.home / "undo" / "records" / run


def missing(settings: Settings) -> str:
    folder = settings.home / "undo"
    return f"Its undo data is missing from {folder}, where it stays for `retention.undo`."


def capacity(settings: Settings) -> int:
    """Returns the bytes that a call may save.

    Raises ToolError if there is too little space for any.
    """
    saved = folder(settings, "saved")
    if (free := shutil.disk_usage(saved).free) < FREE_SPACE_KEPT:
        raise ToolError(
            f"Nothing was done, because the disk of {settings.home} has only {free // 10**6} MB "
            f"free, and undo needs {FREE_SPACE_KEPT // 10**6} MB. Its owner must make room."
        )
    usage = _usage.get(saved)
    if usage is None or time.monotonic() - usage.counted_at > _RECOUNT_SECONDS or usage.is_full:
        usage = _count(settings)
    left = settings.config().retention.undo_size - usage.recent
    # Even a call that displaces nothing adds to the trash when it is undone.
    if left <= 0 and usage.in_trash:
        raise ToolError(
            "Nothing was done, because the undo data has reached its limit, with "
            f"{usage.in_trash // 10**6:,} MB that undos displaced. Its owner must delete those "
            "with `perdure prune --trash`, or raise the setting `retention.undo_size`."
        )
    return max(0, left)


def count_again() -> None:
    """Drops the cached usage. Call it after the trash has grown."""
    _usage.clear()


def note_saved(settings: Settings, size: int) -> None:
    """Removes the oldest content, if these bytes have taken the total past its limit."""
    if usage := _usage.get(folder(settings, "saved")):
        usage.total += size
        usage.recent += size
    if usage is None or usage.total > settings.config().retention.undo_size:
        _count(settings)


def enforce_limit(settings: Settings) -> None:
    if (settings.home / "undo" / "saved").is_dir():
        _count(settings)


def _count(settings: Settings) -> _Usage:
    saved, limit = folder(settings, "saved"), settings.config().retention.undo_size
    files = []
    with os.scandir(saved) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.name))
    since = time.time() - ALWAYS_KEPT_DAYS * 24 * 3600
    in_trash = trash.size(settings)
    total = in_trash + sum(size for _, size, _ in files)
    for written, size, name in sorted(files):
        if total > limit and written < since:
            (saved / name).unlink(missing_ok=True)
            total -= size
    recent = in_trash + sum(size for written, size, _ in files if written >= since)
    _usage[saved] = _Usage(time.monotonic(), total, recent, in_trash, is_full=recent >= limit)
    return _usage[saved]


def write_durably(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    disk.write(path, data)


class SavedFile:
    """The one file that a file tool displaced, by its SHA-256."""

    def __init__(self, tool_env: ToolEnvironment, digest: str | None) -> None:
        self._settings, self._digest = tool_env.settings, digest
        self._path = tool_env.settings.home / "undo" / "saved" / f"{run_name(tool_env)}.{digest}.gz"
        self._format_1 = tool_env.settings.home / "checkpoints" / "files" / str(digest)

    def write(self, data: bytes) -> None:
        packed = gzip.compress(data, compresslevel=3)
        free = shutil.disk_usage(self._settings.folder()).free - FREE_SPACE_KEPT
        if len(packed) > min(capacity(self._settings), free):
            raise ToolError(
                "Nothing was written, because there is no room to save the file for undo. The "
                f"owner must free the disk of {self._settings.home}, or raise the setting "
                "`retention.undo_size`."
            )
        write_durably(self._path, packed)
        note_saved(self._settings, len(packed))

    def is_available(self) -> bool:
        return self._digest is None or self._path.exists() or self._format_1.exists()

    def open(self, change: FileChange) -> IO[bytes]:
        is_packed = self._path.exists()
        data = (
            gzip.decompress(self._path.read_bytes()) if is_packed else self._format_1.read_bytes()
        )
        if hashlib.sha256(data).hexdigest() != self._digest:
            raise OSError("its saved copy is damaged")
        return io.BytesIO(data)

    def close(self) -> None:
        pass


class SavedArchive:
    """The files that a command displaced: a ZIP archive, and beside it those left uncompressed."""

    def __init__(self, settings: Settings, run: str, name: str, loose: list[int], is_zipped: bool):
        self._stem = f"{settings.home}/undo/saved/{run}.{name}"
        self.loose, self.is_zipped = loose, is_zipped
        self._archive: ZipFile | None = None

    def path(self, number: int | None = None) -> Path:
        return Path(f"{self._stem}.{'zip' if number is None else number}")

    def files(self) -> list[Path]:
        return [*map(self.path, self.loose), *[self.path()] * self.is_zipped]

    def is_available(self) -> bool:
        return all(path.exists() for path in self.files())

    def open(self, change: FileChange) -> IO[bytes]:
        if (loose := self.path(change.number)).exists():
            return loose.open("rb")
        try:
            self._archive = self._archive or ZipFile(self.path())
            return self._archive.open(str(change.number))
        except (BadZipFile, KeyError):
            raise OSError("its saved copy is damaged") from None

    def close(self) -> None:
        if self._archive:
            self._archive.close()
            self._archive = None


def write_record(settings: Settings, run: str, record: ChangeRecord) -> None:
    saved = cast(SavedArchive, record.saved)
    document = {
        "changes": [change.fields() for change in record.changes],
        "git": [*map(asdict, record.git)],
        "why_uncertain": record.why_uncertain,
        "loose": saved.loose,
        "is_zipped": saved.is_zipped,
    }
    path = records_folder(settings, run) / f"{record.name}.json.gz"
    write_durably(path, gzip.compress(json.dumps(document).encode(), compresslevel=3))


def empty_record(settings: Settings, run: str, record: ChangeRecord) -> None:
    """Empties a record. The file stays, since a receipt counts a call's records."""
    nothing = SavedArchive(settings, run, record.name, [], is_zipped=False)
    write_record(settings, run, ChangeRecord(record.name, [], nothing))
    for file in cast(SavedArchive, record.saved).files():
        file.unlink(missing_ok=True)


def read_records(settings: Settings, run: str, call: str) -> list[ChangeRecord]:
    """Returns a call's records, newest first. It has several if a person had it tried again."""
    records = []
    for path in sorted(records_folder(settings, run).glob(f"{call}.*.json.gz"), reverse=True):
        name, stored = (
            path.name.removesuffix(".json.gz"),
            json.loads(gzip.decompress(path.read_bytes())),
        )
        saved = SavedArchive(settings, run, name, stored["loose"], stored["is_zipped"])
        changes, git = map(FileChange.load, stored["changes"]), stored["git"]
        records.append(
            ChangeRecord(
                name,
                [*changes],
                saved,
                [GitChange(**each) for each in git],
                stored["why_uncertain"],
            )
        )
    return records
