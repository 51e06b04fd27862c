"""Perdure's own git calls for a worktree. They run no hook, filter or signing program."""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from perdure.core.errors import UsageError
from perdure.tools.workspace import git
from perdure.tools.workspace.worktrees.state import FOLDER, Worktree

_SECONDS = 600
_IDENTITY = re.compile(r"GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)")
_SETTINGS = {
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "submodule.recurse": "false",
    "user.useConfigOnly": "true",
}
_NO_FILTER = {"clean": "", "smudge": "", "process": "", "required": "false"}


class Git:
    """Runs git with an explicit git dir, so it follows no `.git` file that a command wrote."""

    def __init__(self, environ: Mapping[str, str], git_dir: Path, lock: int | None = None) -> None:
        identity = {name: value for name, value in environ.items() if _IDENTITY.fullmatch(name)}
        self._environment = git.environment(environ) | identity
        self.git_dir, self._lock = git_dir, lock

    def run(
        self,
        *arguments: str,
        given: Iterable[str] = (),
        tree: Path | None = None,
        index: Path | None = None,
    ) -> str:
        """Returns `output` as text, without its last line end."""
        printed = self.output(*arguments, given=given, tree=tree, index=index)
        return os.fsdecode(printed).removesuffix("\n")

    def output(
        self,
        *arguments: str,
        given: Iterable[str] = (),
        tree: Path | None = None,
        index: Path | None = None,
    ) -> bytes:
        """Runs git, and returns its output.

        A command that touches the files of `tree` needs an `index` too. Raises OSError.
        """
        settings = _SETTINGS | (self._no_filters if tree else {})
        environment = self._environment | git.config_variables(settings)
        if tree:
            environment["GIT_INDEX_FILE"] = str(index)
        return git.run(
            environment,
            self.git_dir,
            *arguments,
            given=os.fsencode("".join(given)),
            tree=tree,
            seconds=_SECONDS,
            # Git inherits the lock, so if it outlives a killed worker, the next one waits for it.
            pass_fds=() if self._lock is None else (self._lock,),
        )

    def find(self, *arguments: str) -> str | None:
        """Returns git's output, or None if it fails."""
        try:
            return self.run(*arguments)
        except OSError:
            return None

    def commit_of(self, name: str) -> str | None:
        return self.find("rev-parse", "--verify", f"{name}^{{commit}}")

    @cached_property
    def _no_filters(self) -> dict[str, str]:
        keys = self.run("config", "--list", "--name-only", "-z").split("\0")
        filters = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
        return {f"{each}.{key}": value for each in filters for key, value in _NO_FILTER.items()}


@contextmanager
def locked(worktree: Worktree) -> Iterator[int]:
    """Holds the lock on all worktrees.

    Git cannot add or remove two worktrees at once, and an activity may overlap its own retry.
    """
    lock = os.open(worktree.settings.folder(FOLDER), os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock
    finally:
        os.close(lock)


def starting_point(worktree: Worktree) -> tuple[Path, str]:
    """Returns the repository's common git dir, and the checked-out commit. Raises UsageError."""
    checkout, source = worktree.checkout, worktree.source
    if not git.work_trees(source):
        raise UsageError(
            f"`worktree` needs a git repository, and {source} is not in one.",
            "Run `git init` there and commit, or remove `worktree`.",
        )
    repository = Git(worktree.settings.environ, git.git_dir(checkout))
    try:
        in_the_way = repository.run("for-each-ref", "--format=%(refname)", "refs/heads/perdure")
    except FileNotFoundError:
        raise UsageError("`worktree` needs git, which is not on PATH.", "Install it.") from None
    except OSError as error:
        raise UsageError(f"The repository in {checkout} cannot be read: {error}.") from None
    if not (base := repository.commit_of("HEAD")):
        raise UsageError(
            f"The repository in {checkout} has no commit to start a worktree from.",
            "Make a first commit.",
        )
    folder = source.relative_to(checkout).as_posix()
    if folder != "." and repository.find("cat-file", "-t", f"{base}:{folder}") != "tree":
        raise UsageError(
            f"Nothing in {source} is committed, so a worktree would not have that folder.",
            "Commit a file in it, or choose another `workspace`.",
        )
    for ref in in_the_way.splitlines():
        if worktree.ref.startswith(f"{ref}/"):
            name = ref.removeprefix("refs/heads/")
            raise UsageError(
                f"Git cannot make a branch under `{name}/` beside the branch `{name}`.",
                f"Rename that one: git branch -m {name} NEW-NAME",
            )
    return git.common_dir(repository.git_dir), base


def committed_file(worktree: Worktree, path: str) -> bytes | None:
    """Returns a file's content in the run's last commit, for as long as git keeps that.

    `path` is relative to the workspace.
    """
    if (state := worktree.read()).commit:
        name = (worktree.workspace / path).relative_to(worktree.top).as_posix()
        with suppress(OSError):
            repository = Git(worktree.settings.environ, Path(state.git_dir))
            return repository.output("cat-file", "blob", f"{state.commit}:{name}")
    return None


def require_identity(worktree: Worktree) -> None:
    repository = Git(worktree.settings.environ, git.git_dir(worktree.checkout))
    if not all(repository.find("var", f"GIT_{who}_IDENT") for who in ("AUTHOR", "COMMITTER")):
        raise UsageError(
            f"Git has no name and email address to commit with in {worktree.checkout}.",
            "Run `git config user.name NAME` and `git config user.email ADDRESS` there.",
        )
