"""Tells a run's changes in its worktree from what its setup, sources and checks have made."""

import json
import os
from contextlib import suppress
from pathlib import Path

from perdure.tools.workspace.worktrees.state import Worktree, write_json

Listing = dict[str, list[int]]
"""By path from the worktree's top, the status of each file and symlink."""


def scan(worktree: Worktree) -> Listing:
    found: Listing = {}
    folders = [""]
    for prefix in folders:
        with os.scandir(f"{worktree.top}/{prefix}") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{prefix}{entry.name}/")
                    else:
                        found[prefix + entry.name] = _stamp(entry.stat(follow_symlinks=False))
    found.pop(".git", None)
    return found


def read(worktree: Worktree) -> Listing | None:
    """Returns the baseline, or None if the run's own work has not begun."""
    try:
        listing: Listing = json.loads(_file(worktree, "baseline").read_bytes())
    except FileNotFoundError:
        return None
    return listing


def take(worktree: Worktree) -> None:
    if not _file(worktree, "baseline").exists():
        write_json(_file(worktree, "baseline"), scan(worktree))


def differing(before: Listing, after: Listing) -> set[str]:
    return {path for path in before.keys() | after if before.get(path) != after.get(path)}


def before_check(worktree: Worktree) -> None:
    """Notes the run's changes. After a kill, the note from before the first try still holds."""
    if not (note := _file(worktree, "changed")).exists():
        write_json(note, sorted(differing(read(worktree) or {}, scan(worktree))))


def after_check(worktree: Worktree) -> None:
    """Adds to the baseline what the check has changed and the run had not."""
    with suppress(FileNotFoundError):
        own = set(json.loads((note := _file(worktree, "changed")).read_bytes()))
        listing = {path: stamp for path, stamp in scan(worktree).items() if path not in own}
        listing |= {path: stamp for path, stamp in (read(worktree) or {}).items() if path in own}
        write_json(_file(worktree, "baseline"), listing)
        note.unlink()


def _stamp(status: os.stat_result) -> list[int]:
    # A package manager links its cache into other folders too, which changes a file's ctime.
    changed = status.st_ctime_ns if status.st_nlink == 1 else 0
    return [status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino, changed]


def _file(worktree: Worktree, kind: str) -> Path:
    return worktree.top.with_suffix(f".{kind}")
