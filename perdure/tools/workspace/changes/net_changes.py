"""Follows each file through a run's records, from its first version to its last. Reads no file."""

import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

from perdure.core.changed_files import FileStatus
from perdure.tools.workspace.changes.record import (
    WHOLE_FOLDER,
    ChangeRecord,
    FileChange,
    FileVersion,
    is_users_file,
)

Step = tuple[ChangeRecord, Mapping[str, str | None]]
"""A record, and the text that the ledger has of the files as its call left them."""

UNKNOWN = FileVersion(stat.S_IFREG, size=-1)
"""A version of which nothing is known, not even whether there was a file."""


@dataclass(frozen=True)
class ChangeStep:
    """One call's change to one file, which went from `source.path` to `target.path`."""

    step: Step
    source: FileChange
    target: FileChange

    @property
    def before(self) -> FileVersion | None:
        return _file(self.source.before)

    @property
    def after(self) -> FileVersion | None:
        return _file(self.target.after)

    @property
    def keeps_start(self) -> bool:
        """Whether the file's old content is the start of its new content, or all of it."""
        return self.source.moved_to == self.target.path and self.after is not None


@dataclass
class NetChange:
    """Changes to one file, with no change of anybody else's between them."""

    links: list[ChangeStep] = field(default_factory=list)
    follows_other_change: bool = False

    @property
    def before(self) -> FileVersion | None:
        return self.links[0].before

    @property
    def after(self) -> FileVersion | None:
        return self.links[-1].after

    @property
    def old_path(self) -> str:
        return self.links[0].source.path

    @property
    def path(self) -> str:
        return self.links[-1].target.path if self.after else self.old_path

    @property
    def is_certain(self) -> bool:
        return all(link.source.is_certain and link.target.is_certain for link in self.links)

    @property
    def status(self) -> FileStatus:
        if UNKNOWN in (self.before, self.after):
            return "changed"
        if self.before is None or self.after is None:
            return "deleted" if self.before else "added"
        return "modified" if self.path == self.old_path else "moved"

    @property
    def has_same_content(self) -> bool:
        before, after = self.before, self.after
        if before is None or after is None:
            return before is after
        if before.content and after.content:
            return before.content[:32] == after.content[:32] and before.is_file == after.is_file
        return before.size == after.size and all(link.keeps_start for link in self.links)

    @property
    def modes(self) -> tuple[int, int] | None:
        """The old and the new mode, if they are known to differ."""
        old, new = (end.mode if end else 0 for end in (self.before, self.after))
        return (old, new) if stat.S_IMODE(old) and stat.S_IMODE(new) and old != new else None


def net_changes(steps: Sequence[Step]) -> list[NetChange]:
    """Returns each file's net change, sorted by path.

    `steps` are oldest first. A file that ends as it began is left out.
    """
    found: list[NetChange] = []
    latest: dict[str, NetChange] = {}
    for step in steps:
        arrived = {}
        for link in _links(step):
            net = latest.pop(link.source.path, None) if link.before else None
            if net is None or not _continues(net.after, link.before):
                found.append(net := NetChange(follows_other_change=net is not None))
            net.links.append(link)
            if link.after:
                arrived[link.target.path] = net
        latest |= arrived
    changed = (
        net
        for net in _join_replacements(found)
        if net.status == "moved" or net.modes or not net.has_same_content
    )
    return sorted(changed, key=lambda net: net.path)


def names_only(paths: Iterable[str]) -> ChangeRecord:
    """Builds a record of paths alone, for a call whose real record is not available."""
    return ChangeRecord("", [FileChange(path, UNKNOWN, UNKNOWN) for path in paths], _NothingSaved())


class _NothingSaved:
    def is_available(self) -> bool:
        return False

    def open(self, change: FileChange) -> IO[bytes]:
        raise FileNotFoundError(change.path)

    def close(self) -> None:
        pass


def _links(step: Step) -> list[ChangeStep]:
    changes = {c.path: c for c in step[0].changes if is_users_file(c)}
    moves = {p: c.moved_to for p, c in changes.items() if c.moved_to != p and c.moved_to in changes}
    targets, links = set(moves.values()), []
    for path, change in changes.items():
        if path not in moves and path not in targets:
            links.append(ChangeStep(step, change, change))
            continue
        nothing = FileChange(path, None, None)
        if _file(change.before):
            links.append(
                ChangeStep(step, change, changes[str(moves[path])] if path in moves else nothing)
            )
        if _file(change.after) and path not in targets:
            links.append(ChangeStep(step, nothing, change))
    return links


def _join_replacements(found: list[NetChange]) -> list[NetChange]:
    """Joins a deleted file and a new one that ends up in its place into one modified file."""
    deleted = {net.old_path: net for net in found if net.before and not net.after}
    joined = []
    for net in found:
        if net.after and not net.before and (old := deleted.pop(net.path, None)):
            old.links += net.links
        else:
            joined.append(net)
    return joined


def _continues(left: FileVersion | None, met: FileVersion | None) -> bool:
    """Whether one change follows on from another.

    False only if somebody is known to have changed the file in between.
    """
    if left is None or met is None:
        return left is met
    if left.content and met.content:
        return left.content[:32] == met.content[:32]
    return None in (left.modified, met.modified) or left.modified == met.modified


def _file(version: FileVersion | None) -> FileVersion | None:
    return None if version is None or version.is_folder or version.mode == WHOLE_FOLDER else version
