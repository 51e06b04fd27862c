"""Matches and expands globs. The sandbox's supervisor imports this, so it imports little.

Glob libraries compare names exactly, and so miss an `é` that a Mac wrote as two characters.
"""

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from perdure.core import disk
from perdure.core.file_names import comparable, on_disk
from perdure.tools.workspace.changes.record import CACHES


class Globs:
    """A set of globs relative to the workspace. Everything inside a matching folder matches too."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._globs = {glob: _parts(glob) for glob in globs}

    def match(self, path: str) -> str | None:
        """Returns the first glob that covers the path."""
        names = _parts(path) if self._globs else []
        return next((glob for glob, parts in self._globs.items() if _covers(parts, names)), None)

    def lead_through(self, path: str) -> bool:
        """Whether a glob starts with this folder, so that a symlink there would redirect it."""
        names = _parts(path)
        return any(fixed_part(parts)[: len(names)] == names for parts in self._globs.values())


def is_glob(text: str) -> bool:
    return not {"*", "?", "["}.isdisjoint(text)


def fixed_part(parts: Iterable[str]) -> list[str]:
    """Returns the names before the first one with a wildcard."""
    return list(takewhile(lambda part: not is_glob(part), parts))


def is_cache(path: str) -> bool:
    # Pytest makes its cache under a temporary name.
    return any(name in CACHES or name.startswith("pytest-cache-files-") for name in path.split("/"))


def _parts(path: str) -> list[str]:
    return [name for name in disk.folded(path).split("/") if name not in ("", ".")]


def _covers(parts: list[str], names: list[str]) -> bool:
    used = {0}  # The numbers of leading names that the parts so far can match.
    for part in parts:
        if part == "**":
            used = set(range(min(used), len(names) + 1))
        else:
            used = {
                n + 1
                for n in used
                if n < len(names) and (names[n] == part or fnmatchcase(names[n], part))
            }
        if not used:
            return False
    return True


def expand(base: Path, pattern: Path) -> Iterator[Path]:
    """Yields the matches as a shell finds them, relative to `base` if the pattern is.

    `**` enters no symlink, and so cannot loop. A folder that cannot be listed is yielded itself,
    so that the caller can report it.
    """
    pending = [(Path(), pattern.parts)]
    while pending:
        path, parts = pending.pop()
        if not parts:
            if os.path.lexists(base / path):
                yield path
            continue
        part, rest = parts[0], parts[1:]
        if not is_glob(part):
            pending.append((path / on_disk(base / path, part), rest))
            continue
        try:
            entries = _entries(base / path, part)
        except OSError:
            yield path
            continue
        if part == "**":
            pending.append((path, rest or ("*",)))
            pending += [(path / e.name, parts) for e in entries if e.is_dir(follow_symlinks=False)]
        else:
            pending += [(path / entry.name, rest) for entry in entries]


def _entries(folder: Path, pattern: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if _fits(entry.name, pattern)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _fits(name: str, pattern: str) -> bool:
    hidden = name.startswith(".") and not pattern.startswith(".")
    name, pattern = comparable(name), comparable(pattern)
    return not hidden and (name == pattern or fnmatchcase(name, pattern))
