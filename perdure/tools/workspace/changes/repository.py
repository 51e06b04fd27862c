"""A git repository's refs and index, read and set through git's plumbing. No hook runs."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from perdure.core import disk
from perdure.tools.workspace import git

SYMBOLIC = "ref: "
STASH = "refs/stash"

_LARGEST_LOG = 10_000_000

Index = dict[str, list[str]]
"""By path, its entries: mode, object and stage."""


class Repository:
    """A repository whose refs and index are cached, so that a plan can change the cached values.

    Each method raises OSError.
    """

    def __init__(self, environ: Mapping[str, str], git_dir: Path) -> None:
        self._environ, self.git_dir = environ, git_dir

    @cached_property
    def refs(self) -> dict[str, str]:
        """The value of each ref, including `HEAD`."""
        listed = self.run("for-each-ref", "--format=%(refname) %(objectname)%(symref)")
        pairs = (line.split(" ", 1) for line in listed.splitlines())
        refs = {name: value for name, value in pairs if "/" not in value}
        return refs | {"HEAD": _head_in(self.git_dir)}

    @cached_property
    def index(self) -> Index:
        return self.read_index(self.git_dir / "index")

    @property
    def head(self) -> str | None:
        return self.resolve(self.refs.get("HEAD"))

    def resolve(self, value: str | None) -> str | None:
        if value and value.startswith(SYMBOLIC):
            return self.refs.get(value.removeprefix(SYMBOLIC))
        return value

    def other_heads(self) -> dict[str, str]:
        """Returns what the repository's other work trees have checked out, by their git dir."""
        common = git.common_dir(self.git_dir)
        others = (each for each in (common, *common.glob("worktrees/*")) if each != self.git_dir)
        return {str(each): head for each in others if (head := _head_in(each))}

    def read_index(self, file: Path) -> Index:
        index: defaultdict[str, list[str]] = defaultdict(list)
        for line in self.run("ls-files", "--stage", "-z", index=file).split("\0")[:-1]:
            entry, _, path = line.partition("\t")
            index[path].append(entry)
        return dict(index)

    def fingerprint(self, config: str | None) -> str:
        """Returns a hash of the refs, index and config, which `git status` does not change."""
        is_linked = git.common_dir(self.git_dir) != self.git_dir
        refs = {"HEAD": self.refs["HEAD"], "commit": self.head} if is_linked else self.refs
        state = [refs, self.index, config]
        return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()

    def commits(self, tips: Iterable[str | None], excluded: Iterable[str | None]) -> list[str]:
        """Returns the commits reachable from `tips` and from none of `excluded`, newest first."""
        lines = [*filter(None, tips), *(f"^{each}" for each in excluded if each)]
        return self.run("rev-list", "--ignore-missing", "--stdin", lines=lines).split()

    def parents_outside(self, commits: list[str]) -> list[str]:
        listed = self.run("rev-list", "--no-walk", "--parents", "--stdin", lines=commits)
        return sorted(set(listed.split()) - set(commits))

    def paths_in(self, commits: list[str]) -> set[str]:
        options = ("-r", "--root", "-m", "--name-only", "--no-commit-id", "-z")
        return set(self.run("diff-tree", *options, "--stdin", lines=commits).split("\0")[:-1])

    def set_ref(self, name: str, value: str | None, *, expected: str | None) -> None:
        """Sets or deletes a ref.

        The stash's reflog is its list of stashes, which undo restores as a file, so it is kept
        unchanged here.
        """
        log = git.common_dir(self.git_dir) / "logs" / name
        stashes = disk.peek(log, _LARGEST_LOG) if name == STASH and value else b""
        self._update(name, value, expected)
        if stashes:
            disk.write(log, stashes, mode=None)

    def _update(self, name: str, value: str | None, expected: str | None) -> None:
        why = ("-m", "perdure: undo")
        if value is None:
            self.run("update-ref", *why, "--no-deref", "-d", name, self.resolve(expected) or "")
        elif value.startswith(SYMBOLIC):
            self.run("symbolic-ref", *why, name, value.removeprefix(SYMBOLIC))
        else:
            self.run("update-ref", *why, "--no-deref", name, value, self.resolve(expected) or "")

    def set_entries(self, changes: Mapping[str, list[list[str]]]) -> None:
        """Puts back the first of each path's two lists of entries."""
        lines = []
        for path, (old, new) in changes.items():
            lines += [f"0 {'0' * len(entry.split()[1])}\t{path}" for entry in new[:1]]
            lines += [f"{entry}\t{path}" for entry in old]
        self.run("update-index", "-z", "--index-info", lines=lines, end="\0")

    def run(
        self, *arguments: str, lines: Iterable[str] = (), end: str = "\n", index: Path | None = None
    ) -> str:
        environment = git.environment(self._environ) | (
            {"GIT_INDEX_FILE": str(index)} if index else {}
        )
        given = os.fsencode("".join(line + end for line in lines))
        return os.fsdecode(git.run(environment, self.git_dir, *arguments, given=given))


def _head_in(git_dir: Path) -> str:
    return os.fsdecode(disk.peek(git_dir / "HEAD", 4096)).strip()
