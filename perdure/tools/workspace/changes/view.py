"""The workspace as it is, or as it will be once the undos that were planned so far are done."""

import os
from contextlib import suppress
from pathlib import Path

from perdure.core import disk
from perdure.tools.backends.folders import digest, remote_folder
from perdure.tools.base import ToolEnvironment
from perdure.tools.files import workspace_paths
from perdure.tools.workspace.changes.record import LARGEST_HASHED, FileVersion, digest_of
from perdure.tools.workspace.changes.repository import Repository


class WorkspaceView:
    """Reads the workspace with blocking I/O, as planned undos will leave it.

    Paths are as in a `FileChange`.
    """

    def __init__(self, tool_env: ToolEnvironment) -> None:
        self.tool_env, self.top = tool_env, workspace_paths.root(tool_env)
        self.remote = remote_folder(tool_env)
        self.planned: dict[str, FileVersion | None] = {}
        self.kept: dict[str, str] = {}
        """Paths that must stay as they are, each with the reason."""
        self.going: set[str] = set()
        """The git dirs that the run created."""
        self._commit_paths: dict[str, set[str]] = {}
        self.repositories: dict[str, Repository] = {}

    def version(self, path: str) -> FileVersion | None:
        """Returns what the path holds, or None if nothing.

        Raises OSError if it cannot be examined.
        """
        if path in self.planned:
            return self.planned[path]
        if self.remote:
            found = self.remote.look(path)
            if found.old is None or found.status is None:
                return None
            return FileVersion(
                found.status.mode, len(found.old), found.status.modified, digest(found.old)
            )
        with suppress(FileNotFoundError, NotADirectoryError), self.parent_of(path) as folder:
            name = path.rpartition("/")[2]
            return FileVersion.of(str(self.top / path), os.lstat(name, dir_fd=folder))
        return None

    def digest(self, path: str, version: FileVersion) -> str | None:
        """Returns the file's SHA-256, or None if that is not known, as for a large file."""
        if version.content or path in self.planned or version.size > LARGEST_HASHED:
            return version.content
        with (
            suppress(OSError),
            self.parent_of(path) as folder,
            disk.open_in(folder, path.rpartition("/")[2]) as file,
        ):
            return digest_of(file)
        return None

    def names_in(self, path: str) -> list[str]:
        """Returns the names that are in a folder now, including any that a planned undo removes."""
        with suppress(FileNotFoundError, NotADirectoryError), self.parent_of(f"{path}/_") as folder:
            return os.listdir(folder)
        return []

    def parent_of(self, path: str) -> disk.OpenFolder:
        return disk.parent_of(Path("/") if path.startswith("/") else self.top, self.top / path)

    def repository(self, git_dir: str) -> Repository:
        if git_dir not in self.repositories:
            environ = self.tool_env.settings.environ
            self.repositories[git_dir] = Repository(environ, disk.real(self.top / git_dir))
        return self.repositories[git_dir]

    def paths_in(self, repository: Repository, commit: str) -> set[str]:
        if commit not in self._commit_paths:
            self._commit_paths[commit] = repository.paths_in([commit])
        return self._commit_paths[commit]
