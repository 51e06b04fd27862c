"""Records what a command does to git's refs and index, which undo treats entry by entry.

Git changes `X` only while it holds `X.lock`. So the values at the two ends of the command's own
lock are exactly its change, even if a person commits in that repository meanwhile.
"""

import os
import shutil
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from perdure.core import disk
from perdure.tools.sandbox.supervisor.journal import Journal
from perdure.tools.sandbox.supervisor.repositories import Repositories
from perdure.tools.workspace import git
from perdure.tools.workspace.changes.record import FileVersion

_LARGEST_PACKED_REFS = 200_000_000
_LISTS_OF_REFS = ("packed-refs", "reftable/tables.list")


class GitLocks:
    def __init__(self, journal: Journal, repositories: Repositories) -> None:
        self._journal, self._repositories = journal, repositories
        self._held: dict[str, tuple[str, str, str | None]] = {}
        """For each lock: the git dir, the locked name, and a ref's value at that time."""
        self._indexes: dict[str, tuple[FileVersion, int]] = {}
        """By git dir: the index that the command last wrote, and the number of its copies."""
        self._packed: dict[str, dict[str, str]] = {}
        """By git dir: the packed refs when their lock was taken."""
        self._replaced: set[str] = set()
        """Git dirs that the command has deleted. What it puts there is undone file by file."""
        self._count = 0

    def created(self, path: str) -> None:
        if not (path.endswith(".lock") and (git_dir := self._repositories.git_dir_of(path))):
            return
        if git_dir in self._replaced:
            return
        locked = path.removesuffix(".lock")
        name = locked[len(git_dir) + 1 :]
        if _is_ref(name) or name == "index" or name in _LISTS_OF_REFS:
            self._held[path] = git_dir, name, _value(git_dir, name) if _is_ref(name) else None
            self._journal.unrecorded.add(locked)
        if name == "packed-refs":
            self._packed[git_dir] = _packed_refs(git_dir)

    def releasing(self, path: str, content: str | None) -> None:
        """Records the change that a lock covered, just before the lock is released.

        `content` is the file that replaces the locked one, if any does.
        """
        if path not in self._held:
            return
        git_dir, name, old = self._held[path]
        if _is_ref(name):
            new = _read(content) if content else _value(git_dir, name)
            if new != old:
                self._journal.add("ref", git_dir, name, old, new)
        elif name == "packed-refs":
            self._record_deletions(git_dir, _packed_refs(git_dir, content))
        elif content and name == "index":
            self._copy_index(git_dir, content)
        elif content and name.startswith("reftable/"):
            self._journal.add("reftable", git_dir)

    def released(self, path: str) -> None:
        """Notes that a path is gone. Call it after every removal or rename."""
        if path.endswith("/HEAD"):
            self._replaced.add(path.removesuffix("/HEAD"))
        if self._held.pop(path, None):
            self._journal.unrecorded.discard(path.removesuffix(".lock"))

    def _record_deletions(self, git_dir: str, packed: dict[str, str]) -> None:
        """Records the refs that were removed from `packed-refs`.

        `git branch -D` does that before it locks the ref itself.
        """
        for name, old in self._packed.pop(git_dir).items():
            path = f"{git_dir}/{name}"
            if not (name in packed or os.path.lexists(path) or f"{path}.lock" in self._held):
                self._journal.add("ref", git_dir, name, old, None)

    def _copy_index(self, git_dir: str, new: str) -> None:
        """Saves the index before and after a write. Consecutive writes share one pair of copies."""
        old, folder = f"{git_dir}/index", self._journal.folder
        now = FileVersion.of(old, os.lstat(old)) if os.path.lexists(old) else None
        last, number = self._indexes.get(git_dir, (None, 0))
        if last is None or not FileVersion.same_status(now, last):
            number = self._count = self._count + 1
            with suppress(FileNotFoundError):
                shutil.copyfile(old, folder / f"index-{number}-old", follow_symlinks=False)
        shutil.copyfile(new, draft := folder / "index-draft", follow_symlinks=False)
        draft.rename(folder / f"index-{number}-new")
        self._journal.add("index", git_dir, number)
        self._indexes[git_dir] = FileVersion.of(new, os.lstat(new)), number


def _is_ref(name: str) -> bool:
    return name == "HEAD" or name.startswith("refs/")


def _value(git_dir: str, name: str) -> str | None:
    return _read(f"{git_dir}/{name}") or _packed_refs(git_dir).get(name)


def _packed_refs(git_dir: str, file: str | None = None) -> dict[str, str]:
    path = Path(file) if file else git.common_dir(Path(git_dir)) / "packed-refs"
    with suppress(OSError):
        return _parsed(path, FileVersion.of(str(path), path.stat()))
    return {}


@lru_cache(maxsize=2)
def _parsed(packed_refs: Path, _version: FileVersion) -> dict[str, str]:
    """Parses `packed-refs`. It is cached, since `git fetch` and `git gc` lock every ref in turn."""
    lines = os.fsdecode(disk.peek(packed_refs, _LARGEST_PACKED_REFS)).splitlines()
    pairs = (line.partition(" ") for line in lines if not line.startswith(("#", "^")))
    return {name: value for value, _, name in pairs}


def _read(path: str) -> str | None:
    return os.fsdecode(disk.peek(Path(path), 4096)).strip() or None
