"""File paths that a contract's author wrote, with inputs filled in.

The author may name any place but Perdure's home. Inputs and symlinks may come from someone else, so
they are held to the place that the author named. These functions do blocking I/O.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from perdure.contracts.templates import Values, as_text, split
from perdure.core.disk import real
from perdure.core.errors import PerdureError
from perdure.core.file_names import on_disk
from perdure.core.problems import shown


class BadPath(PerdureError):
    """The path leads somewhere that it may not."""


@dataclass(frozen=True)
class FilledPath:
    path: Path
    """Relative to the workspace, unless the author wrote `/` or `~`."""
    folder: Path | None
    """The folder that the author named before the first placeholder, if there is one."""


def fill_path(template: str, values: Values, escape: Callable[[str], str] = str) -> FilledPath:
    """Raises PerdureError if a value is missing, or climbs out of the author's folder."""
    parts = split(template, values)
    pieces = [p if isinstance(p, str) else escape(as_text(p.resolve(values))) for p in parts]
    text = "".join(pieces)
    if any(char == "\0" or "\ud800" <= char <= "\udfff" for char in text):
        raise BadPath(f"{shown(template)} would have a character that no path may have.")
    if all(isinstance(part, str) for part in parts):
        return FilledPath(_expanded(text), None)
    cut = parts[0].rfind("/") + 1 if isinstance(parts[0], str) else 0
    folder, rest = text[:cut], Path(text[cut:])
    if rest.is_absolute() or ".." in rest.parts:
        raise BadPath(
            f"{shown(template)} would become {shown(text)}, which leaves its folder.",
            "A value in a path cannot start with `/` or hold `..`.",
        )
    return FilledPath(_expanded(folder) / rest, _expanded(folder))


def locate(filled: FilledPath, workspace: Path, home: Path) -> Path:
    """Where the path leads, with every symlink followed. Raises BadPath."""
    found = real(workspace / on_disk(workspace, filled.path))
    if in_home(found, workspace, home):
        raise BadPath(f"{filled.path} is in Perdure's own data.", "Name a file somewhere else.")
    if filled.folder and not found.is_relative_to(
        real(workspace / on_disk(workspace, filled.folder))
    ):
        raise BadPath(f"{filled.path} leaves its folder through a symlink, which is not followed.")
    return found


def locate_output(filled: FilledPath, workspace: Path, home: Path) -> Path:
    """`locate` for a place where the run could write, and so could have left a symlink."""
    found, top = locate(filled, workspace, home), real(workspace)
    looks_inside = Path(os.path.normpath(top / on_disk(top, filled.path))).is_relative_to(top)
    if looks_inside and not found.is_relative_to(top):
        raise BadPath(
            f"{filled.path} leaves the workspace through a symlink, which is not followed.",
            "Remove the link, or have the contract name the place by its absolute path.",
        )
    return found


def in_home(resolved: Path, workspace: Path, home: Path) -> bool:
    """Whether this is Perdure's own data, under any name. A workspace in the home is not."""
    top = real(workspace)
    folders = [resolved, *resolved.parents]
    if resolved.is_relative_to(top):
        folders = folders[: folders.index(top) + 1]
    if any(folder == home or _same(folder, home) for folder in folders):
        return True
    try:
        # Closing the database under any name would drop the locks that SQLite holds on it.
        linked = resolved.is_file() and resolved.stat().st_nlink > 1
        return linked and any(_same(resolved, own) for own in home.iterdir())
    except OSError:
        return False


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


def _expanded(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:  # `~$budget.txt` is a file's name, and no user's.
        return Path(text)
