"""Turns a command's journal into its record. Any process can, and can do so again after a crash."""

import fcntl
import json
import os
import shutil
import stat
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from perdure.config.settings import Settings
from perdure.core import disk
from perdure.tools.workspace.changes import git_recording, model_files, storage
from perdure.tools.workspace.changes.record import (
    FREE_SPACE_KEPT,
    JOURNAL_LOG,
    LARGEST_HASHED,
    ChangeRecord,
    FileChange,
    FileVersion,
    digest_of,
)

_LARGEST_COMPRESSED = 64_000_000
_MOST_COMPRESSED = 500_000_000
"""The most bytes that are compressed for one command, so that a call ends in a bounded time.

The rest is kept as it is.
"""
_DEATH_NS = 250_000_000
"""How long a killed supervisor's command may have kept writing after the log was last touched."""
_BLOCK = 1 << 20
_ABANDONED_SECONDS = 600
"""The age at which an unlocked journal counts as abandoned.

A journal has no lock for a moment before its command starts, and again after it ends.
"""


@dataclass(frozen=True)
class ChangeNote:
    text: str
    is_error: bool
    needs: str | None = None
    """For a refusal, the file that a person could approve.

    Empty for a protected file, which nobody can approve.
    """


@dataclass
class _Log:
    workspace: str = ""
    changes: dict[int, FileChange] = field(default_factory=dict)
    others: defaultdict[str, list[list[Any]]] = field(default_factory=lambda: defaultdict(list))


def new_journal(
    settings: Settings, run: str, call: str, workspace: Path, *, is_models: bool = False
) -> Path:
    journal = storage.folder(settings, "journals") / f"{run}.{call}.{time.time_ns()}"
    journal.mkdir(mode=0o700)
    entries = [["workspace", str(workspace)], *[["is_models"]] * is_models]
    (journal / JOURNAL_LOG).write_text("".join(f"{json.dumps(each)}\n" for each in entries))
    return journal


def note_model_files(settings: Settings) -> None:
    """Records the files that running or interrupted commands have written so far as a model's."""
    for file in (settings.home / "undo" / "journals").glob(f"*/{JOURNAL_LOG}"):
        with suppress(FileNotFoundError):
            _note_model_files(settings, _read(file.read_bytes()))


def _note_model_files(settings: Settings, log: _Log) -> None:
    if "is_models" in log.others:
        model_files.note(settings, log.changes.values(), Path(log.workspace))


def seal_all(settings: Settings, run: str, call: str) -> None:
    """Finalizes the journals of a call that nobody saw end, except any that are still running."""
    for journal in (settings.home / "undo" / "journals").glob(f"{run}.{call}.*"):
        with suppress(BlockingIOError):
            seal(settings, journal, wait=False)


def seal_abandoned(settings: Settings) -> None:
    """Finalizes the journals of killed workers.

    Until then, what they saved is neither compressed nor counted.
    """
    for journal in (settings.home / "undo" / "journals").glob("*"):
        with suppress(BlockingIOError, FileNotFoundError):
            log = journal / JOURNAL_LOG
            written = (log if log.exists() else journal).stat().st_mtime
            if time.time() - written > _ABANDONED_SECONDS:
                seal(settings, journal, wait=False)
                disk.remove_tree(journal)


def unfinished(settings: Settings, run: str, call: str) -> list[ChangeRecord]:
    """Returns what a running command has changed so far, except git's files.

    It is only for display.
    """
    records = []
    for journal in (settings.home / "undo" / "journals").glob(f"{run}.{call}.*"):
        with suppress(FileNotFoundError):
            log = _read((journal / JOURNAL_LOG).read_bytes())
            changes = [
                c for c in _changes_in(journal, log, time.time_ns()) if "/.git/" not in c.path
            ]
            _make_relative(changes, log)
            records.append(ChangeRecord(journal.name, changes, _SavedInJournal(journal)))
    return records


@dataclass
class _SavedInJournal:
    journal: Path

    def is_available(self) -> bool:
        return True

    def open(self, change: FileChange) -> IO[bytes]:
        return (self.journal / str(change.number)).open("rb")

    def close(self) -> None:
        pass


def warnings(settings: Settings, run: str, call: str) -> list[str]:
    """Returns the warnings for the owner about a command, even one that is still running."""
    found = []
    for file in sorted(storage.records_folder(settings, run).glob(f"{call}.*.warnings")):
        found += json.loads(file.read_bytes())
    for journal in (settings.home / "undo" / "journals").glob(f"{run}.{call}.*"):
        with suppress(FileNotFoundError):
            found += [
                text for text, *_ in _read((journal / JOURNAL_LOG).read_bytes()).others["note"]
            ]
    return list(dict.fromkeys(found))


def store_warnings(settings: Settings, run: str, name: str, texts: list[str]) -> None:
    if texts:
        file = storage.records_folder(settings, run) / f"{name}.warnings"
        storage.write_durably(file, json.dumps(texts).encode())


def wait_for_end(settings: Settings, run: str, call: str) -> None:
    """Waits for the call's supervisors. One whose worker was killed needs a moment to finish."""
    for journal in (settings.home / "undo" / "journals").glob(f"{run}.{call}.*"):
        with suppress(OSError), (journal / JOURNAL_LOG).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)


def seal(settings: Settings, journal: Path, *, wait: bool = True) -> list[ChangeNote]:
    """Turns a journal into a record, and returns the supervisor's notes for the model.

    Raises OSError.
    """
    run, _, name = journal.name.partition(".")
    try:
        file = (journal / JOURNAL_LOG).open("rb")
    except FileNotFoundError:  # Another process has finalized it.
        return []
    with file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        log, alive_at = _read(file.read()), os.fstat(file.fileno()).st_mtime_ns
        if not (wait or log.changes):
            return []  # Its supervisor may be about to lock it.
        is_sealed = (storage.records_folder(settings, run) / f"{name}.json.gz").exists()
        if log.changes and not is_sealed and journal.exists():
            _note_model_files(settings, log)
            _write_record(settings, journal, log, alive_at)
        store_warnings(settings, run, name, [text for text, *_ in log.others["note"]])
        disk.remove_tree(journal)
        return [ChangeNote(*fields) for fields in log.others["note"]]


def changes_so_far(settings: Settings, run: str) -> list[FileChange]:
    """Returns the changes of the run's commands whose journals have not been finalized yet."""
    changes = []
    for file in (settings.home / "undo" / "journals").glob(f"{run}.*/{JOURNAL_LOG}"):
        with suppress(FileNotFoundError):
            log = _read(file.read_bytes())
            for change in log.changes.values():
                if change.is_pending or not FileVersion.same_status(change.before, change.after):
                    change.path = change.path.removeprefix(f"{log.workspace}/")
                    changes.append(change)
    return changes


def _read(data: bytes) -> _Log:
    log = _Log()
    for line in data.splitlines():
        with suppress(ValueError):  # A kill or a full disk can cut a line short.
            kind, *fields = json.loads(line)
            if kind == "change":
                change = FileChange.load(fields)
                log.changes[change.number] = change
            elif kind == "workspace":
                [log.workspace] = fields
            else:
                log.others[kind].append(fields)
    return log


def _changes_in(journal: Path, log: _Log, alive_at: int) -> list[FileChange]:
    changes = list(log.changes.values())
    for change in changes:
        change.is_saved = change.is_saved and (journal / str(change.number)).exists()
        if change.is_pending:
            _take_as_it_is(change, alive_at)
    _keep_folders_of_others(changes)
    changes = [change for change in changes if _is_change(change, journal)]
    _find_moves(changes)
    return changes


def _make_relative(changes: list[FileChange], log: _Log) -> None:
    top = f"{log.workspace}/"
    for change in changes:
        change.path = change.path.removeprefix(top)
        change.moved_to = change.moved_to and change.moved_to.removeprefix(top)


def _write_record(settings: Settings, journal: Path, log: _Log, alive_at: int) -> None:
    run, _, name = journal.name.partition(".")
    changes = _changes_in(journal, log, alive_at)
    changes, git = git_recording.separate(settings.environ, journal, changes, log.others)
    for change in changes:
        if change.is_saved:
            _examine_saved(change, journal / str(change.number))
    if not (changes or git):
        return
    saved = _pack(settings, journal, [change for change in changes if change.is_saved])
    _make_relative(changes, log)
    for each in git:
        each.git_dir = each.git_dir.removeprefix(f"{log.workspace}/")
    storage.write_record(settings, run, ChangeRecord(name, changes, saved, git))


def _take_as_it_is(change: FileChange, alive_at: int) -> None:
    """Completes a change during which the supervisor was killed, from what is on the disk now."""
    change.is_pending, change.after = False, None
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.lstat(change.path)
        change.after = FileVersion.of(change.path, status)
        if change.after.is_file and status.st_ctime_ns > alive_at + _DEATH_NS:
            change.is_certain = False


def _keep_folders_of_others(changes: list[FileChange]) -> None:
    """Makes undo restore a folder that the command created and removed, if a person had used it."""
    passing = {c.path: c for c in changes if c.before is None and c.after is None}
    for change in [each for each in changes if each.before]:
        folder = change.path
        while (folder := folder.rpartition("/")[0]) in passing:
            passing[folder].before = FileVersion(stat.S_IFDIR | 0o755)


def _is_change(change: FileChange, journal: Path) -> bool:
    before, after = change.before, change.after
    if before is None or after is None:
        return before is not after and not (before and stat.S_ISSOCK(before.mode))
    if not before.is_file:
        return (before.mode, before.content) != (after.mode, after.content)
    if not FileVersion.same_status(before, after):
        return True
    # A program can write a file, and then give it back its time.
    saved = journal / str(change.number)
    return change.is_saved and change.is_certain and not _starts_with(change.path, saved)


def _find_moves(changes: list[FileChange]) -> None:
    """Sets `moved_to` on moved files.

    Content that was never saved is still in its inode, wherever that now is.
    """
    places = {c.after.inode: c for c in changes if c.after and c.after.is_file}
    by_path = {change.path: change for change in changes}
    for change in changes:
        if (before := change.before) and before.is_file and not change.is_saved:
            own = by_path[change.path]  # The last change, if somebody else came in between.
            place = (
                own
                if own.after and own.after.inode == before.inode
                else places.pop(before.inode, None)
            )
            if place and place.after and place.after.size == before.size:
                change.moved_to = place.path


def _examine_saved(change: FileChange, saved: Path) -> None:
    """Hashes the saved content, and drops it if the file still starts with all of it."""
    before, after = change.before, change.after
    saved.chmod(0o600)
    if before is None:
        return
    if before.size <= LARGEST_HASHED:
        with saved.open("rb") as file:
            change.before = before._replace(content=digest_of(file))
    # A different file that was moved here goes back to its own place, so it cannot replace the
    # copy.
    is_same_file = after is not None and after.is_file and after.inode == before.inode
    if change.is_certain and after and is_same_file and 0 < before.size <= after.size:
        with suppress(OSError):
            starts = _starts_with(change.path, saved)
            if starts and FileVersion.same_status(
                after, FileVersion.of(change.path, os.lstat(change.path))
            ):
                change.is_saved, change.moved_to = False, change.path


def _starts_with(path: str, start: Path) -> bool:
    with (
        suppress(OSError),
        disk.parent_of(Path("/"), Path(path)) as folder,
        disk.open_in(folder, Path(path).name) as whole,
        start.open("rb") as first,
    ):
        while block := first.read(_BLOCK):
            if whole.read(len(block)) != block:
                return False
        return True
    return False


def _pack(settings: Settings, journal: Path, changes: list[FileChange]) -> storage.SavedArchive:
    run, _, name = journal.name.partition(".")
    free = shutil.disk_usage(storage.folder(settings, "saved")).free
    allowance = min(_MOST_COMPRESSED, free - FREE_SPACE_KEPT)
    zipped: list[int] = []
    loose: list[int] = []
    for size, number in sorted((c.before.size, c.number) for c in changes if c.before):
        allowance -= size
        (zipped if size <= _LARGEST_COMPRESSED and allowance >= 0 else loose).append(number)
    saved = storage.SavedArchive(settings, run, name, loose, is_zipped=bool(zipped))
    for number in loose:
        saved.path(number).unlink(missing_ok=True)
        os.link(journal / str(number), saved.path(number))
        os.utime(saved.path(number))
    if zipped:
        with saved.path().open("wb") as file:
            with ZipFile(
                file, "w", ZIP_DEFLATED, compresslevel=3, strict_timestamps=False
            ) as archive:
                for number in zipped:
                    archive.write(journal / str(number), str(number))
            file.flush()
            os.fsync(file)
    if files := saved.files():
        with disk.parent_of(files[0].parent, files[0]) as folder:
            disk.sync_folder(folder)
        storage.note_saved(settings, sum(path.stat().st_size for path in files))
    return saved
