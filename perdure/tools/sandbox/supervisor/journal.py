"""Logs each change before it is made, and saves the content that it displaces.

The journal is a folder. Its `log` has a line of JSON for each entry, and the last line about a
change is the valid one. Saved content is in a file named after the change's number.
"""

import errno
import fcntl
import json
import os
import shutil
import stat
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from perdure.core import disk
from perdure.tools.sandbox.supervisor.caller import ResolvedPath
from perdure.tools.workspace.changes.record import (
    FREE_SPACE_KEPT,
    JOURNAL_LOG,
    LARGEST_HASHED,
    MOST_NEEDED,
    FileChange,
    FileVersion,
    Inode,
    digest_of,
    inode_of,
)

Outcome = dict[str, os.stat_result | None]
"""What each path holds once a call has succeeded."""

_MOST_NOTES = 10
_HASHED_CLOSES, _ALWAYS_HASHED = 3, 65_536
"""A large file is hashed only at its first few closes.

Otherwise a loop that appends to it would read all of it each time.
"""
_SYNCED_SINGLY = 100
"""The log is synced after each of this many saved files, and from then on once a second.

Otherwise deleting a tree could take minutes.
"""


class Journal:
    def __init__(self, folder: Path, workspace: str, capacity: int) -> None:
        """`capacity` is how many bytes may be saved."""
        self.folder, self._workspace, self._capacity = folder, workspace, capacity
        self._log = os.open(folder / JOURNAL_LOG, os.O_WRONLY | os.O_APPEND)
        fcntl.flock(self._log, fcntl.LOCK_EX)
        self._latest: dict[str, FileChange] = {}
        self._count = self._saved_count = 0
        self._synced_at = 0.0
        self._unsaved: defaultdict[Inode, list[FileChange]] = defaultdict(list)
        """The changes whose earlier content is still in the workspace, in that inode."""
        self._paths: defaultdict[Inode, set[str]] = defaultdict(set)
        self._digests: dict[Inode, str | None] = {}
        """The digests of the files that the command has written."""
        self._closes: Counter[Inode] = Counter()
        self._notes: set[str] = set()
        self.open_files: set[Inode] = set()
        self.unrecorded: set[str] = set()
        """Paths whose changes are recorded in another way."""

    @contextmanager
    def changing(
        self, target: ResolvedPath, *, saves: bool = False, removes: bool = False
    ) -> Iterator[Outcome]:
        """Records the enclosed call, which changes one path.

        Set `saves` if it destroys the content.
        """
        outcome: Outcome = {}
        changes = (
            [] if target.path in self.unrecorded else [self._begin(target.path, target.status)]
        )
        with self._recording(changes, outcome, target if saves else None, removes=removes):
            yield outcome

    @contextmanager
    def moving(
        self, moved: Sequence[tuple[str, os.stat_result]], source: str, target: ResolvedPath
    ) -> Iterator[None]:
        """Records the enclosed rename. `moved` lists `source` first, and then all that it holds."""
        outcome: Outcome = {}
        changes = []
        for old, status in moved:
            new = target.path + old[len(source) :]
            outcome |= {old: None, new: status}
            changes.append(self._begin(old, status))
            if new not in self.unrecorded:
                changes.append(self._begin(new, target.status if old == source else None))
        is_recorded = target.path not in self.unrecorded
        with self._recording(changes, outcome, target if is_recorded else None, removes=True):
            yield

    def opened(self, inode: Inode) -> None:
        self.open_files.add(inode)
        self._digests[inode] = None

    def closed(self, inode: Inode) -> None:
        self.open_files.discard(inode)
        self._closes[inode] += 1
        is_early = self._closes[inode] <= _HASHED_CLOSES
        changes = [self._latest[path] for path in self._paths[inode]]
        for change in changes:
            change.is_pending = False
            try:
                status = os.lstat(change.path)
            except OSError:
                status = None
            if status is None or inode_of(status) != inode:
                change.is_certain = False
                continue
            if status.st_size <= (LARGEST_HASHED if is_early else _ALWAYS_HASHED):
                with suppress(OSError), open(change.path, "rb") as file:
                    self._digests[inode] = digest_of(file)
            change.after = FileVersion.of(change.path, status, self._digests.get(inode))
        with suppress(OSError):  # On a full disk, the log still shows the file as open.
            self._write(changes)

    def written_by_another(self, inode: Inode) -> None:
        changes = [self._latest[path] for path in self._paths[inode]]
        for change in changes:
            change.is_certain = False
        with suppress(OSError):
            self._write(changes)

    def has_written(self, inode: Inode) -> bool:
        return inode in self._digests and bool(self._paths[inode])

    def is_as_left(self, path: str, status: os.stat_result) -> bool:
        """Whether the command was the last to change this path."""
        change = self._latest.get(path)
        return change is not None and _is_as_left(change, FileVersion.of(path, status))

    def written_files(self) -> list[Inode]:
        return list(self._digests)

    def paths_of(self, inode: Inode) -> list[str]:
        """Returns the paths at which the command put this file, and where it still is."""
        found = []
        for path in sorted(self._paths[inode]):
            with suppress(OSError):
                if self._latest[path].is_certain and inode_of(os.lstat(path)) == inode:
                    found.append(path)
        return found

    def put_back(self, target: ResolvedPath) -> None:
        """Restores the file that a vacant path held before the command, if that was saved."""
        change = self._latest[target.path]
        if change.before and change.is_saved:
            with self.changing(target) as outcome, open(self._saved(change), "rb") as content:
                mode, modified = change.before.mode, change.before.modified
                disk.write_in(target.folder, target.name, content, mode=mode, modified=modified)
                outcome[target.path] = os.lstat(target.name, dir_fd=target.folder)

    def add(self, kind: str, *fields: object) -> None:
        os.write(self._log, f"{json.dumps([kind, *fields])}\n".encode())

    def note(self, text: str, *, is_error: bool = False, needs: str | None = None) -> None:
        """Adds a note for the model. `needs` is as in `finalize.ChangeNote`."""
        most = _MOST_NOTES + (MOST_NEEDED if needs else 0)
        if text not in self._notes and (is_error or len(self._notes) < most):
            self._notes.add(text)
            with suppress(OSError):
                self.add("note", text, is_error, needs)

    def shown(self, path: str) -> str:
        return path.removeprefix(f"{self._workspace}/")

    def touch_log(self) -> None:
        """Touches the log.

        After a kill, its time shows until when the command could have written.
        """
        os.utime(self._log)

    def sync(self) -> None:
        if self._count:
            os.fdatasync(self._log)
            self._synced_at = time.monotonic()

    def require_space(self, path: str, size: int, *, is_copy: bool) -> None:
        if size > self._capacity:
            why = "the undo data would pass its limit, `retention.undo_size`"
        elif is_copy and shutil.disk_usage(self.folder).free - size < FREE_SPACE_KEPT:
            why = "the disk of Perdure's home is too full"
        else:
            return
        self.note(f"{self.shown(path)} was not changed: it cannot be saved for undo, as {why}.")
        raise OSError(errno.ENOSPC, why)

    def _begin(self, path: str, status: os.stat_result | None) -> FileChange:
        """Returns the path's current change, or a new one if somebody else has changed it."""
        now = status and FileVersion.of(path, status)
        if change := self._latest.get(path):
            if _is_as_left(change, now):
                return change
            change.is_certain = change.is_pending = False
            self._write([change])
            if change.after:
                self._paths[change.after.inode].discard(path)
                self._unsaved.pop(change.after.inode, None)
                self._digests.pop(change.after.inode, None)
        self._count += 1
        change = self._latest[path] = FileChange(path, now, now, number=self._count)
        if now and (now.is_file or now.is_folder):
            self._unsaved[now.inode].append(change)
        return change

    @contextmanager
    def _recording(
        self,
        changes: list[FileChange],
        outcome: Outcome,
        overwritten: ResolvedPath | None,
        *,
        removes: bool,
    ) -> Iterator[None]:
        saved = self._save(overwritten, removes=removes) if overwritten and changes else []
        for change in changes:
            change.is_pending = True
        try:
            self._write([*saved, *changes])
            if saved and (self._saved_count <= _SYNCED_SINGLY or self._is_sync_due()):
                self.sync()
            yield
        except BaseException:
            outcome.clear()
            self._unsave(saved)
            raise
        finally:
            for change in changes:
                if change.path in outcome:
                    self._set_after(change, outcome[change.path])
                change.is_pending = bool(change.after and change.after.inode in self.open_files)
            with suppress(OSError):  # The line from before the call is enough to undo it.
                self._write([*saved, *changes])

    def _set_after(self, change: FileChange, status: os.stat_result | None) -> None:
        if change.after:
            self._paths[change.after.inode].discard(change.path)
        if status is None:
            change.after = None
            return
        inode = inode_of(status)
        change.after = FileVersion.of(change.path, status, self._digests.get(inode))
        for path in self._paths[inode] if change.after.is_file else ():
            self._latest[path].after = change.after
            self._write([self._latest[path]])
        self._paths[inode].add(change.path)

    def _save(self, target: ResolvedPath, *, removes: bool) -> list[FileChange]:
        status = target.status
        if status and stat.S_ISDIR(status.st_mode):
            # A new folder may reuse the inode number, and would then look like this one, moved.
            forgotten = self._unsaved.pop(inode_of(status), [])
            for change in forgotten:
                change.before = change.before and change.before._replace(inode=(0, 0))
            self._write(forgotten)
        if status is None or not stat.S_ISREG(status.st_mode):
            return []
        inode, is_last_name = inode_of(status), removes and status.st_nlink == 1
        changes = self._unsaved.pop(inode, [])
        try:
            for change in changes:
                self._save_one(
                    change, target, may_link=is_last_name and status.st_uid == os.geteuid()
                )
        except OSError:
            self._unsave(changes)
            raise
        if is_last_name:  # The inode number may be reused for another file.
            self._digests.pop(inode, None)
            self._closes.pop(inode, None)
            self.open_files.discard(inode)
        return changes

    def _save_one(self, change: FileChange, target: ResolvedPath, *, may_link: bool) -> None:
        """Saves one file's content.

        A file that is about to be removed is hard-linked, which is free at any size, and any other
        is copied.
        """
        size, saved = target.existing().st_size, self._saved(change)
        self.require_space(target.path, size, is_copy=False)
        if may_link:
            with suppress(OSError):  # On another file system, it is copied.
                os.link(target.name, saved, src_dir_fd=target.folder, follow_symlinks=False)
        if not saved.exists():
            self.require_space(target.path, size, is_copy=True)
            with disk.open_in(target.folder, target.name) as content, open(saved, "wb") as copy:
                shutil.copyfileobj(content, copy)
                if self._saved_count < _SYNCED_SINGLY:
                    copy.flush()
                    os.fdatasync(copy)
        change.is_saved = True
        self._capacity -= size
        self._saved_count += 1

    def _unsave(self, changes: list[FileChange]) -> None:
        """Discards the saved content of a failed call.

        The file is still in use, so a hard link to it could change.
        """
        for change in changes:
            self._saved(change).unlink(missing_ok=True)
            if change.before:
                self._capacity += change.before.size * change.is_saved
                self._unsaved[change.before.inode].append(change)
            change.is_saved = False

    def _saved(self, change: FileChange) -> Path:
        return self.folder / str(change.number)

    def _is_sync_due(self) -> bool:
        return time.monotonic() - self._synced_at > 1

    def _write(self, changes: Sequence[FileChange]) -> None:
        lines = "".join(f"{json.dumps(['change', *change.fields()])}\n" for change in changes)
        if lines and os.write(self._log, data := lines.encode()) < len(data):
            raise OSError(errno.ENOSPC, "The journal could not be written")


def _is_as_left(change: FileChange, now: FileVersion | None) -> bool:
    is_open = now and change.is_pending and change.after and now.inode == change.after.inode
    return change.is_certain and bool(is_open or FileVersion.same_status(now, change.after))
