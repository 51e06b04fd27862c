"""Finds the changes of a run that a person has committed since, and so has made their own."""

import os
from contextlib import suppress

from perdure.tools.workspace import git
from perdure.tools.workspace.changes.record import ChangeRecord, is_users_file
from perdure.tools.workspace.changes.view import WorkspaceView

COMMITTED = "somebody else has committed it since"


def committed_since(view: WorkspaceView, record: ChangeRecord) -> dict[str, str]:
    """Returns the record's paths that a person has committed since.

    Undoing these would show as an uncommitted change that reverses the commit. This does blocking
    I/O.
    """
    trees = [] if view.remote else git.work_trees(view.top)
    changes = [c for c in record.changes if is_users_file(c)] if trees else []
    # Times are in seconds, as in git. A moved or deleted file has only the command's time.
    times = {
        c.path: max(record.began, (c.after and c.after.modified) or 0) // 10**9 for c in changes
    }
    if not any(times.values()):
        return {}
    git_dir = git.git_dir(trees[0])
    is_inside = git_dir.is_relative_to(view.top)
    repository = view.repository(str(git_dir.relative_to(view.top) if is_inside else git_dir))
    latest: dict[str, int] = {}
    with suppress(OSError):
        since = f"--max-age={min(filter(None, times.values()))}"
        # What the command itself committed, pulled or checked out does not count.
        tips = [repository.head or "", *(f"^{each.head}" for each in record.git if each.head)]
        options = ("--timestamp", "--no-merges", "--ignore-missing", since, "--stdin")
        for line in reversed(repository.run("rev-list", *options, lines=tips).splitlines()):
            time, commit = line.split()
            latest |= dict.fromkeys(view.paths_in(repository, commit), int(time))
    names = {path: os.path.relpath(view.top / path, trees[0]) for path in times}
    return {
        path: COMMITTED for path, time in times.items() if 0 < time < latest.get(names[path], 0)
    }
