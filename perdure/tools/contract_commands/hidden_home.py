"""Runs a command with its owner's rights, but out of reach of Perdure's home. Blocks."""

import os
from collections.abc import Sequence
from pathlib import Path

from perdure.tools import git, guard, installation, sandbox
from perdure.tools.base import Place
from perdure.tools.changes import comparison
from perdure.tools.disk import real
from perdure.tools.mounts import Access, Plan, access_at, options
from perdure.tools.workspace import root

_CAP_PERFMON = "38"
"""It lets root read the worker's environment. An older libcap lacks its name."""
_WAYS_AROUND_A_MOUNT = ("CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_DAC_READ_SEARCH", _CAP_PERFMON)
_SSH_INCLUDES = Path("/etc/ssh/ssh_config.d")
"""In a user namespace root's files seem to be nobody's, and ssh then refuses to start."""


def argv_for(place: Place, argv: Sequence[str], *, protects: bool) -> list[str]:
    """With `protects`, it cannot change the protected files either, or git's hooks and config."""
    plan = {Path("/"): Access.WRITE, place.settings.folder(): Access.NONE}
    if os.geteuid() and _SSH_INCLUDES.is_dir():
        plan[_SSH_INCLUDES] = Access.NONE
    if worktree := place.worktree:
        if protects:
            plan |= dict.fromkeys((worktree.checkout, worktree.git_dir), Access.READ)
        plan |= dict.fromkeys((worktree.top, worktree.own_git_dir), Access.WRITE)
    if access_at(plan, root(place)) is Access.NONE:
        plan.setdefault(root(place), Access.WRITE)
    for path in map(real, place.protected):
        if access_at(plan, path) is Access.NONE and path.is_file():
            plan[path] = Access.READ
    if protects:
        _protect(place, plan)
    drops = [word for name in _WAYS_AROUND_A_MOUNT for word in ("--cap-drop", name)]
    # By this namespace, the relay before Temporal tells it from its owner's other programs.
    return [sandbox.program(place.settings), "--unshare-uts", *drops, *options(plan), "--", *argv]


def _protect(place: Place, plan: Plan) -> None:
    guarded = [place.workspace / file for file in place.protected]
    guarded += installation.paths_in(root(place))
    if place.protect:
        guarded += guard.matching_protect(place, comparison.scan(place))
    for tree in git.work_trees(root(place))[:1]:
        guarded += [
            *git.controls(git.git_dir(tree)),
            *git.configured_controls(place.settings.environ, tree),
        ]
    for path in sorted(map(real, guarded)):
        if access_at(plan, path) is Access.WRITE and os.path.exists(path):  # noqa: PTH110
            plan[path] = Access.READ
