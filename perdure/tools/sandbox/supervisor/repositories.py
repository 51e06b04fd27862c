"""Tells which git repository a path belongs to, without walking the workspace."""

import os
from collections.abc import Collection
from pathlib import Path

from perdure.tools.workspace import git

MARKS = (".git", "HEAD", "objects", "refs", "commondir")
"""The names that make a folder a work tree or a git dir."""


class Repositories:
    def __init__(self, roots: Collection[str]) -> None:
        self._roots = roots
        self._git_dirs: dict[str, str | None] = {}
        self._work_trees: dict[str, tuple[str, ...]] = {}

    def git_dir_of(self, path: str) -> str | None:
        """The innermost one that `path` lies in."""
        folder = path.rpartition("/")[0]
        if path in self._roots or not folder:
            return None
        if folder not in self._git_dirs:
            is_one = git.is_dot_git(folder.rpartition("/")[2]) or git.is_git_dir(Path(folder))
            self._git_dirs[folder] = folder if is_one else self.git_dir_of(folder)
        return self._git_dirs[folder]

    def work_trees_of(self, path: str) -> tuple[str, ...]:
        """Those below the workspace's top that `path` lies in."""
        folder = path.rpartition("/")[0]
        if folder in self._roots or not folder:
            return ()
        if folder not in self._work_trees:
            own = (folder,) if os.path.lexists(f"{folder}/.git") else ()
            self._work_trees[folder] = own + self.work_trees_of(folder)
        return self._work_trees[folder]

    def changed(self, *paths: str, is_folder: bool = False) -> None:
        """Told of names that come or go. With `is_folder`, all that they hold does too."""
        if is_folder or any(path.rpartition("/")[2] in MARKS for path in paths):
            self._git_dirs.clear()
            self._work_trees.clear()
