"""Takes out of a command's changes those that cannot be undone file by file.

Git's objects are shared with later commits, its refs get packed, and `git status` rewrites its
index. A tool's cache is of use only as a whole.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from perdure.core import disk
from perdure.tools.sandbox.supervisor.repositories import Repositories
from perdure.tools.workspace import git
from perdure.tools.workspace.changes.record import (
    CACHES,
    WHOLE_FOLDER,
    FileChange,
    FileVersion,
    GitChange,
)
from perdure.tools.workspace.changes.repository import Repository

_ONLY_ADDED_TO = ("objects/", "logs/", "reftable/", "lfs/")

Entries = Mapping[str, list[list[Any]]]
"""A journal's lines other than changes, by kind."""


def separate(
    environ: Mapping[str, str], journal: Path, changes: list[FileChange], entries: Entries
) -> tuple[list[FileChange], list[GitChange]]:
    changes, whole = _with_whole_folders(environ, changes)
    repositories, moved_to = Repositories(()), {change.moved_to for change in changes}
    changes = [c for c in changes if c.path in moved_to or not _is_left_out(c, repositories)]
    found = _git_changes(environ, journal, entries, whole)
    return changes, [each for each in found if each.refs or each.index or each.obstacle]


def _is_left_out(change: FileChange, repositories: Repositories) -> bool:
    git_dir = repositories.git_dir_of(change.path)
    if git_dir is None or change.after is None:
        return False
    name = change.path[len(git_dir) + 1 :]
    if name == "logs/refs/stash":
        return False
    if change.before is None and change.after.is_folder:
        return f"{name}/".startswith((*_ONLY_ADDED_TO, "refs/"))
    # Git touches an object that it is about to use again.
    return name.startswith(_ONLY_ADDED_TO) and (
        change.before is None or not change.is_saved or name.startswith("logs/")
    )


def _with_whole_folders(
    environ: Mapping[str, str], changes: list[FileChange]
) -> tuple[list[FileChange], set[str]]:
    """Collapses each new cache or git dir into one change, plus one for where it was moved from."""
    removed = {
        c.before.inode: c for c in changes if c.before and c.before.is_folder and not c.after
    }
    new = {c.path: c for c in changes if c.before is None and c.after and _is_whole(c)}
    tops = {path: change for path, change in new.items() if not _top_of(path, new)}
    origins = {path: removed.get(c.after.inode) for path, c in tops.items() if c.after}
    sources = {origin.path: path for path, origin in origins.items() if origin}
    inside: dict[str, list[FileChange]] = {path: [] for path in tops}
    mixed = set()
    for change in changes:
        top, source = _top_of(change.path, tops), _top_of(change.path, sources)
        if owner := top or (source and sources[source]):
            inside[owner].append(change)
        destination = change.moved_to and _top_of(change.moved_to, tops)
        # What was deleted from it, or moved into or out of it, must be restored file by file.
        if change.is_saved or (change.moved_to and destination != (source and sources[source])):
            mixed |= {destination, source and sources[source]}
    whole = tops.keys() - mixed
    for path in whole:
        _make_whole(environ, tops[path], origins[path], inside[path])
    dropped = {id(change) for path in whole for change in inside[path]}
    return [change for change in changes if id(change) not in dropped], whole


def _is_whole(change: FileChange) -> bool:
    is_folder = change.after is not None and change.after.is_folder
    return is_folder and (Path(change.path).name in CACHES or git.is_git_dir(Path(change.path)))


def _top_of(path: str, tops: Mapping[str, object]) -> str | None:
    while tops and (path := path.rpartition("/")[0]):
        if path in tops:
            return path
    return None


def _make_whole(
    environ: Mapping[str, str],
    change: FileChange,
    origin: FileChange | None,
    inside: list[FileChange],
) -> None:
    change.after, git_dir = FileVersion(WHOLE_FOLDER), Path(change.path)
    if origin:
        origin.before, origin.moved_to = FileVersion(WHOLE_FOLDER), change.path
    if git_dir.name in CACHES:
        return
    own = {each.path for each in inside if each.is_certain}
    objects = (f"{top}/{name}" for top, _, names in os.walk(git_dir / "objects") for name in names)
    change.is_certain = own.issuperset(objects)
    config = disk.peek(git_dir / "config", git.LARGEST_CONFIG)
    try:
        digest = hashlib.sha256(config).hexdigest() if config else None
        change.after = FileVersion(
            WHOLE_FOLDER, content=Repository(environ, git_dir).fingerprint(digest)
        )
    except OSError:
        change.is_certain = False


def _git_changes(
    environ: Mapping[str, str], journal: Path, entries: Entries, whole: set[str]
) -> list[GitChange]:
    """Returns one change for each repository.

    That of a linked work tree includes shared branches.
    """
    named = {fields[0] for kind in ("ref", "index", "reftable") for fields in entries[kind]}
    kept = sorted(d for d in named - whole if not _top_of(d, dict.fromkeys(whole)))
    owners = {d: d for d in kept if git.is_git_dir(Path(d))}
    for git_dir in list(owners):
        common = str(git.common_dir(Path(git_dir)))
        has_own = any(f[0] == common for f in entries["index"]) or any(
            f[:2] == [common, "HEAD"] for f in entries["ref"]
        )
        if common != git_dir and owners.get(common) == common and not has_own:
            owners[common] = git_dir
    found = {git_dir: GitChange(git_dir) for git_dir in owners.values()}
    pushed: dict[str, str | None] = {}
    for git_dir, name, old, new in entries["ref"]:
        if git_dir not in owners:
            continue
        change = found[owners[git_dir]]
        # A remote-tracking branch shows what the remote has, which an undo does not change.
        if not (name.startswith("refs/remotes/") and new):
            _add_ref(change, name, old, new)
        elif any(new == local for _, local in change.refs.values()):
            pushed.setdefault(name, old)
    for [git_dir] in entries["reftable"]:
        if git_dir in owners:
            found[owners[git_dir]].obstacle = "refs in the reftable format cannot be undone"
    for git_dir, change in found.items():
        numbers = sorted({number for each, number in entries["index"] if each == git_dir})
        try:
            _complete(change, Repository(environ, Path(git_dir)), journal, numbers, pushed)
        except OSError as error:
            change.obstacle = str(error)
    return list(found.values())


def _add_ref(change: GitChange, name: str, old: str | None, new: str | None) -> None:
    first, last = change.refs.get(name, (old, old))
    if last != old and (last or new):  # Removing a packed ref is seen under two locks.
        change.obstacle = f"somebody else moved {name} while the command ran"
    change.refs[name] = [first, new]


def _complete(
    change: GitChange,
    repository: Repository,
    journal: Path,
    indexes: list[int],
    pushed: Mapping[str, str | None],
) -> None:
    """Fills in a change's index entries, head and commits.

    `pushed` has the earlier values of the remote branches that the command pushed to.
    """
    for number in indexes:
        old, new = (repository.read_index(journal / f"index-{number}-{x}") for x in ("old", "new"))
        for path in old.keys() | new.keys():
            if (before := old.get(path, [])) != (after := new.get(path, [])):
                first, last = change.index.get(path, (before, before))
                change.index[path] = [first if last == before else before, after]
    change.index = {path: ends for path, ends in change.index.items() if ends[0] != ends[1]}
    change.refs = {name: ends for name, ends in change.refs.items() if ends[0] != ends[1]}
    if not change.refs:
        return
    refs = repository.refs
    # A person may have gone on from where the command left off. That is not the command's work.
    left = refs | {name: new for name, (_, new) in change.refs.items()}
    head = left.get("HEAD") or ""
    change.head = left.get(head.removeprefix("ref: ")) if head.startswith("ref: ") else head
    earlier = {**refs, **pushed, **{name: old for name, (old, _) in change.refs.items()}}.values()
    with suppress(OSError):
        change.commits = repository.commits(
            (new for _, new in change.refs.values() if new and not new.startswith("ref: ")),
            (old for old in earlier if old and not old.startswith("ref: ")),
        )
