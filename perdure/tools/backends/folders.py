"""The workspace as the file tools see it, on this machine or on another.

The functions here do blocking I/O.
"""

import base64
import errno
import hashlib
import os
import posixpath
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath
from typing import IO, NamedTuple, Protocol

from perdure.core import disk
from perdure.tools.backends import named, remote
from perdure.tools.backends.base import Backend
from perdure.tools.base import ToolEnvironment, ToolError, ToolRefused
from perdure.tools.files import protection, workspace_paths
from perdure.tools.workspace import git
from perdure.tools.workspace.globs import Globs

LARGEST_EDIT = 20_000_000
_PART = 4_000_000
"""Bytes that are fetched from another host at a time."""
_FETCHING = threading.Semaphore(4)


class FileStatus(NamedTuple):
    mode: int
    modified: int
    """The modification time in nanoseconds, by the clock of the file's own machine."""

    @classmethod
    def of(cls, status: os.stat_result) -> "FileStatus":
        return cls(status.st_mode, status.st_mtime_ns)


@dataclass(frozen=True)
class WriteTarget:
    """A file that is about to be written."""

    old: bytes | None
    writable: bool
    new_folders: int
    status: FileStatus | None = None
    """The status of the old file."""


class WorkspaceFolder(Protocol):
    """Reads and writes workspace files. A `name` comes from `locate`. File errors raise OSError."""

    written: FileStatus | None = None
    """The status of the file that `replace` last wrote."""

    def locate(self, given: str) -> str:
        """Returns the path relative to the workspace. Raises ToolError if it leads outside."""

    def read(self, name: str, limit: int) -> bytes: ...

    def open(self, name: str, limit: int) -> IO[bytes]:
        """Opens a file, so that it can be read without holding it in memory."""

    def listing(self, name: str) -> str: ...

    def target(self, given: str, name: str) -> WriteTarget:
        """Examines a file that is about to be written.

        Raises ToolError if the model may not write it.
        """

    def replace(self, name: str, expected: str | None, data: bytes) -> bool:
        """Writes the file, or returns False if its current digest is not as expected."""


def folder_of(tool_env: ToolEnvironment) -> WorkspaceFolder:
    return remote_folder(tool_env) or LocalFolder(tool_env)


def remote_folder(tool_env: ToolEnvironment) -> "RemoteFolder | None":
    backend = named.backend(tool_env)
    if backend is None or backend.folder is None:
        return None
    if why := backend.unavailable():
        raise ToolError(why)
    return RemoteFolder(tool_env, backend)


def content(folder: WorkspaceFolder, name: str) -> bytes | None:
    try:
        return folder.read(name, LARGEST_EDIT)
    except FileNotFoundError:
        return None


def digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


class _Changed(Exception):
    pass


class LocalFolder(WorkspaceFolder):
    def __init__(self, tool_env: ToolEnvironment) -> None:
        self._tool_env, self._top = tool_env, workspace_paths.root(tool_env)

    def locate(self, given: str) -> str:
        return (
            workspace_paths.resolve_typed(self._tool_env, given).relative_to(self._top).as_posix()
        )

    def read(self, name: str, limit: int) -> bytes:
        return disk.read(self._top, self._top / name, limit)

    def open(self, name: str, limit: int) -> IO[bytes]:
        return disk.open_below(self._top, self._top / name, limit)

    def listing(self, name: str) -> str:
        return disk.listing(self._top, self._top / name)

    def target(self, given: str, name: str) -> WriteTarget:
        path = self._top / name
        protection.require_writable(self._tool_env, given, path)
        if (old := content(self, name)) is not None:
            return WriteTarget(old, os.access(path, os.W_OK), 0, FileStatus.of(path.lstat()))
        missing = takewhile(lambda folder: not os.path.lexists(folder), path.parents)
        return WriteTarget(None, True, len(list(missing)))

    def replace(self, name: str, expected: str | None, data: bytes) -> bool:
        def last_look() -> None:
            if digest(content(self, name)) != expected:
                raise _Changed

        path = self._top / name
        with suppress(_Changed), disk.parent_of(self._top, path, create=True) as folder:
            self.written = FileStatus.of(
                disk.write_in(folder, path.name, data, last_look=last_look)
            )
            return True
        return False


class RemoteFolder(WorkspaceFolder):
    def __init__(self, tool_env: ToolEnvironment, backend: Backend) -> None:
        self._connection, self._protected = (tool_env, backend), Globs(tool_env.protect)
        self._top = PurePosixPath(str(backend.folder))

    def locate(self, given: str) -> str:
        """Resolves a path by its text alone, since the remote host follows no symlink."""
        if "\0" in given or any("\ud800" <= char <= "\udfff" for char in given):
            raise ToolError(f"{given!r} has a character that no path may have.")
        if len(given.encode()) > workspace_paths.LONGEST_PATH:
            raise ToolError(f"A path may have at most {workspace_paths.LONGEST_PATH:,} bytes.")
        path = PurePosixPath(posixpath.normpath(given))
        if path.is_absolute() and path.is_relative_to(self._top):
            path = path.relative_to(self._top)
        if path.is_absolute() or ".." in path.parts or given.startswith("~/"):
            raise ToolRefused(
                f"{given} leads outside the workspace. Give a path inside {self._top}."
            )
        return str(path)

    def read(self, name: str, limit: int) -> bytes:
        return self.read_with_times(name, limit)[0]

    def open(self, name: str, limit: int) -> IO[bytes]:
        """Returns a temporary copy, up to the size that the file had at the first fetch."""
        with ExitStack() as on_error:
            copy, size = on_error.enter_context(tempfile.TemporaryFile()), None
            while size is None or copy.tell() < size:
                with _FETCHING:
                    part = {"name": name, "limit": limit, "start": copy.tell(), "count": _PART}
                    found = remote.ask(*self._connection, "read_part", **part)
                    size = found["size"] if size is None else size
                    if not copy.write(base64.b64decode(found.pop("data"))) and size:
                        raise OSError(errno.EAGAIN, "It was shortened while it was read")
            on_error.pop_all()
        return copy

    def read_with_times(self, name: str, limit: int) -> tuple[bytes, list[tuple[float, float]]]:
        """Returns the content, and the local time ranges in which its mtime and ctime lie."""
        asked = time.time()
        found = remote.ask(*self._connection, "read", name=name, limit=limit)
        spans = [(asked - age, time.time() - age) for age in found["ages"]]
        return base64.b64decode(found["data"]), spans

    def listing(self, name: str) -> str:
        return str(remote.ask(*self._connection, "list", name=name))

    def names(self, name: str) -> list[str]:
        """Returns the paths of the files at or below `name`."""
        return list(remote.ask(*self._connection, "names", name=name))

    def texts(self, name: str, limit: int) -> tuple[dict[str, bytes], list[str]]:
        """Returns the text files at or below `name`, and the skipped ones with the reasons."""
        found = remote.ask(*self._connection, "gather", name=name, limit=limit)
        return {n: base64.b64decode(data) for n, data in found["files"].items()}, found["unread"]

    def target(self, given: str, name: str) -> WriteTarget:
        if any(map(git.is_dot_git, name.split("/"))):
            raise ToolRefused(f"{given} is part of git's own data, so it is read-only.")
        protection.require_unprotected(self._protected, given, name)
        return self.look(name)

    def look(self, name: str) -> WriteTarget:
        found = remote.ask(*self._connection, "look", name=name, limit=LARGEST_EDIT)
        old = None if found["data"] is None else base64.b64decode(found["data"])
        status = found["status"] and FileStatus(*found["status"])
        return WriteTarget(old, found["writable"], found["new_folders"], status)

    def replace(
        self, name: str, expected: str | None, data: bytes | None, modified: int | None = None
    ) -> bool:
        """Writes the file, or removes it if `data` is None.

        `modified` is the time to give the new one.
        """
        sent = None if data is None else base64.b64encode(data).decode()
        change = {"name": name, "expected": expected, "data": sent, "limit": LARGEST_EDIT}
        done = remote.perform(*self._connection, "replace", **change, modified=modified)
        self.written = FileStatus(*done["status"]) if done and done["status"] else None
        return done is not None

    def prune(self, name: str, count: int) -> None:
        """Removes that many folders above the file, as far as they are empty."""
        if count:
            remote.perform(*self._connection, "prune", name=name, count=count)
