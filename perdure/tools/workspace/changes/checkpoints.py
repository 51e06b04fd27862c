"""Reads the undo data of store format 1: checkpoints of a whole workspace, around each command.

A workspace has one SQLite file of blobs by digest. A checkpoint is the digest of a listing, which
is JSON and has for each name: mode, size, time, change time, inode, and a digest or link target.
"""

import hashlib
import io
import json
import os
import sqlite3
import stat
import zlib
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from perdure.tools.base import ToolEnvironment
from perdure.tools.files import workspace_paths
from perdure.tools.workspace.changes import comparison
from perdure.tools.workspace.changes.comparison import Listing
from perdure.tools.workspace.changes.record import (
    WHOLE_FOLDER,
    ChangeRecord,
    FileChange,
    FileVersion,
    GitChange,
)

Span = tuple[str, str | None]
"""The checkpoints before and after a command. There is no second if nobody saw it end."""


def file_name(workspace: Path) -> str:
    return f"{_digest(os.fsencode(workspace))}.db"


class Checkpoints:
    """Reads one workspace's checkpoint file. The methods do blocking I/O and raise OSError."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._db: sqlite3.Connection | None = None

    def is_available(self) -> bool:
        return self._file.exists()

    def open(self, change: FileChange) -> IO[bytes]:
        return io.BytesIO(self._blob(str(change.before and change.before.content)))

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def listing(self, checkpoint: str, besides: str | None = None, prefix: str = "") -> Listing:
        """Lists a checkpoint, without the folders that are the same in the checkpoint `besides`."""
        found: Listing = {}
        other = json.loads(self._blob(besides)) if besides else {}
        for name, (mode, size, modified, _, inode, content) in json.loads(
            self._blob(checkpoint)
        ).items():
            is_folder, twin = stat.S_ISDIR(mode), other.get(name)
            # Files are compared by digest, as when this was stored, or by time if they have none.
            time = modified if stat.S_ISREG(mode) and not content else None
            found[prefix + name] = FileVersion(
                mode, size, time, None if is_folder else content, (0, inode)
            )
            inner = twin[5] if twin and stat.S_ISDIR(twin[0]) else None
            if (
                is_folder
                and content
                and content != inner
                and not (twin and stat.S_ISDIR(twin[0]) and not inner)
            ):
                found |= self.listing(content, inner, f"{prefix}{name}/")
        return found

    def listings_of(self, *checkpoints: str) -> set[str]:
        """Returns the digests of all the folders in these checkpoints."""
        found: set[str] = set()
        pending = list(checkpoints)
        for digest in pending:
            if digest not in found:
                found.add(digest)
                entries = json.loads(self._blob(digest)).values()
                pending += [inner for mode, *_, inner in entries if stat.S_ISDIR(mode) and inner]
        return found

    def _blob(self, digest: str) -> bytes:
        try:
            self._db = self._db or sqlite3.connect(
                f"{self._file.as_uri()}?mode=rw", uri=True, timeout=30, check_same_thread=False
            )
            row = self._db.execute("SELECT data FROM blobs WHERE digest = ?", [digest]).fetchone()
        except sqlite3.Error as error:
            raise OSError(f"its checkpoint cannot be read ({error})") from None
        if row is None or _digest(row[0]) != digest:
            raise OSError("its checkpoint is missing or damaged")
        return bytes(row[0])


def record(tool_env: ToolEnvironment, before: str, after: str | None) -> ChangeRecord:
    """Builds a record from two checkpoints.

    With no `after`, nobody saw the command end, and any difference could be a person's.
    """
    file = tool_env.settings.home / "checkpoints" / file_name(workspace_paths.root(tool_env))
    with closing(Checkpoints(file)) as stored:
        old = stored.listing(before, after)
        new = stored.listing(after, before) if after else _as_it_is(tool_env, old)
    changes = comparison.differences(old, new)
    moved = {(c.after.inode, c.after.size): c.path for c in changes if c.after and c.after.is_file}
    for change in changes:
        change.is_certain = after is not None
        if change.before and change.before.is_file:
            change.is_saved = change.before.content is not None
            if not change.is_saved and change.after is None:
                change.moved_to = moved.get((change.before.inode, change.before.size))
    lost = _match_repositories(workspace_paths.root(tool_env), changes)
    git = [GitChange(c.path, obstacle="the version of Perdure that ran it kept none") for c in lost]
    changes = [change for change in changes if change not in lost]
    return ChangeRecord(before, changes, stored, git, "who changed it is not known")


def _match_repositories(top: Path, changes: list[FileChange]) -> list[FileChange]:
    """Returns the changes to git dirs that cannot be undone. A checkpoint has only their stamps."""
    were = [(c, c.before) for c in changes if c.before and c.before.mode == WHOLE_FOLDER]
    gone = {before.content: change for change, before in were if change.after is None}
    new = []
    for change in changes:
        was_there = change.before and change.before.mode == WHOLE_FOLDER
        if change.after and change.after.mode == WHOLE_FOLDER and not was_there:
            stamp, change.after = change.after.content, FileVersion(WHOLE_FOLDER)
            if origin := gone.pop(stamp, None):
                origin.moved_to = change.path
            else:
                change.is_certain &= _git_stamp(top / change.path) == stamp
                new.append(change)
    for change in new:
        change.is_certain &= not gone  # It may instead be one that was moved and then changed.
    return [change for change, _ in were if not change.moved_to]


def trim(file: Path, tool_env: ToolEnvironment, spans: Collection[Span]) -> None:
    """Keeps the listings of these commands, and the content of only the files that they changed."""
    # The file notes what it was last trimmed to, so that this costs nothing the next time.
    trim_id = zlib.crc32(repr(sorted(spans, key=str)).encode()) >> 1 or 1
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True, timeout=30)) as db:
        if db.execute("PRAGMA user_version").fetchone() == (trim_id,):
            return
        present = {digest for (digest,) in db.execute("SELECT digest FROM blobs")}
        needed: set[str] = set()
        with closing(Checkpoints(file)) as stored:
            for before, after in spans:
                if before in present:
                    end = after if after in present else None
                    needed |= _content_needed(tool_env, stored, before, end)
            needed |= stored.listings_of(*(present & {each for span in spans for each in span}))
        with db:
            for table in ("blobs", "taken", "latest"):
                db.executemany(f"DELETE FROM {table} WHERE digest = ?", zip(present - needed))
        db.execute("VACUUM")
        db.execute(f"PRAGMA user_version = {trim_id}")


def _content_needed(
    tool_env: ToolEnvironment, stored: Checkpoints, before: str, after: str | None
) -> set[str]:
    old, new = stored.listing(before, after), {}
    if after:
        new = stored.listing(after, before)
    else:
        with suppress(OSError):  # With no workspace to compare, any file may have changed.
            new = _as_it_is(tool_env, old)
    displaced = (change.before for change in comparison.differences(old, new))
    return {each.content for each in displaced if each and each.is_file and each.content}


def _as_it_is(tool_env: ToolEnvironment, old: Listing) -> Listing:
    top, now = workspace_paths.root(tool_env), {}
    for path, version in comparison.scan(tool_env).items():
        if ".git/" in path:
            continue
        if version.is_folder and Path(path).name == ".git":
            version = FileVersion(WHOLE_FOLDER, content=_git_stamp(top / path))
        elif version.is_file and (known := old.get(path)) and known.content:
            is_same = (
                known.size == version.size and _digest((top / path).read_bytes()) == known.content
            )
            version = known if is_same else version
        now[path] = version
    return now


def _git_stamp(directory: Path) -> str:
    files = [directory / name for name in ("HEAD", "packed-refs", "reftable/tables.list")]
    files += [Path(top, name) for top, _, names in os.walk(directory / "refs") for name in names]
    stamps = [
        (file.name, file.lstat().st_size, file.name != "index" and file.lstat().st_mtime_ns)
        for file in [*sorted(files), directory / "index"]
        if os.path.lexists(file)
    ]
    return _digest(repr(stamps).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
