"""A run's net change to each file as a unified diff, from whatever still holds the content."""

import difflib
import hashlib
import os
import re
import stat
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

from perdure.core import disk
from perdure.core.changed_files import FileStatus
from perdure.core.labels import printable
from perdure.core.masking import MASK
from perdure.tools.base import ToolEnvironment
from perdure.tools.files import text, workspace_paths
from perdure.tools.sensitive import git_output
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.workspace.changes import storage, trash
from perdure.tools.workspace.changes.generated import generated_folders
from perdure.tools.workspace.changes.net_changes import ChangeStep, NetChange, Step, net_changes
from perdure.tools.workspace.changes.record import FileVersion
from perdure.tools.workspace.worktrees.plumbing import committed_file

LARGEST_COMPARED = 1_000_000
"""The largest version of a file that is compared, in bytes."""
MOST_COMPARED = 50_000_000
"""The most bytes that are compared for one run."""
UNKNOWN_AUTHOR = "Who made this change is not known."

_MOST_ALIGNED = 2000
"""The most changed lines that are compared one by one. Beyond that, difflib can take minutes."""
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class FileDiffView:
    """A run's net change to one file."""

    path: str
    status: FileStatus
    """`added`, `modified`, `deleted`, `moved`, or `changed` for any of those."""
    moved_from: str | None
    is_author_known: bool
    patch: str | None
    """A unified diff. None if the content is the same, or if `note` says why there is none."""
    added: int | None
    removed: int | None
    note: str | None


def diff(
    tool_env: ToolEnvironment, steps: Sequence[Step], encodings: Mapping[str, str]
) -> list[FileDiffView]:
    """Returns each file's diff, with secrets masked and control characters escaped.

    This does blocking I/O.
    """
    differ, changes = _Differ(tool_env, encodings), net_changes(steps)
    generated = generated_folders(net.path for net in changes)
    by_folder = defaultdict(list)
    for net in changes:
        by_folder[generated.get(net.path)].append(net)
    try:
        own = [differ.compare(net) for net in by_folder.pop(None, [])]
        return own + [differ.summarise(str(folder), nets) for folder, nets in by_folder.items()]
    finally:
        for record, _ in steps:
            record.saved.close()


class _Differ:
    def __init__(self, tool_env: ToolEnvironment, encodings: Mapping[str, str]) -> None:
        self._stated = encodings
        self._mask, self._top = run_masker(tool_env).text, workspace_paths.root(tool_env)
        self._trash = trash.batches(tool_env.settings, storage.run_name(tool_env))
        self._encoding = tool_env.settings.config().encoding
        self._bytes_left, self._worktree = MOST_COMPARED, tool_env.worktree

    def summarise(self, folder: str, changes: list[NetChange]) -> FileDiffView:
        [status, *others] = {net.status for net in changes}
        name, is_certain = (
            printable(self._mask(folder), keep=""),
            all(n.is_certain for n in changes),
        )
        note = f"Installed or built files, which are not compared: {len(changes):,}."
        return FileDiffView(
            f"{name}/", "changed" if others else status, None, is_certain, None, None, None, note
        )

    def compare(self, net: NetChange) -> FileDiffView:
        old, new = (printable(self._mask(path), keep="") for path in (net.old_path, net.path))
        moved_from = old if net.status == "moved" else None
        found = FileDiffView(new, net.status, moved_from, net.is_certain, None, None, None, None)
        sides = ("", "") if net.has_same_content else self._sides(net)
        notes = [
            "" if net.is_certain else UNKNOWN_AUTHOR,
            "Somebody else changed it between two calls." * net.follows_other_change,
            "Its mode went from {:o} to {:o}.".format(*net.modes) if net.modes else "",
        ]
        if isinstance(sides, str):
            notes.append(sides)
        else:
            names = (
                f"a/{old}" if net.before else os.devnull,
                f"b/{new}" if net.after else os.devnull,
            )
            lines = _unified(*sides)
            added, removed = (sum(line[0] == sign for line in lines) for sign in "+-")
            patch = "--- {}\n+++ {}\n".format(*names) + printable("".join(lines))
            # A value that was replaced in a credential file is known to no masker any more.
            patch = git_output.masked("", patch)
            found = replace(found, patch=patch if lines else None, added=added, removed=removed)
            if not (lines or net.has_same_content) and net.before and net.after:
                notes.append("Only its line ends, its encoding or a secret may differ.")
        return replace(found, note=" ".join(filter(None, notes)) or None)

    def _sides(self, net: NetChange) -> tuple[str, str] | str:
        """Returns the text before and after, or else why there is none to compare."""
        sizes = [end.size for end in (net.before, net.after) if end]
        if max(sizes) > LARGEST_COMPARED:
            return f"It is too large to compare: {max(sizes):,} bytes."
        if self._bytes_left < 0:
            return f"It was not compared, as the diff has reached {MOST_COMPARED:,} bytes."
        old, new = self._before(net.links, 0), self._after(net.links, len(net.links) - 1)
        size = max(len(old or ""), len(new or ""))
        self._bytes_left -= size
        if size > LARGEST_COMPARED:
            return f"It is too large to compare: over {LARGEST_COMPARED:,} bytes."
        if old is None or new is None:
            side = "earlier and later" if old is new else "earlier" if old is None else "later"
            return f"Its {side} content is not known."
        before, after = (self._text(side, self._stated.get(net.path)) for side in (old, new))
        if before is None or after is None:
            return f"It is binary: {len(old):,} bytes before, and {len(new):,} after."
        return before, after

    def _text(self, side: bytes | str, stated: str | None) -> str | None:
        if isinstance(side, str):
            return self._mask(side)
        document = text.decode(side, stated, self._encoding)
        return self._mask(document.text) if document else None

    def _before(self, links: list[ChangeStep], index: int) -> bytes | str | None:
        """Returns the file's content before the change at `index`.

        It is text if only the ledger has it, which masks secrets and changes line ends.
        """
        for position in range(index, len(links)):
            link, version = links[position], links[index].before
            if version is None or not version.is_file:
                return _without_content(version)
            # A moved or appended file still starts with the old content, so a later call may have
            # it.
            limit = version.size if position > index else LARGEST_COMPARED + 1
            if link.source.is_saved:
                with (
                    suppress(OSError, BadZipFile, zlib.error, EOFError),
                    link.step[0].saved.open(link.source) as file,
                ):
                    return file.read(limit)
            if link.before and (data := self._find(link.source.path, link.before)) is not None:
                return data[:limit]
            if not link.keeps_start:
                return None
            if isinstance(whole := self._left_by(link), bytes):
                return whole[: version.size]
            if whole is not None and link.after and link.after.size == version.size:
                return whole
        return None

    def _after(self, links: list[ChangeStep], index: int) -> bytes | str | None:
        link = links[index]
        stored = link.step[1].get(self._mask(link.target.path))
        if stored and MASK.search(stored):
            return stored  # The worker may know a secret that this process does not.
        if (found := self._left_by(link)) is not None:
            return found
        if link.keeps_start and link.before and link.after and link.before.size == link.after.size:
            earlier = self._after(links, index - 1) if 0 < index < 100 else None
            return self._before(links, index) if earlier is None else earlier
        return None

    def _left_by(self, link: ChangeStep) -> bytes | str | None:
        version, path = link.after, link.target.path
        if version is None or not version.is_file:
            return _without_content(version)
        if (found := self._find(path, version)) is not None:
            return found
        stored = link.step[1].get(self._mask(path))
        is_exact = stored is not None and _has_digest(stored.encode(), version)
        return str(stored).encode() if is_exact else stored

    def _find(self, path: str, version: FileVersion) -> bytes | None:
        for top, file in self._places(path):
            with suppress(OSError):
                status = file.lstat()
                if version.content is None and (
                    (status.st_size, status.st_mtime_ns) != (version.size, version.modified)
                ):
                    continue
                data = disk.read(top, file, LARGEST_COMPARED)
                if version.content is None or _has_digest(data, version):
                    return data
        if self._worktree and version.content:
            committed = committed_file(self._worktree, path)
            return committed if committed is not None and _has_digest(committed, version) else None
        return None

    def _places(self, path: str) -> Iterator[tuple[Path, Path]]:
        yield self._top, self._top / path
        for batch in self._trash:
            yield from ((batch, batch / path), (batch, batch / trash.EARLIER / path))


def _without_content(version: FileVersion | None) -> bytes | None:
    """Returns empty content for a missing file, and the target for a symlink."""
    if version is None:
        return b""
    return os.fsencode(version.content) if stat.S_ISLNK(version.mode) and version.content else None


def _has_digest(data: bytes, version: FileVersion) -> bool:
    return hashlib.sha256(data).hexdigest()[:32] == (version.content or "")[:32]


def _unified(old: str, new: str) -> list[str]:
    """Returns the hunks of a unified diff, without the two header lines."""
    before, after = _LINE.findall(old), _LINE.findall(new)
    if len(set(before) ^ set(after)) <= _MOST_ALIGNED:
        lines = list(difflib.unified_diff(before, after))[2:]
    else:
        spans = (f"{min(1, len(side))},{len(side)}" for side in (before, after))
        lines = ["@@ -{} +{} @@\n".format(*spans)]
        lines += [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    return [
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    ]
