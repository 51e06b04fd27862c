"""Where there is no supervisor: lists what differs after a command, whoever changed it."""

import os
import stat
from collections import deque
from contextlib import suppress

from perdure.tools.base import ToolEnvironment
from perdure.tools.files import workspace_paths
from perdure.tools.workspace.changes.record import FileChange, FileVersion, inode_of

UNSUPERVISED = "it changed while the command ran, and who changed it is not known"
MOST_ENTRIES = 300_000

_OF_GIT = (
    "HEAD",
    "config",
    "config.worktree",
    "commondir",
    "packed-refs",
    "hooks",
    "refs",
    "modules",
    "worktrees",
)
"""The entries of a git dir that are scanned.

The rest change with every `git status`, or are too large to list.
"""

Listing = dict[str, FileVersion]


def scan(tool_env: ToolEnvironment) -> Listing:
    """Lists the status of the workspace's entries, without opening any file.

    This does blocking I/O. Raises OSError if the workspace cannot be read.
    """
    top, home = workspace_paths.root(tool_env), workspace_paths.identity(tool_env.settings.folder())
    found: Listing = {}
    pending = deque([""])
    while pending and len(found) < MOST_ENTRIES:
        prefix = pending.popleft()
        is_git_dir = f"/{prefix}".endswith("/.git/")
        with suppress(*[OSError] * bool(prefix)), os.scandir(f"{top}/{prefix}") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if inode_of(status) == home or (is_git_dir and entry.name not in _OF_GIT):
                        continue
                    found[prefix + entry.name] = FileVersion.of(entry.path, status)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(f"{prefix}{entry.name}/")
    return found


def differences(before: Listing, after: Listing) -> list[FileChange]:
    ends = ((path, before.get(path), after.get(path)) for path in sorted(before.keys() | after))
    return [
        FileChange(path, old, new, is_certain=False)
        for path, old, new in ends
        if (old and old[:4]) != (new and new[:4])
    ]
