"""Runs a command with its owner's rights, but with Perdure's home hidden.

The functions here do blocking I/O.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from perdure.core.disk import real
from perdure.tools.base import ToolEnvironment
from perdure.tools.files.workspace_paths import root
from perdure.tools.sandbox import bubblewrap, installation, protected_files
from perdure.tools.sandbox.mounts import MountAccess, Plan, access_at, options
from perdure.tools.workspace import git
from perdure.tools.workspace.changes import comparison

_CAP_PERFMON = "38"
"""CAP_PERFMON lets root read the worker's environment. An older libcap lacks its name."""
_WAYS_AROUND_A_MOUNT = ("CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_DAC_READ_SEARCH", _CAP_PERFMON)
_SSH_INCLUDES = Path("/etc/ssh/ssh_config.d")
"""In a user namespace, root's files appear to belong to `nobody`, and ssh then refuses to start."""


def argv_for(tool_env: ToolEnvironment, argv: Sequence[str], *, protects: bool) -> list[str]:
    """Returns the bubblewrap command line.

    With `protects`, the command cannot change the protected files either, or git's hooks and
    config.
    """
    plan = {Path("/"): MountAccess.WRITE, tool_env.settings.folder(): MountAccess.NONE}
    if os.geteuid() and _SSH_INCLUDES.is_dir():
        plan[_SSH_INCLUDES] = MountAccess.NONE
    if worktree := tool_env.worktree:
        if protects:
            plan |= dict.fromkeys((worktree.checkout, worktree.git_dir), MountAccess.READ)
        plan |= dict.fromkeys((worktree.top, worktree.own_git_dir), MountAccess.WRITE)
    if access_at(plan, root(tool_env)) is MountAccess.NONE:
        plan.setdefault(root(tool_env), MountAccess.WRITE)
    for path in map(real, tool_env.protected):
        if access_at(plan, path) is MountAccess.NONE and path.is_file():
            plan[path] = MountAccess.READ
    if protects:
        _protect(tool_env, plan)
    drops = [word for name in _WAYS_AROUND_A_MOUNT for word in ("--cap-drop", name)]
    # The relay in front of Temporal uses the UTS namespace to tell this command from its owner's
    # other programs.
    return [
        bubblewrap.program(tool_env.settings),
        "--unshare-uts",
        *drops,
        *options(plan),
        "--",
        *argv,
    ]


def _protect(tool_env: ToolEnvironment, plan: Plan) -> None:
    guarded = [tool_env.workspace / file for file in tool_env.protected]
    guarded += installation.paths_in(root(tool_env))
    if tool_env.protect:
        guarded += protected_files.matching_protect(tool_env, comparison.scan(tool_env))
    for tree in git.work_trees(root(tool_env))[:1]:
        guarded += [
            *git.controls(git.git_dir(tree)),
            *git.configured_controls(tool_env.settings.environ, tree),
        ]
    for path in sorted(map(real, guarded)):
        if access_at(plan, path) is MountAccess.WRITE and os.path.exists(path):  # noqa: PTH110
            plan[path] = MountAccess.READ
