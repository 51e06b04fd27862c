"""What a command in a run's worktree may change in the repository that it shares with its owner."""

import re
import stat

_NEW_OBJECT = re.compile(
    r"objects/(pack(/(tmp_\w+|pack-[0-9a-f]+\.\w+))?|[0-9a-f]{2}(/(tmp_\w+|[0-9a-f]+))?)"
)
_LINKS_TO_THE_REPOSITORY = ("gitdir", "commondir", "config.worktree", "locked")


class SharedRepository:
    """It may add objects, move the run's branch, and use the worktree's own HEAD and index."""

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
        """Git goes on if it cannot touch an object, start maintenance, or tidy a folder away."""
        name = path.removeprefix(self._top)
        return name.startswith("objects/") or any(
            file.startswith(f"{name}/") for file in self._branch_files
        )
