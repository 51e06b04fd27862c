"""Matches paths against `protect`. The supervisor imports this, so it imports little."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import takewhile

from perdure.core import disk
from perdure.tools.workspace.changes.record import CACHES


class Globs:
    """Globs and paths are relative to the workspace. What is in a match is a match too."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._globs = {glob: _parts(glob) for glob in globs}

    def match(self, path: str) -> str | None:
        """The first glob that covers the path."""
        names = _parts(path) if self._globs else []
        return next((glob for glob, parts in self._globs.items() if _covers(parts, names)), None)

    def lead_through(self, path: str) -> bool:
        """Whether a glob starts with this folder, so that a symlink there would redirect it."""
        names = _parts(path)
        return any(fixed_part(parts)[: len(names)] == names for parts in self._globs.values())


def fixed_part(parts: Iterable[str]) -> list[str]:
    return list(takewhile(lambda part: {"*", "?", "["}.isdisjoint(part), parts))


def is_cache(path: str) -> bool:
    # Pytest makes its cache under a temporary name.
    return any(name in CACHES or name.startswith("pytest-cache-files-") for name in path.split("/"))


def _parts(path: str) -> list[str]:
    return [name for name in disk.folded(path).split("/") if name not in ("", ".")]


def _covers(parts: list[str], names: list[str]) -> bool:
    used = {0}  # How many of the names the parts so far can stand for.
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
