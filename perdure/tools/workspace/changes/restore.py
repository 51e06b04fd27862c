"""Carries out a plan for files. What it displaces goes to the trash. Each step can be repeated."""

import errno
import os
import posixpath
import stat
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from zipfile import BadZipFile

from perdure.core import disk
from perdure.tools.workspace.changes.file_plan import CHANGED_SINCE, NOT_EMPTY, FilePlan
from perdure.tools.workspace.changes.record import (
    WHOLE_FOLDER,
    ChangeRecord,
    FileChange,
    FileVersion,
)
from perdure.tools.workspace.changes.trash import Trash
from perdure.tools.workspace.changes.view import WorkspaceView

_MOST_SYNCED_SINGLY = 200

Step = Callable[[int, str, FileChange], None]


class _Changed(Exception):
    """The path no longer holds what the plan found."""


class Restorer:
    def __init__(
        self, view: WorkspaceView, record: ChangeRecord, plan: FilePlan, trash: Trash
    ) -> None:
        self._view, self._record, self._plan, self._trash = view, record, plan, trash
        self._durable = len(plan.to_undo) <= _MOST_SYNCED_SINGLY
        self._sources = {c.moved_to: c for c in plan.to_undo.values() if _is_moved(c)}

    def run(self) -> None:
        """Applies the plan. What cannot be done is moved to the plan's `left`."""
        inwards = sorted(self._plan.to_undo.values(), key=lambda change: change.path)
        outwards = inwards[::-1]
        self._each(self._unlock, (c for c in inwards if c.after and c.after.is_folder))
        self._each(self._move_aside, (c for c in outwards if c.path in self._sources))
        self._each(self._remove, (c for c in outwards if c.after and not _is_replaced(c)))
        self._each(self._put_back, (c for c in inwards if c.before))
        self._each(self._set_folder_mode, (c for c in outwards if c.before and c.before.is_folder))
        for change in self._sources.values():
            self._keep_stranded(change)
        if not self._durable:
            os.sync()

    def _each(self, step: Step, changes: Iterable[FileChange]) -> None:
        for change in changes:
            if change.path not in self._plan.to_undo:
                continue
            try:
                with self._view.parent_of(change.path) as folder:
                    step(folder, posixpath.basename(change.path), change)
                    if self._durable:
                        disk.sync_folder(folder)
            except _Changed:
                self._plan.leave(change.path, CHANGED_SINCE)
            except (BadZipFile, zlib.error, EOFError):
                self._plan.leave(change.path, "its saved copy is damaged")
            except OSError as error:
                if error.errno != errno.ENOENT or step == self._put_back:
                    is_full = error.errno == errno.ENOTEMPTY
                    self._plan.leave(
                        change.path, NOT_EMPTY if is_full else error.strerror or str(error)
                    )

    def _unlock(self, folder: int, name: str, change: FileChange) -> None:
        """Makes a folder writable, since a read-only one could not be emptied or filled."""
        mode = os.lstat(name, dir_fd=folder).st_mode
        if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
            os.chmod(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=folder)

    def _move_aside(self, folder: int, name: str, change: FileChange) -> None:
        """Renames a moved file to a temporary name.

        Its old path may be taken, or be that of its current folder.
        """
        if self._require_as_found(folder, name, change):
            temporary = _temporary_path(self._sources[change.path])
            with self._view.parent_of(temporary) as to:
                os.rename(name, posixpath.basename(temporary), src_dir_fd=folder, dst_dir_fd=to)
            self._plan.found[change.path] = None

    def _remove(self, folder: int, name: str, change: FileChange) -> None:
        if not self._require_as_found(folder, name, change):
            return
        if change.after and change.after.is_folder:
            os.rmdir(name, dir_fd=folder)
        else:
            self._trash.take(folder, name, change.path)
        self._plan.found[change.path] = None

    def _put_back(self, folder: int, name: str, change: FileChange) -> None:
        before = change.before
        if before is None:
            return

        def clear_path() -> None:
            if self._require_as_found(folder, name, change):
                self._trash.take(folder, name, change.path)

        if before.is_folder:
            with suppress(FileExistsError):
                os.mkdir(name, stat.S_IMODE(before.mode) | stat.S_IRWXU, dir_fd=folder)
        elif _is_moved(change):
            with self._view.parent_of(temporary := _temporary_path(change)) as source:
                os.lstat(temporary := posixpath.basename(temporary), dir_fd=source)
                clear_path()
                os.rename(temporary, name, src_dir_fd=source, dst_dir_fd=folder)
            _set_status(folder, name, before)
        elif change.moved_to:
            self._shorten(folder, name, change, before)
        elif before.is_file:
            self._write_saved(folder, name, change, before)
        elif before.content:
            clear_path()
            os.symlink(before.content, name, dir_fd=folder)
        else:
            clear_path()
            os.mkfifo(name, stat.S_IMODE(before.mode), dir_fd=folder)

    def _write_saved(self, folder: int, name: str, change: FileChange, before: FileVersion) -> None:
        def keep_what_is_there() -> None:
            if self._require_as_found(folder, name, change):
                self._trash.take(folder, name, change.path, leave_in_place=True)

        with self._record.saved.open(change) as content:
            disk.write_in(
                folder,
                name,
                content,
                mode=before.mode if stat.S_IMODE(before.mode) else None,
                modified=before.modified,
                durable=self._durable,
                last_look=keep_what_is_there,
            )
        if before.owner:
            with suppress(OSError):
                os.chown(name, *before.owner, dir_fd=folder, follow_symlinks=False)

    def _shorten(self, folder: int, name: str, change: FileChange, before: FileVersion) -> None:
        """Truncates a file that starts with its old content.

        It keeps its inode, as a log should.
        """
        if not self._require_as_found(folder, name, change):
            raise _Changed
        if change.after and change.after.size != before.size:
            if os.lstat(name, dir_fd=folder).st_nlink > 1:
                raise OSError("another name has been linked to it since")
            with disk.open_in(folder, name) as content:
                self._trash.add_copy(change.path, content)
            self._require_as_found(folder, name, change)
            os.chmod(name, stat.S_IMODE(before.mode) | stat.S_IWUSR, dir_fd=folder)
            with open(os.open(name, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=folder), "wb") as file:
                file.truncate(before.size)
        _set_status(folder, name, before)

    def _set_folder_mode(self, folder: int, name: str, change: FileChange) -> None:
        if change.before and stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            os.chmod(name, stat.S_IMODE(change.before.mode), dir_fd=folder)

    def _keep_stranded(self, change: FileChange) -> None:
        """Renames a temporary file that could not go back to its old path to `NAME.restored`."""
        temporary = _temporary_path(change)
        name, kept = posixpath.basename(temporary), f"{posixpath.basename(change.path)}.restored"
        with suppress(OSError), self._view.parent_of(temporary) as folder:
            if disk.status_in(folder, name):
                kept = name if disk.status_in(folder, kept) else kept
                os.rename(name, kept, src_dir_fd=folder, dst_dir_fd=folder)
                where = posixpath.join(posixpath.dirname(temporary), kept)
                self._plan.leave(change.path, f"its earlier content is in {where}")

    def _require_as_found(self, folder: int, name: str, change: FileChange) -> bool:
        """Returns whether something is at the path.

        Raises _Changed if it is not what the plan found.
        """
        status, found = disk.status_in(folder, name), self._plan.found[change.path]
        if status is None:
            return False
        now = FileVersion.of(str(self._view.top / change.path), status)
        if not (
            FileVersion.same_status(now, found) or (found and now.is_folder and found.is_folder)
        ):
            raise _Changed
        return True


def _is_moved(change: FileChange) -> bool:
    return change.moved_to not in (None, change.path)


def _is_replaced(change: FileChange) -> bool:
    """Whether what was there before can take the place of what is there, with no removal first."""
    return bool(
        change.before and change.after and change.before.is_folder == change.after.is_folder
    )


def _temporary_path(change: FileChange) -> str:
    """Returns a temporary path in the folder that holds both the old and the new path.

    That was a folder before the move, and is one now.
    """
    ends = [posixpath.dirname(path) for path in (change.path, str(change.moved_to))]
    is_mixed = ends[0].startswith("/") != ends[1].startswith("/")
    number = zlib.crc32(os.fsencode(change.path))
    name = f".perdure-undo-{change.number}-{number:08x}"
    return posixpath.join("" if is_mixed else posixpath.commonpath(ends), name)


def _set_status(folder: int, name: str, before: FileVersion) -> None:
    status = os.lstat(name, dir_fd=folder)
    if before.mode != WHOLE_FOLDER and stat.S_ISREG(status.st_mode):
        if status.st_mode != before.mode:
            os.chmod(name, stat.S_IMODE(before.mode), dir_fd=folder)
        if before.modified not in (None, status.st_mtime_ns):
            times = status.st_atime_ns, before.modified or 0
            os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
