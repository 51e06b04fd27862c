"""Decides which of a record's changes to files can be undone without touching anybody else's."""

import re
import stat
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from perdure.tools.workspace import git
from perdure.tools.workspace.changes.items import UndoAction, UndoEntry
from perdure.tools.workspace.changes.record import (
    CACHES,
    WHOLE_FOLDER,
    ChangeRecord,
    FileChange,
    FileVersion,
)
from perdure.tools.workspace.changes.view import WorkspaceView

CHANGED_SINCE = "somebody else has changed it since"
NOT_EMPTY = "it holds files that stay"

_GIT_SCRATCH = re.compile(r"(^|/)(logs|info|hooks)/|^[A-Z]+_[A-Z_]+$|^gc\.")


class FilePlan:
    """The plan for undoing one record's changes to files.

    The constructor does blocking I/O and changes nothing. `begun` are the paths of an undo that was
    interrupted.
    """

    def __init__(
        self, view: WorkspaceView, record: ChangeRecord, begun: Collection[str] = ()
    ) -> None:
        self._view, self._record, self._begun = view, record, begun
        self.changes = {change.path: change for change in record.changes}
        """The last change at each path."""
        self.to_undo: dict[str, FileChange] = {}
        self.left: dict[str, str] = {}
        """The paths that are not undone, each with the reason."""
        self.found: dict[str, FileVersion | None] = {}
        self._is_available = record.saved.is_available()
        for change in self.changes.values():
            if view.remote and _is_folder(change):
                continue
            try:
                self._decide(change)
            except OSError as error:
                self.left[change.path] = error.strerror or str(error)
        self._keep_work_trees()
        self._leave_dependents()

    def leave(self, path: str, why: str) -> None:
        self.to_undo.pop(path, None)
        self.left[path] = why

    def apply_to_view(self) -> None:
        for path, change in self.to_undo.items():
            before = change.before
            if before and before.mode == WHOLE_FOLDER:
                self._view.repositories[path] = self._view.repository(str(change.moved_to))
                before = FileVersion(stat.S_IFDIR)
            elif before and before.is_file and not stat.S_IMODE(before.mode):
                before = before._replace(mode=(self.found[path] or before).mode)
            self._view.planned[path] = before

    def items(self) -> list[UndoEntry]:
        """Lists the plan's entries.

        A folder that is restored or removed whole stands for its contents.
        """
        sources = {c.moved_to for path, c in self.to_undo.items() if c.moved_to != path}
        shown = {p: c for p, c in self.to_undo.items() if self._shows(c, is_source=p in sources)}
        tops = {path for path, change in shown.items() if _is_folder_coming_or_going(change)}
        counts = Counter(
            top for p, c in shown.items() if (top := _top(p, tops)) and not _is_folder(c)
        )
        done = [_item(shown[path], counts[path]) for path in sorted(shown) if not _top(path, tops)]
        left = dict(self.left)
        for change in self._record.changes:
            if self.changes[change.path] is not change:
                part = "only its first change, since " * (change.path in self.to_undo)
                left.setdefault(change.path, part + self._record.why_uncertain)
        explained = {_parent(path) for path in left}
        return done + [
            UndoEntry(
                _name(path),
                UndoAction.LEAVE,
                why,
                is_minor=why == NOT_EMPTY or _is_disposable(path),
            )
            for path, why in sorted(left.items())
            if not (why == NOT_EMPTY and path in explained)
            and not (_is_gits_own(path) and self._is_git_scratch(path))
        ]

    def _is_git_scratch(self, path: str) -> bool:
        """Whether the path is one of git's files that the repository does not need."""
        name = f"/{path}".rpartition("/.git/")[2]
        return _is_folder(self.changes[path]) or bool(_GIT_SCRATCH.search(name))

    def _shows(self, change: FileChange, *, is_source: bool) -> bool:
        before, after = change.before, change.after
        is_only_time = (
            before
            and after
            and before.content
            and (before.mode, before.content) == (after.mode, after.content)
        )
        return not (is_only_time or (is_source and before is None) or _is_gits_own(change.path))

    def _decide(self, change: FileChange) -> None:
        path = change.path
        now = self.found[path] = self._view.version(path)
        is_half_undone = now is None and path in self._begun and change.before is not None
        is_ours = is_half_undone or self._is_as_after(path, now, change.after)
        if not is_ours and self._is_as_before(path, now, change.before):
            return
        if not is_ours and path in self._begun and now and change.before and now.is_folder:
            is_ours = change.before.is_folder  # The folder was created but not yet given its mode.
        if not change.is_certain:
            self.left[path] = self._record.why_uncertain
        elif not is_ours and change.after is None:
            self.left[path] = "somebody else has put something in its place"
        elif not is_ours:
            self.left[path] = CHANGED_SINCE if now else "somebody else has removed it since"
        elif why := self._view.kept.get(path):
            self.left[path] = why
        elif not self._is_available:
            self.left[path] = "the undo data of this call has been removed"
        elif change.before and change.before.is_file and not (change.is_saved or change.moved_to):
            self.left[path] = "its earlier content was not kept"
        else:
            self.to_undo[path] = change

    def _is_as_after(self, path: str, now: FileVersion | None, after: FileVersion | None) -> bool:
        if now is None or after is None:
            return now is after
        if after.mode == WHOLE_FOLDER:
            return now.is_folder and after.content in (
                None,
                after.content and self._fingerprint(path),
            )
        if after.is_folder and now.is_folder and not self.changes[path].before:
            return True
        if None not in (after.modified, now.modified) and after.modified != now.modified:
            return False
        return self._is_alike(path, now, after)

    def _is_as_before(self, path: str, now: FileVersion | None, before: FileVersion | None) -> bool:
        if now is None or before is None:
            return now is before
        if before.mode == WHOLE_FOLDER:
            return now.is_folder and self._view.version(str(self.changes[path].moved_to)) is None
        if before.is_folder and now.is_folder and path not in self._begun:
            return now.mode == before.mode or self.changes[path].after is None
        return self._is_alike(path, now, before)

    def _is_alike(self, path: str, now: FileVersion, known: FileVersion) -> bool:
        """Whether two versions have the same type, permissions and content.

        Permissions of 0 are unknown.
        """
        has_modes = stat.S_IMODE(now.mode) and stat.S_IMODE(known.mode)
        if stat.S_IFMT(now.mode) != stat.S_IFMT(known.mode) or (
            has_modes and now.mode != known.mode
        ):
            return False
        if not known.is_file:
            return now.content == known.content
        if known.content and (digest := self._view.digest(path, now)):
            return digest[:32] == known.content[:32]  # Store format 1 has only the first half.
        return (now.size, now.modified) == (known.size, known.modified)

    def _fingerprint(self, git_dir: str) -> str:
        config = self._view.version(path := f"{git_dir}/config")
        return self._view.repository(git_dir).fingerprint(
            config and self._view.digest(path, config)
        )

    def _keep_work_trees(self) -> None:
        """Leaves the files of a new repository that cannot be removed."""
        trees = tuple(
            path.removesuffix(".git")
            for path in self.left
            if f"/{path}".endswith("/.git") and _is_folder(self.changes[path])
        )
        for path in [path for path in self.to_undo if f"{path}/".startswith(trees)]:
            self.leave(path, "it belongs to a repository that stays")

    def _leave_dependents(self) -> None:
        """Leaves out of the undo whatever depends on something that is left, transitively."""
        self._origins = {
            c.moved_to: p for p, c in self.changes.items() if c.moved_to not in (None, p)
        }
        self._inside: defaultdict[str, set[str]] = defaultdict(set)
        for path in self._view.planned:
            self._inside[_parent(path)].add(path)
        children: defaultdict[str, list[str]] = defaultdict(list)
        for path in self.to_undo:
            children[_parent(path)].append(path)
        pending = sorted(self.to_undo)
        while pending:
            path = pending.pop()
            if path in self.to_undo and (why := self._obstacle(self.to_undo[path])):
                change = self.to_undo[path]
                self.leave(path, why)
                pending += filter(None, (_parent(path), change.moved_to, self._origins.get(path)))
                if change.before and change.before.is_folder:
                    pending += children[path]

    def _obstacle(self, change: FileChange) -> str | None:
        path, before, now = change.path, change.before, self.found[change.path]
        source = change.moved_to
        if source and source != path and source not in self.to_undo and path not in self._begun:
            return f"it was moved to {source}, and cannot be moved back"
        if (origin := self._origins.get(path)) in self.left:
            return f"it cannot be moved back to {origin}"
        is_whole = change.after is not None and change.after.mode == WHOLE_FOLDER
        goes = now and now.is_folder and not is_whole and not (before and before.is_folder)
        if goes and any(self._will_hold(path)):
            return NOT_EMPTY
        if before and not self._will_be_folder(_parent(path)):
            return "its folder is gone"
        return None

    def _will_hold(self, folder: str) -> Iterator[bool]:
        there = (f"{folder}/{name}" for name in self._view.names_in(folder))
        for path in {*there, *self._inside[folder]}:
            if path in self.to_undo:
                yield self.to_undo[path].before is not None
            else:
                yield self._view.planned.get(path, True) is not None

    def _will_be_folder(self, path: str) -> bool:
        if not path or self._view.remote:
            return True
        version = self.to_undo[path].before if path in self.to_undo else self._view.version(path)
        return version is not None and version.is_folder


def _item(change: FileChange, files: int) -> UndoEntry:
    action = UndoAction.REMOVE if change.before is None else UndoAction.RESTORE
    if change.moved_to not in (None, change.path):
        return UndoEntry(change.path, action, f"back from {change.moved_to}")
    if not _is_folder(change):
        return UndoEntry(change.path, action)
    return UndoEntry(
        f"{change.path}/", action, f"{files:,} file{'s' * (files != 1)}" if files else ""
    )


def _name(path: str) -> str:
    tree, is_branch, branch = f"/{path}".rpartition("/.git/refs/heads/")
    if not is_branch:
        return path
    return f"branch {branch} and its commits" + (f" in {tree[1:]}" if tree else "")


def _is_folder(change: FileChange) -> bool:
    version = change.before or change.after
    return version is not None and (version.is_folder or version.mode == WHOLE_FOLDER)


def _is_folder_coming_or_going(change: FileChange) -> bool:
    return _is_folder(change) and None in (change.before, change.after)


def _top(path: str, tops: Collection[str]) -> str | None:
    """Returns the outermost of `tops` that `path` lies in."""
    found = None
    while path := _parent(path):
        found = path if path in tops else found
    return found


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _is_disposable(path: str) -> bool:
    return not set(CACHES).isdisjoint(path.split("/"))


def _is_gits_own(path: str) -> bool:
    """Whether the path is one of git's internal files, such as the last commit message."""
    *folders, name = path.split("/")
    return any(map(git.is_dot_git, folders)) and name != "config"
