"""Starts a sandboxed command under the supervisor, where this machine allows that. Blocks."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from perdure.tools import git, protection, sandbox
from perdure.tools.backends import named
from perdure.tools.base import Place
from perdure.tools.changes import storage
from perdure.tools.changes.record import JOURNAL_LOG
from perdure.tools.sensitive import instruction_rules, write_rules
from perdure.tools.sensitive.inventory import user_home
from perdure.tools.workspace import root

_START = Path(__file__).parent / "supervisor" / "start.py"


def is_supervised(place: Place) -> bool:
    return (
        sandbox.uses_bubblewrap(place) and why_unavailable(sandbox.program(place.settings)) is None
    )


def why_no_undo(place: Place) -> tuple[str, str] | None:
    """If its commands cannot be undone: the cause and the fix. Raises ToolError."""
    if place.contract and place.contract.worktree:
        return None  # Their changes go with the run's branch.
    if place.sandbox not in named.LOCAL:
        backend = named.backend(place)
        where = "on the host of" if backend and backend.folder is not None else "through"
        cause = f"they run {where} `{place.sandbox}`, where their changes cannot be recorded"
        return cause, "To undo them, write `sandbox: auto`, on Linux with bubblewrap."
    if place.sandbox == "none":
        cause = "with `sandbox: none`, their changes cannot be told from a person's"
        return cause, "To undo them, write `sandbox: auto`."
    if why := sandbox.why_unavailable(place.settings):
        return "with no sandbox, their changes cannot be told from a person's", why
    if why := why_unavailable(sandbox.program(place.settings)):
        fix = (
            "It needs Linux 5.19 or later, and a container must allow seccomp and process_vm_readv."
        )
        return f"the supervisor that records their changes does not work here ({why})", fix
    return None


@cache
def why_unavailable(bwrap: str) -> str | None:
    """None if a command in this bubblewrap can write a file through the supervisor."""
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        (folder / JOURNAL_LOG).touch()
        rules: object = {"read_only": [], "own_git_dirs": [], "environ": {}}
        probe = sandbox.bare_argv(bwrap, ["/bin/sh", "-c", ': > "$0"', str(folder / "probe")])
        try:
            command = _argv(folder, [folder], 0, rules, probe)
            tried = subprocess.run(command, capture_output=True, timeout=60, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        said = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return (said or "it failed") if tried.returncode else None


def supervised_argv(
    place: Place,
    journal: Path,
    confined: Sequence[str],
    read_only: Iterable[Path],
    *,
    has_model: bool,
) -> list[str]:
    """`confined` is the sandbox's command line, with the workspace mounted read-only.

    With `has_model`, the worker must answer its questions: see `freshness.answering`.
    """
    directories = [git.git_dir(tree) for tree in git.work_trees(root(place))[:1]]
    own = {str(each) for one in directories for each in (one, git.common_dir(one))}
    configs = {f"{each}/{name}" for each in own for name in git.CONFIGS}
    rules: dict[str, object] = {
        "read_only": sorted(set(map(str, read_only)) - configs),
        "own_git_dirs": sorted(own),
        "environ": git.environment(place.settings.environ),
        "sensitive": write_rules.settings(root(place), user_home(place), place.file_access),
        "instructions": instruction_rules.settings(
            root(place), place.instruction_globs, place.file_access
        ),
        "protect": protection.resolved_globs(place),
    }
    if worktree := place.worktree:
        rules["shared"] = [str(worktree.git_dir), str(worktree.own_git_dir), worktree.ref]
    roots = sandbox.writable_folders(place)
    return _argv(journal, roots, storage.room(place.settings), rules, confined, has_model=has_model)


def _argv(
    journal: Path,
    roots: Iterable[Path],
    room: int,
    rules: object,
    confined: Sequence[str],
    *,
    has_model: bool = False,
) -> list[str]:
    settings = {"journal": str(journal), "roots": [*map(str, roots)], "room": room}
    settings |= {"rules": rules, "has_model": has_model, "parent": os.getpid()}
    # Isolated, so that it imports nothing from the workspace, which is its current folder.
    python = [sys.executable, "-I", "-Xutf8", str(_START)]
    return [*python, json.dumps(settings), *confined]
