"""Starts a sandboxed command under the supervisor, where this machine allows that.

The functions here do blocking I/O.
"""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from perdure.tools.backends import named
from perdure.tools.base import ToolEnvironment
from perdure.tools.files import protection
from perdure.tools.files.workspace_paths import root
from perdure.tools.sandbox import bubblewrap, forks
from perdure.tools.sensitive import instruction_rules, write_rules
from perdure.tools.sensitive.inventory import user_home
from perdure.tools.workspace import git
from perdure.tools.workspace.changes import storage
from perdure.tools.workspace.changes.record import JOURNAL_LOG


def is_supervised(tool_env: ToolEnvironment) -> bool:
    return (
        bubblewrap.uses_bubblewrap(tool_env)
        and why_unavailable(bubblewrap.program(tool_env.settings)) is None
    )


def why_no_undo(tool_env: ToolEnvironment) -> tuple[str, str] | None:
    """Returns the cause and the fix if the run's commands cannot be undone. Raises ToolError."""
    if tool_env.contract and tool_env.contract.worktree:
        return None  # The changes are undone by deleting the run's branch.
    if tool_env.sandbox not in named.LOCAL:
        backend = named.backend(tool_env)
        where = "on the host of" if backend and backend.folder is not None else "through"
        cause = f"they run {where} `{tool_env.sandbox}`, where their changes cannot be recorded"
        return cause, "To undo them, write `sandbox: auto`, on Linux with bubblewrap."
    if tool_env.sandbox == "none":
        cause = "with `sandbox: none`, their changes cannot be told from a person's"
        return cause, "To undo them, write `sandbox: auto`."
    if why := bubblewrap.why_unavailable(tool_env.settings):
        return "with no sandbox, their changes cannot be told from a person's", why
    if why := why_unavailable(bubblewrap.program(tool_env.settings)):
        fix = (
            "It needs Linux 5.19 or later, and a container must allow seccomp and process_vm_readv."
        )
        return f"the supervisor that records their changes does not work here ({why})", fix
    return None


@cache
def why_unavailable(bwrap: str) -> str | None:
    """Returns why a command in this bubblewrap cannot write through the supervisor, or None."""
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        (folder / JOURNAL_LOG).touch()
        rules: object = {"read_only": [], "own_git_dirs": [], "environ": {}}
        probe = bubblewrap.bare_argv(bwrap, ["/bin/sh", "-c", ': > "$0"', str(folder / "probe")])
        try:
            return forks.check(_argv(folder, [folder], 0, rules, probe))
        except OSError as error:
            return error.strerror or str(error)


def supervised_argv(
    tool_env: ToolEnvironment,
    journal: Path,
    confined: Sequence[str],
    read_only: Iterable[Path],
    *,
    has_model: bool,
) -> list[str]:
    """Returns the arguments with which `forks.spawn` runs `confined` under the supervisor.

    `confined` is the sandbox's command line, with the workspace mounted read-only. With
    `has_model`, the worker must answer the supervisor's questions: see `freshness.answering`.
    """
    directories = [git.git_dir(tree) for tree in git.work_trees(root(tool_env))[:1]]
    own = {str(each) for one in directories for each in (one, git.common_dir(one))}
    configs = {f"{each}/{name}" for each in own for name in git.CONFIGS}
    rules: dict[str, object] = {
        "read_only": sorted(set(map(str, read_only)) - configs),
        "own_git_dirs": sorted(own),
        "environ": git.environment(tool_env.settings.environ),
        "sensitive": write_rules.settings(
            root(tool_env), user_home(tool_env), tool_env.file_access
        ),
        "instructions": instruction_rules.settings(
            root(tool_env), tool_env.instruction_globs, tool_env.file_access
        ),
        "protect": protection.resolved_globs(tool_env),
    }
    if worktree := tool_env.worktree:
        rules["shared"] = [str(worktree.git_dir), str(worktree.own_git_dir), worktree.ref]
    roots = bubblewrap.writable_folders(tool_env)
    return _argv(
        journal, roots, storage.capacity(tool_env.settings), rules, confined, has_model=has_model
    )


def _argv(
    journal: Path,
    roots: Iterable[Path],
    capacity: int,
    rules: object,
    confined: Sequence[str],
    *,
    has_model: bool = False,
) -> list[str]:
    settings = {"journal": str(journal), "roots": [*map(str, roots)], "capacity": capacity}
    settings |= {"rules": rules, "has_model": has_model}
    return [json.dumps(settings), *confined]
