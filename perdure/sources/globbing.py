"""Globs as a shell expands them, except that `**` never enters a symlink and so cannot loop."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from perdure.core.file_names import comparable, on_disk

_MAGIC = re.compile(r"[*?[]")


def is_glob(text: str) -> bool:
    return bool(_MAGIC.search(text))


def fixed_part(pattern: Path) -> Path:
    """The folder before the first wildcard."""
    return Path(*takewhile(lambda part: not is_glob(part), pattern.parts))


def expand(base: Path, pattern: Path) -> Iterator[Path]:
    """The matches, relative to `base` if the pattern is. A closed folder stands for its own."""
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
