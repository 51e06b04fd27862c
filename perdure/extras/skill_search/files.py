"""Collects the files of a downloaded skill in memory, and refuses unsafe paths and sizes."""

from pathlib import PurePosixPath

from perdure.agent.skills.history import LARGEST_FILE
from perdure.agent.skills.install import LARGEST_INSTALL, SkillFile
from perdure.agent.skills.library import CLUTTER, MOST_FILES
from perdure.core.errors import PerdureError
from perdure.core.file_names import comparable
from perdure.core.problems import shown
from perdure.tools.workspace import git

LONGEST_PATH = 200
DEEPEST = 10


class FileSet:
    def __init__(self) -> None:
        self.files: dict[str, SkillFile] = {}
        self._size = 0
        self._taken: dict[str, str] = {}
        """Each path, by its spelling on a disk that ignores case. A folder's ends in a slash."""

    def reserve(self, size: int) -> None:
        """Counts a file's bytes. Call it before they are unpacked."""
        self._size += size
        if not 0 <= size <= LARGEST_FILE:
            raise PerdureError(f"A file is over the limit of {LARGEST_FILE // 10**6} MB.")
        if self._size > LARGEST_INSTALL:
            raise PerdureError(f"It is over the limit of {LARGEST_INSTALL // 10**6} MB.")

    def add(self, name: str, data: bytes, *, executable: bool) -> None:
        """Leaves out what an install from a folder does, such as `.git` and `__pycache__`."""
        path = checked_path(name)
        if any(part in CLUTTER or git.is_dot_git(part) or part[:2] == "._" for part in path.parts):
            return
        folders = [f"{folder}/" for folder in path.parents[:-1]]
        for each in (*folders, str(path)):
            key = comparable(each.rstrip("/")).casefold()
            if each in self.files or self._taken.setdefault(key, each) != each:
                raise PerdureError(f"It has {shown(each.rstrip('/'))} twice.")
        self.files[str(path)] = SkillFile(data, 0o755 if executable else 0o644)
        require_few_files(len(self.files))


def require_few_files(count: int) -> None:
    if count > MOST_FILES:
        raise PerdureError(f"It has over {MOST_FILES:,} files and folders.")


def checked_path(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\\" in name or not path.parts:
        raise PerdureError(f"The path {shown(name)} is not inside the skill's folder.")
    if not name.isprintable() or len(name) > LONGEST_PATH or len(path.parts) > DEEPEST:
        raise PerdureError(
            f"The path {shown(name)} has an unprintable character, or is over the limit of "
            f"{LONGEST_PATH} characters or {DEEPEST} levels."
        )
    return path
