"""Makes a run's worktree, commits its changes, and removes it.

Each step can be repeated after a kill, and raises OSError.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from perdure.core import disk
from perdure.tools.workspace.changes.generated import generated_folders
from perdure.tools.workspace.changes.repository import SYMBOLIC, Repository
from perdure.tools.workspace.changes.trash import Trash
from perdure.tools.workspace.globs import Globs, is_cache
from perdure.tools.workspace.worktrees import baseline
from perdure.tools.workspace.worktrees.plumbing import Git, locked, require_identity, starting_point
from perdure.tools.workspace.worktrees.state import Worktree, WorktreeState


def create(worktree: Worktree) -> None:
    """Creates the run's branch and worktree. Raises UsageError if the repository is unsuitable."""
    with locked(worktree) as lock:
        state = worktree.read()
        if state.is_checked_out or state.has_ended:
            return
        if not state.base:
            git_dir, state.base = starting_point(worktree)
            require_identity(worktree)
            state.git_dir = str(git_dir)
            worktree.write(state)
        git = Git(worktree.settings.environ, Path(state.git_dir), lock)
        _remove(worktree)
        _set_branch(worktree, git, state.base)
        _check_out(worktree, git, lock, worktree.branch)
        state.is_checked_out = True
        worktree.write(state)


def changed_protected(worktree: Worktree, protected: Globs) -> list[str]:
    """Returns the protected files that the run has changed, relative to the workspace."""
    with locked(worktree):
        if worktree.read().has_ended or (before := baseline.read(worktree)) is None:
            return []
        changed = baseline.differing(before, baseline.scan(worktree))
    names = (os.path.relpath(worktree.top / path, worktree.workspace) for path in changed)
    inside = (name for name in names if not name.startswith("../") and not is_cache(name))
    return sorted(filter(protected.match, inside))


def commit(worktree: Worktree, message: str) -> str | None:
    """Commits the run's changes, if it has any, ahead of `finish`, which then keeps that commit."""
    with locked(worktree) as lock:
        state = worktree.read()
        if not state.has_ended and (before := baseline.read(worktree)) is not None:
            git = Git(worktree.settings.environ, Path(state.git_dir), lock)
            _commit(worktree, git, state, before, message)
            _set_branch(worktree, git, state.commit or state.base)
        return state.commit


def finish(worktree: Worktree, message: str) -> WorktreeState:
    """Leaves the branch with the run's changes, or no branch if there are none."""
    with locked(worktree) as lock:
        state = worktree.read()
        if state.base and not state.has_ended:
            git = Git(worktree.settings.environ, Path(state.git_dir), lock)
            if (before := baseline.read(worktree)) is not None:
                _commit(worktree, git, state, before, message)
            if state.commit or not _is_checked_out_elsewhere(worktree):
                _set_branch(worktree, git, state.commit)
        return _end(worktree, state)


def abandon(worktree: Worktree) -> WorktreeState:
    """Moves a worktree that cannot be committed to the trash, whole."""
    with locked(worktree) as lock:
        state = worktree.read()
        if not state.has_ended:
            if worktree.top.exists():
                with disk.parent_of(worktree.top.parent, worktree.top) as folder:
                    trash = Trash(worktree.settings, worktree.run_id)
                    trash.take(folder, worktree.top.name, "worktree")
            git = Git(worktree.settings.environ, Path(state.git_dir), lock)
            with suppress(OSError):  # The repository may be what is broken.
                if (tip := git.commit_of(worktree.ref)) and tip != state.base:
                    state.commit, state.commits = tip, _own_commits(worktree, state, tip)
                elif not _is_checked_out_elsewhere(worktree):
                    _set_branch(worktree, git, None)
        return _end(worktree, state)


def reopen(worktree: Worktree) -> None:
    """Checks the worktree out again, so that a declared undo does not run in the checkout.

    `finish` removes it.
    """
    with locked(worktree) as lock:
        state = worktree.read()
        git = Git(worktree.settings.environ, Path(state.git_dir), lock)
        _remove(worktree)
        if commit := git.commit_of(state.commit or state.base) or git.commit_of(state.base):
            _check_out(worktree, git, lock, "--detach", commit)
        worktree.workspace.mkdir(parents=True, exist_ok=True)


def _check_out(worktree: Worktree, git: Git, lock: int, *what: str) -> None:
    git.run("worktree", "add", "--no-checkout", str(worktree.top), *what)
    own = Git(worktree.settings.environ, worktree.own_git_dir, lock)
    # Git copies the settings of the owner's checkout, such as its being sparse.
    (own.git_dir / "config.worktree").unlink(missing_ok=True)
    own.run("read-tree", "--reset", "-u", "HEAD", tree=worktree.top, index=own.git_dir / "index")


def _commit(
    worktree: Worktree, git: Git, state: WorktreeState, before: baseline.Listing, message: str
) -> None:
    """Commits the run's changes from the files, whatever a command has done to the index."""
    now, index = baseline.scan(worktree), worktree.top.with_suffix(".index")
    changed = {path for path in baseline.differing(before, now) if not is_cache(path)}
    tip = git.commit_of(worktree.ref) or state.base
    earlier = _own_commits(worktree, state, tip)
    committed = _repository(worktree).paths_in(earlier) if earlier else set()

    def with_index(*arguments: str, paths: Iterable[str] = ()) -> str:
        given = (f"{path}\0" for path in sorted(paths))
        return git.run(*arguments, given=given, tree=worktree.top, index=index)

    index.with_suffix(".index.lock").unlink(missing_ok=True)
    with_index("read-tree", state.base)
    with_index("update-index", "--force-remove", "-z", "--stdin", paths=changed - now.keys())
    not_ignored = with_index("ls-files", "--cached", "--others", "--exclude-standard", "-z")
    added = changed & now.keys() & (committed | set(not_ignored.split("\0")))
    with_index("update-index", "--add", "--replace", "-z", "--stdin", paths=added)
    tree = with_index("write-tree")

    trash = Trash(worktree.settings, worktree.run_id)
    # Each night's dependencies and build products would soon fill the trash.
    ignored, generated = changed & now.keys() - added, generated_folders(now)
    mixed = set(map(generated.get, added))
    whole = {path: folder for path, folder in generated.items() if folder not in mixed}
    state.ignored = sorted({whole.get(path, path) for path in ignored})
    for path in sorted(ignored - generated.keys()):
        with disk.parent_of(worktree.top, worktree.top / path) as folder:
            trash.take(folder, path.rpartition("/")[2], path, leave_in_place=True)

    def tree_of(commit: str) -> str:
        return git.run("rev-parse", f"{commit}^{{tree}}")

    is_changed = tree != tree_of(state.base)
    is_descendant = git.find("merge-base", "--is-ancestor", state.base, tip) is not None
    # The model's `git add -A` includes what setup created. Such commits are replaced by a single
    # one.
    takes_in_others = bool(committed & (before.keys() | now.keys()) - changed)
    parent = tip if is_changed and is_descendant and not takes_in_others else state.base
    if earlier and parent != tip:
        trash.folder.mkdir(parents=True, exist_ok=True)
        bundle = trash.folder / "replaced-commits.bundle"
        git.run("bundle", "create", str(bundle), worktree.ref, f"^{state.base}")
    if is_changed:
        making = ("commit-tree", "--no-gpg-sign", "-p", parent, tree)
        state.commit = parent if tree == tree_of(parent) else git.run(*making, given=[message])
        state.commits = _own_commits(worktree, state, state.commit)


def _own_commits(worktree: Worktree, state: WorktreeState, tip: str) -> list[str]:
    repository = _repository(worktree)
    others = (
        value for name, value in repository.refs.items() if name not in ("HEAD", worktree.ref)
    )
    return repository.commits([tip], [state.base, *others])


def _is_checked_out_elsewhere(worktree: Worktree) -> bool:
    heads = (worktree.git_dir, *worktree.git_dir.glob("worktrees/*"))
    return any(
        disk.peek(each / "HEAD", 4096).strip() == os.fsencode(SYMBOLIC + worktree.ref)
        for each in heads
        if each != worktree.own_git_dir
    )


def _set_branch(worktree: Worktree, git: Git, commit: str | None) -> None:
    # A command that was killed leaves its lock, and git does not update a ref that is damaged.
    (git.git_dir / f"{worktree.ref}.lock").unlink(missing_ok=True)
    if not git.commit_of(worktree.ref):
        with suppress(OSError):
            (git.git_dir / worktree.ref).unlink()
    change = (worktree.ref, commit) if commit else ("-d", worktree.ref)
    git.run("update-ref", "-m", f"perdure: run {worktree.run_id}", "--no-deref", *change)


def _end(worktree: Worktree, state: WorktreeState) -> WorktreeState:
    if not state.has_ended:
        state.has_ended = True
        worktree.write(state)
    _remove(worktree)
    return state


def _remove(worktree: Worktree) -> None:
    """Removes the worktree. `git worktree prune` would also remove the owner's stale entries."""
    if worktree.read().git_dir:
        disk.remove_tree(worktree.own_git_dir)
        with suppress(OSError):
            worktree.own_git_dir.parent.rmdir()
    disk.remove_tree(worktree.top)
    for file in worktree.top.parent.glob(f"{worktree.top.name}.*"):
        file.unlink()


def _repository(worktree: Worktree) -> Repository:
    return Repository(worktree.settings.environ, worktree.git_dir)
