"""Tracks files that a run wrote after reading untrusted text, which are untrusted too. Blocks."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from sqlmodel import Session

from perdure.core import disk
from perdure.core.ids import path_key
from perdure.store import origins
from perdure.tools.base import ToolEnvironment
from perdure.tools.files import workspace_paths
from perdure.tools.sensitive.names import is_instruction_file
from perdure.tools.shell import path_words

LARGEST = 2 * 2**20
"""Bytes. A larger file is known by its start, and its links count as a model's."""

_MOST_NAMES = 500


def record(db: Session, tool_env: ToolEnvironment, names: Iterable[str]) -> None:
    top = workspace_paths.root(tool_env)
    # A link with the name of instructions makes instructions of the file that it leads to.
    paths = (disk.real(top / name) if is_instruction_file(name) else top / name for name in names)
    digests = {path_key(str(path)): digest for path in paths if (digest := _digest(path))}
    if digests:
        origins.keep_files(db, tool_env.principal, digests)


def first_untrusted(db: Session, tool_env: ToolEnvironment, names: Iterable[str]) -> str | None:
    """The first of these files that still holds what such a run left in it."""
    top = workspace_paths.root(tool_env)
    paths = {path_key(str(disk.real(top / name))): name for name in names if "\0" not in name}
    left = origins.file_digests(db, tool_env.principal, paths) if paths else {}
    return next((paths[key] for key in left if left[key] == _digest(top / paths[key])), None)


def names_in(text: str) -> list[str]:
    """The words of a command, or of the hits of a search, that could be paths."""
    return [word for word in path_words.candidates(text) if "." in word or "/" in word][
        :_MOST_NAMES
    ]


def is_unchanged_since(
    tool_env: ToolEnvironment, name: str, digest: str | None, moment: datetime
) -> bool:
    """Compares by the time of the inode's last change, which a command cannot set back."""
    path = workspace_paths.root(tool_env) / name
    try:
        return _digest(path) == digest and path.stat().st_ctime < moment.timestamp()
    except OSError:
        return False


def _digest(path: Path) -> str | None:
    data, target = b"", disk.real(path)
    with (
        suppress(OSError, ValueError),
        disk.parent_of(target.parent, target) as folder,
        disk.open_in(folder, target.name) as file,
    ):
        data = file.read(LARGEST)
    return hashlib.sha256(data).hexdigest() if data else None
