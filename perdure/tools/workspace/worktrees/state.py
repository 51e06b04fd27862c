"""Where a run's worktree is, and what is remembered about it."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from perdure.config.settings import Settings
from perdure.core import disk
from perdure.tools.workspace import git

FOLDER = "worktrees"


@dataclass
class WorktreeState:
    """A worktree's state. It is kept with the run's undo records, so it outlasts the worktree."""

    git_dir: str = ""
    """The repository's common git dir. It is empty until the worktree's creation begins."""
    base: str = ""
    """The commit that the run started from."""
    is_checked_out: bool = False
    pins: dict[str, str] = field(default_factory=dict)
    """The hashes of the worktree's copies of the contract's scripts."""
    has_ended: bool = False
    commit: str | None = None
    """The tip of the branch that the run left."""
    commits: list[str] = field(default_factory=list)
    """The run's commits that no other ref had, newest first."""
    ignored: list[str] = field(default_factory=list)
    """The files and generated folders that the run wrote, but that git ignores."""


@dataclass(frozen=True)
class Worktree:
    settings: Settings
    run_id: str
    branch: str
    source: Path
    """The workspace that the contract names, in the owner's checkout."""
    checkout: Path
    """The top of that checkout."""

    @classmethod
    def of(cls, settings: Settings, contract: str, run_id: str, source: Path) -> "Worktree":
        checkout = next(iter(git.work_trees(source)), source)
        return cls(settings, run_id, f"perdure/{contract}/{run_id}", source, checkout)

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def top(self) -> Path:
        """The worktree's top folder. Git names the worktree's entry in the repository after it."""
        return disk.real(self.settings.home) / FOLDER / f"perdure-{self.run_id}"

    @property
    def workspace(self) -> Path:
        return self.top / self.source.relative_to(self.checkout)

    @property
    def git_dir(self) -> Path:
        return Path(self.read().git_dir)

    @property
    def own_git_dir(self) -> Path:
        return self.git_dir / "worktrees" / self.top.name

    def copies(self, paths: Iterable[str | Path]) -> list[Path]:
        """Maps the paths that are in the owner's checkout to their copies in the worktree."""
        inside = (path for path in map(Path, paths) if path.is_relative_to(self.checkout))
        return [self.top / path.relative_to(self.checkout) for path in inside]

    def read(self) -> WorktreeState:
        try:
            return WorktreeState(**json.loads(self._state_file.read_bytes()))
        except FileNotFoundError:
            return WorktreeState()

    def write(self, state: WorktreeState) -> None:
        self.settings.folder("undo")
        self._state_file.parent.mkdir(parents=True, exist_ok=True)
        write_json(self._state_file, asdict(state))

    @property
    def _state_file(self) -> Path:
        return self.settings.home / "undo" / "records" / self.run_id / "worktree.json"


def write_json(file: Path, data: object) -> None:
    disk.write(file, json.dumps(data).encode())
