"""Which git repository a path belongs to, and what a worktree's command may change in it."""

import os
import re
import stat
from collections.abc import Collection
from pathlib import Path

from perdure.tools.workspace import git

REPOSITORY_ENTRIES = (".git", "HEAD", "objects", "refs", "commondir")
"""The names that make a folder a work tree or a git dir."""

_NEW_OBJECT = re.compile(
    r"objects/(pack(/(tmp_\w+|pack-[0-9a-f]+\.\w+))?|[0-9a-f]{2}(/(tmp_\w+|[0-9a-f]+))?)"
)
_LINKS_TO_THE_REPOSITORY = ("gitdir", "commondir", "config.worktree", "locked")


class Repositories:
    """Finds the repository of a path without walking the workspace."""

    def __init__(self, roots: Collection[str]) -> None:
        self._roots = roots
        self._git_dirs: dict[str, str | None] = {}
        self._work_trees: dict[str, tuple[str, ...]] = {}

    def git_dir_of(self, path: str) -> str | None:
        """Returns the innermost git dir that `path` lies in."""
        folder = path.rpartition("/")[0]
        if path in self._roots or not folder:
            return None
        if folder not in self._git_dirs:
            is_one = git.is_dot_git(folder.rpartition("/")[2]) or git.is_git_dir(Path(folder))
            self._git_dirs[folder] = folder if is_one else self.git_dir_of(folder)
        return self._git_dirs[folder]

    def work_trees_of(self, path: str) -> tuple[str, ...]:
        """Returns the work trees below the workspace's top that `path` lies in."""
        folder = path.rpartition("/")[0]
        if folder in self._roots or not folder:
            return ()
        if folder not in self._work_trees:
            own = (folder,) if os.path.lexists(f"{folder}/.git") else ()
            self._work_trees[folder] = own + self.work_trees_of(folder)
        return self._work_trees[folder]

    def changed(self, *paths: str, is_folder: bool = False) -> None:
        """Clears the caches if adding or removing these paths could affect a repository.

        With `is_folder`, all that they hold is added or removed too.
        """
        if is_folder or any(path.rpartition("/")[2] in REPOSITORY_ENTRIES for path in paths):
            self._git_dirs.clear()
            self._work_trees.clear()


class SharedRepository:
    """The repository that a run's worktree shares with its owner.

    A command may add objects, move the run's branch, and use the worktree's own HEAD and index.
    """

    def __init__(self, git_dir: str, own_git_dir: str, ref: str) -> None:
        self._top, self._own = f"{git_dir}/", f"{own_git_dir}/"
        self._branch_files = (ref, f"{ref}.lock", f"logs/{ref}")
        self._created: set[str] = set()
        self.branch = ref.removeprefix("refs/heads/")

    def may_create(self, path: str, mode: int) -> bool:
        name = path.removeprefix(self._top)
        if _NEW_OBJECT.fullmatch(name) or name == "packed-refs.lock":
            self._created.add(path)
            return True
        if stat.S_ISDIR(mode) and name.startswith(("refs", "logs")):
            return any(file.startswith(f"{name}/") for file in self._branch_files)
        return self.may_change(path)

    def may_change(self, path: str) -> bool:
        if path.startswith(self._own):
            return path.removeprefix(self._own) not in _LINKS_TO_THE_REPOSITORY
        if not f"{path}/".startswith(self._top) or path in self._created:
            return True
        return path.removeprefix(self._top) in self._branch_files

    def is_optional(self, path: str) -> bool:
        """Whether git carries on if it cannot change this path.

        That is so when it touches an object, starts maintenance, or removes an empty folder.
        """
        name = path.removeprefix(self._top)
        return name.startswith("objects/") or any(
            file.startswith(f"{name}/") for file in self._branch_files
        )
