"""The record of what one call changed. The supervisor imports this, so it imports little."""

import hashlib
import os
import stat
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import IO, Any, NamedTuple, Protocol

Inode = tuple[int, int]
"""A device and an inode number."""

JOURNAL_LOG = "log"
WORKER_SOCKET = "/proc/self/fd/{folder}/worker"
"""The worker's socket in a journal's folder, whose own path may be too long for an address."""
LARGEST_HASHED = 20_000_000
"""The largest file that is hashed, in bytes. A larger one is recognised by size and time alone."""
FREE_SPACE_KEPT = 20_000_000
"""Bytes that saving for undo leaves free on the disk of Perdure's home."""
MOST_NEEDED = 50
"""The most sensitive files that one command can be approved for."""
WHOLE_FOLDER = 0o160000
"""The mode of a git dir or a cache that was created or moved. It is undone whole, or not at all."""
CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
"""Folders that every run of their tool rewrites, and that hold nobody's work."""


def inode_of(status: os.stat_result) -> Inode:
    return status.st_dev, status.st_ino


def digest_of(file: BufferedIOBase) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


class FileVersion(NamedTuple):
    """What a path holds at one time."""

    mode: int
    size: int = 0
    modified: int | None = None
    """The modification time in nanoseconds, if known.

    It tells apart two writes of the same content.
    """
    content: str | None = None
    """A file's SHA-256, a symlink's target, or a repository's fingerprint. None if not known."""
    inode: Inode = (0, 0)
    owner: tuple[int, int] | None = None

    @classmethod
    def of(cls, path: str, status: os.stat_result, digest: str | None = None) -> "FileVersion":
        mode, inode, owner = status.st_mode, inode_of(status), (status.st_uid, status.st_gid)
        if stat.S_ISREG(mode):
            return cls(mode, status.st_size, status.st_mtime_ns, digest, inode, owner)
        target = os.readlink(path) if stat.S_ISLNK(mode) else None
        return cls(mode, 0, None, target, inode, owner)

    @classmethod
    def load(cls, fields: list[Any] | None) -> "FileVersion | None":
        if fields is None:
            return None
        return cls._make(tuple(each) if isinstance(each, list) else each for each in fields)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @staticmethod
    def same_status(one: "FileVersion | None", other: "FileVersion | None") -> bool:
        if one is None or other is None:
            return one is other
        return one[:3] == other[:3] and one.inode == other.inode


@dataclass
class FileChange:
    path: str
    """The path relative to the workspace.

    It is absolute in a journal, and in an outside repository.
    """
    before: FileVersion | None
    after: FileVersion | None
    number: int = 0
    is_saved: bool = False
    """Whether the earlier content is in the undo data."""
    is_certain: bool = True
    """False if somebody else changed the path too, or could have."""
    is_pending: bool = False
    """In a journal, whether the call was about to be made or the file was still open."""
    moved_to: str | None = None
    """The path that has the earlier content, or starts with it. It may be this same path."""

    def fields(self) -> list[Any]:
        return list(vars(self).values())

    @classmethod
    def load(cls, fields: list[Any]) -> "FileChange":
        path, before, after, *rest = fields
        return cls(path, FileVersion.load(before), FileVersion.load(after), *rest)


def is_users_file(change: FileChange) -> bool:
    """Whether a change belongs in a list of changed files.

    Folders, caches and git's files do not.
    """
    *folders, _ = change.path.split("/")
    ends = [end for end in (change.before, change.after) if end]
    is_file = any(not end.is_folder and end.mode != WHOLE_FOLDER for end in ends)
    is_own = not {".git", *CACHES}.isdisjoint(folders) or change.path.startswith("/")
    return is_file and not is_own


@dataclass
class GitChange:
    """What a command did in a repository that was there before."""

    git_dir: str
    refs: dict[str, list[str | None]] = field(default_factory=dict)
    """Each ref's value before and after. That of `HEAD` may be `ref: ` and a branch."""
    index: dict[str, list[list[str]]] = field(default_factory=dict)
    """By path, the entries before and after, each as mode, object and stage."""
    commits: list[str] = field(default_factory=list)
    """The new commits that no other ref had, newest first."""
    head: str | None = None
    """The commit that was checked out afterwards."""
    obstacle: str | None = None
    """Why the change cannot be undone, if that was known when it was recorded."""


class SavedContent(Protocol):
    def is_available(self) -> bool: ...

    def open(self, change: FileChange) -> IO[bytes]:
        """Opens what the path held before. Raises OSError."""

    def close(self) -> None: ...


@dataclass
class ChangeRecord:
    name: str
    """A name that is unique within the run."""
    changes: list[FileChange]
    saved: SavedContent
    git: list[GitChange] = field(default_factory=list)
    why_uncertain: str = "somebody else changed it while the command ran"
    """The reason to show for changes whose `is_certain` is false."""

    @property
    def began(self) -> int:
        """When the command began, in nanoseconds.

        It is read from the end of the name, and is 0 for any other record.
        """
        _, dot, time = self.name.rpartition(".")
        return int(time) if dot and time.isdigit() else 0
