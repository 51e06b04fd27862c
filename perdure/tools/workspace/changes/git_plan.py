"""Undoes a command's commits, branches and staged files: all in one repository, or none."""

import os
from collections.abc import Collection
from pathlib import Path

from perdure.tools.workspace import git
from perdure.tools.workspace.changes.items import UndoAction, UndoEntry
from perdure.tools.workspace.changes.record import ChangeRecord, GitChange
from perdure.tools.workspace.changes.repository import STASH, SYMBOLIC
from perdure.tools.workspace.changes.view import WorkspaceView

_KINDS = {"refs/heads/": "branch ", "refs/tags/": "tag ", "refs/remotes/": "remote branch "}
_MOST_COMMITS_NAMED = 5
_TRACKED = "it goes with a commit or a branch that stays"
_SAME_COMMAND = "the same command made a change in git that stays"


class GitPlan:
    """The plan for undoing one repository's changes.

    The constructor does blocking I/O and changes nothing.
    """

    def __init__(
        self, view: WorkspaceView, change: GitChange, own_files: Collection[str] = ()
    ) -> None:
        """`own_files` are the files that the same command changed."""
        self._view, self._change, self._own_files = view, change, own_files
        self._repository = view.repository(change.git_dir)
        self._refs: dict[str, list[str | None]] = {}
        self._entries: dict[str, list[list[str]]] = {}
        self._commit_names: list[str] = []
        self.obstacle = change.obstacle
        try:
            self._decide()
            self.obstacle = self.obstacle or self._why_locked()
        except OSError as error:
            self.obstacle = self.obstacle or str(error)

    def kept_paths(self, record: ChangeRecord) -> dict[str, str]:
        """Returns the files that must stay because their commits do, each with the reason.

        Otherwise the work tree would show those commits reversed.
        """
        if not (self.obstacle and self._change.refs):
            return {}
        tree = self._work_tree()
        paths = {c.path for c in record.changes if c.path.startswith(tree) and c.before != c.after}
        tracked = self._repository.paths_in(self._change.commits) if self._commit_names else set()
        paths |= {tree + path for path in tracked}
        tracked |= self._change.index.keys()
        return {
            path: _TRACKED if path.removeprefix(tree) in tracked else _SAME_COMMAND
            for path in paths
            if not path.endswith(".lock") or ".git/" not in path
        }

    def stash_holds_any_of(self, paths: Collection[str]) -> bool:
        """Whether the undo would drop a stash that the command made of one of these files."""
        if self.obstacle or not self._refs.get(STASH, [None, None])[1]:
            return False
        return any(path.startswith(self._work_tree()) and ".git/" not in path for path in paths)

    def items(self) -> list[UndoEntry]:
        where = f" in {tree.rstrip('/')}" if (tree := self._work_tree()) else ""
        refs = self._change.refs if self.obstacle else self._refs
        found = [(name, UndoAction.REMOVE, "") for name in self._commit_names if refs]
        found += [_describe(name, old) for name, (old, _) in refs.items()]
        if self.obstacle:
            names = [name for name, _, _ in found] or ["git's refs and staged files"]
            return [UndoEntry(name + where, UndoAction.LEAVE, self.obstacle) for name in names]
        if self._entries and not self._refs:
            found.append(("the staged files", UndoAction.RESTORE, ""))
        return [UndoEntry(name + where, action, detail) for name, action, detail in found]

    def apply_to_view(self) -> None:
        if self.obstacle:
            return
        for name, (old, _) in self._refs.items():
            self._repository.refs.pop(name, None)
            self._repository.refs |= {name: old} if old else {}
        for path, (entries, _) in self._entries.items():
            self._repository.index.pop(path, None)
            self._repository.index |= {path: entries} if entries else {}

    def save_commits(self, bundle: Path) -> None:
        """Saves the commits as a bundle, since git forgets a commit that no ref leads to."""
        tips = [name for name, (_, new) in self._refs.items() if new in self._change.commits]
        if tips:
            bundle.parent.mkdir(parents=True, exist_ok=True)
            base = [f"^{each}" for each in self._repository.parents_outside(self._change.commits)]
            self._repository.run("bundle", "create", str(bundle), "--stdin", lines=[*tips, *base])

    def apply(self) -> None:
        """Restores the index and the refs. Each step can be repeated. Raises OSError."""
        if self._entries:
            self._repository.set_entries(self._entries)
        # Deletions first, since a branch `a/b` is in the way of `a`.
        for name, (old, new) in sorted(
            self._refs.items(), key=lambda ref: (bool(ref[1][0]), ref[0] == "HEAD")
        ):
            self._repository.set_ref(name, old, expected=new)

    def _decide(self) -> None:
        repository, change = self._repository, self._change
        if not git.is_git_dir(repository.git_dir):
            self.obstacle = "the repository is gone"
            return
        refs = repository.refs if change.refs else {}
        self._refs = {name: ends for name, ends in change.refs.items() if refs.get(name) != ends[0]}
        if "HEAD" in self._refs and refs["HEAD"] != self._refs["HEAD"][1]:
            del self._refs["HEAD"]  # A person has checked out something else, which stays.
        if self._refs:
            self._commit_names = self._name_commits()
            self.obstacle = self.obstacle or self._why_built_on()
        self._entries = {
            path: ends
            for path, ends in change.index.items()
            if repository.index.get(path, []) == ends[1]
        }

    def _why_locked(self) -> str | None:
        """Returns why a git lock prevents the undo, if one does.

        This is checked first, or the files would be restored while the commit stayed.
        """
        git_dir, top = self._repository.git_dir, self._view.top
        locks = [git_dir / "index.lock"] * bool(self._entries)
        locks += [
            (git_dir if name == "HEAD" else git.common_dir(git_dir)) / f"{name}.lock"
            for name in self._refs
        ]
        for lock in filter(os.path.lexists, locks):
            path = str(lock.relative_to(top) if lock.is_relative_to(top) else lock)
            if path not in self._own_files and self._view.planned.get(path, True):
                return f"git is busy, or has left {path} behind"
        return None

    def _why_built_on(self) -> str | None:
        repository, change = self._repository, self._change
        refs, heads = repository.refs, repository.other_heads()
        for name, (old, new) in self._refs.items():
            if refs.get(name) != new or (name == "HEAD" and repository.head != change.head):
                moved = refs["HEAD"].removeprefix(SYMBOLIC) if name == "HEAD" else name
                return f"somebody else has moved {_name(moved)} since"
            stays_checked_out = refs["HEAD"] == SYMBOLIC + name and "HEAD" not in self._refs
            is_first_commit = refs.keys() == {"HEAD", name} and new in change.commits
            if SYMBOLIC + name in self._foreign(heads) or (
                stays_checked_out and not (old or is_first_commit)
            ):
                return f"somebody else has checked out {_name(name)}"
        if not change.commits:
            return None
        others = {n: v for n, v in (refs | heads).items() if n not in self._refs}
        tips = {name: tip for name, tip in others.items() if not tip.startswith(SYMBOLIC)}
        base, own = repository.parents_outside(change.commits), set(change.commits)
        if own.isdisjoint(repository.commits(tips.values(), base)):
            return None
        name = next(n for n, tip in tips.items() if own & {*repository.commits([tip], base)})
        return f"{_name(name) if name in refs else 'another work tree'} is built on it"

    def _foreign(self, heads: dict[str, str]) -> list[str]:
        """Returns the heads of other work trees, except those that this same undo removes."""
        going = {str(self._view.top / path) for path in self._view.going}
        return [head for git_dir, head in heads.items() if git_dir not in going]

    def _name_commits(self) -> list[str]:
        if not (commits := self._change.commits):
            return []
        listed = self._repository.run(
            *(
                "rev-list",
                "--no-walk=unsorted",
                "--no-commit-header",
                '--format=commit %h "%s"',
                "--stdin",
            ),
            lines=commits[:_MOST_COMMITS_NAMED],
        )
        more = len(commits) - _MOST_COMMITS_NAMED
        return listed.splitlines() + [f"{more:,} earlier commits"] * (more > 0)

    def _work_tree(self) -> str:
        """Returns the repository's work tree as a prefix of workspace paths."""
        git_dir = self._view.top / self._change.git_dir
        tree = (git.pointed_at(git_dir / "gitdir") or git_dir).parent
        is_below = self._view.top in tree.parents
        return f"{os.path.relpath(tree, self._view.top)}/" if is_below else ""


def _describe(name: str, old: str | None) -> tuple[str, UndoAction, str]:
    if old is None:
        return _name(name), UndoAction.REMOVE, ""
    to = _name(old.removeprefix(SYMBOLIC)) if old.startswith(SYMBOLIC) else old[:7]
    return _name(name), UndoAction.RESTORE, f"back to {to}"


def _name(ref: str) -> str:
    if ref == STASH:
        return "the stash"
    kind = next((prefix for prefix in _KINDS if ref.startswith(prefix)), None)
    return _KINDS[kind] + ref.removeprefix(kind) if kind else ref
