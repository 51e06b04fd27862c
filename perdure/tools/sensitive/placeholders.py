"""Finds where a command has stored a masked copy as if it were the real file.

The functions here do blocking I/O.
"""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

from perdure.core import disk
from perdure.tools.base import ToolEnvironment
from perdure.tools.files import workspace_paths
from perdure.tools.sensitive import names
from perdure.tools.sensitive.inventory import PLACEHOLDER
from perdure.tools.workspace import git
from perdure.tools.workspace.changes.generated import generated_folders
from perdure.tools.workspace.changes.record import ChangeRecord, FileChange, is_users_file

MOST_SEARCHED = 200_000_000
"""The most bytes of one command's files that are searched, after unpacking."""

_BLOCK = 1 << 20
_PLACEHOLDERS = re.compile(rf"{PLACEHOLDER}\w{{1,100}}".encode())
_DISPOSABLE = names.INSTALLED | {"cache", ".cache"}
_CLOCK_TICK_NS = 20_000_000
"""How far a file's time can lag behind the clock."""


def stored(tool_env: ToolEnvironment, record: ChangeRecord) -> dict[str, list[Path]]:
    """Maps each place where a masked copy was stored to the real files that it may stand for."""
    top, access = workspace_paths.root(tool_env), tool_env.file_access
    copies = {path: copy.read_bytes() for path, copy in access.masked_copies.items()}
    holds = {path: set(_PLACEHOLDERS.findall(data)) for path, data in copies.items()}
    search, found = _Search(), dict(_staged(tool_env, record))
    for change in _written(record):
        # A copy in /tmp can outlive the real file, and then be put in its place.
        if not (copies or names.kind_of(f"/{change.path}", "")):
            continue
        if not (new := search.new_placeholders(top, record, change)):
            continue
        sources = [path for path, own in holds.items() if own & new]
        # Two files often have a variable in common, and one of them may have been copied whole.
        whole = disk.peek(top / change.path, max(map(len, copies.values()), default=0))
        sources = [path for path in sources if copies[path] == whole] or sources
        if sources or names.kind_of(f"/{change.path}", ""):
            found[change.path] = sources
    return found


def _written(record: ChangeRecord) -> list[FileChange]:
    """Returns the files to search: those with a sensitive name first, and then the smallest."""
    moved = {c.moved_to for c in record.changes if c.moved_to != c.path}
    generated = generated_folders(change.path for change in record.changes)
    sizes = [
        (names.kind_of(f"/{c.path}", "") is None, c.after.size, number)
        for number, c in enumerate(record.changes)
        if c.after and c.after.is_file and c.is_certain and is_users_file(c)
        if not (c.path in moved or c.path in generated or c.path.endswith(".log"))
        if _DISPOSABLE.isdisjoint(c.path.split("/")[:-1])
    ]
    return [record.changes[number] for *_, number in sorted(sizes)]


def _staged(tool_env: ToolEnvironment, record: ChangeRecord) -> Iterator[tuple[str, list[Path]]]:
    """Yields the masked files that the command added to git.

    The supervisor misses those whose object id a filter such as git-crypt has changed.
    """
    for change in record.git:
        git_dir = workspace_paths.root(tool_env) / change.git_dir
        tree = (git.pointed_at(git_dir / "gitdir") or git_dir).parent
        for path in tool_env.file_access.masked_copies:
            for entry in change.index.get(os.path.relpath(path, tree), [[], []])[1]:
                blob = entry.split()[1]
                with suppress(OSError):
                    status = (git.common_dir(git_dir) / "objects" / blob[:2] / blob[2:]).stat()
                    if status.st_mtime_ns > record.began - _CLOCK_TICK_NS:
                        yield f"git's {path.name}", [path]


class _Search:
    def __init__(self) -> None:
        self._left = MOST_SEARCHED

    def new_placeholders(self, top: Path, record: ChangeRecord, change: FileChange) -> set[bytes]:
        """Returns the placeholders that the file did not hold before."""
        found: set[bytes] = set()
        path = top / change.path
        with suppress(OSError, EOFError, BadZipFile, zlib.error, lzma.LZMAError, RuntimeError):
            with disk.parent_of(top, path) as folder, disk.open_in(folder, path.name) as file:
                if change.moved_to == change.path and change.before:  # It was appended to.
                    file.seek(change.before.size)
                for part in _unpacked(file):
                    found |= self._in(part)
            if found and change.is_saved:
                with record.saved.open(change) as earlier:
                    for part in _unpacked(BytesIO(earlier.read(max(self._left, 0)))):
                        found -= self._in(part)
        return found

    def _in(self, file: IO[bytes] | gzip.GzipFile) -> set[bytes]:
        found, end = set[bytes](), b""
        while self._left > 0 and (block := file.read(_BLOCK)):
            self._left -= len(block)
            found.update(_PLACEHOLDERS.findall(end + block))
            end = block[-200:]
        return found


def _unpacked(file: IO[bytes]) -> Iterator[IO[bytes] | gzip.GzipFile]:
    start, magic = file.tell(), file.read(6)
    file.seek(start)
    if magic.startswith(b"PK\3\4"):
        archive = ZipFile(file)
        yield from map(archive.open, sorted(archive.infolist(), key=lambda each: each.file_size))
    elif magic.startswith(b"\x1f\x8b"):
        yield gzip.GzipFile(fileobj=file)
    elif magic.startswith(b"BZh"):
        yield bz2.BZ2File(file)
    elif magic == b"\xfd7zXZ\0":
        with lzma.LZMAFile(file) as unpacked:
            yield unpacked
    else:
        yield file
