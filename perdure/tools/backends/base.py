"""The `Backend` protocol, which turns a command into a command line to run on this machine."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from perdure.core.disk import real
from perdure.core.ids import random_id
from perdure.tools.base import ToolEnvironment
from perdure.tools.files.workspace_paths import root
from perdure.tools.shell.process import owner_environment

UNATTENDED = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
}


@dataclass(frozen=True)
class CommandRequest:
    argv: Sequence[str]
    workspace: Path
    read_only: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    network: bool = False
    name: str = field(default_factory=lambda: f"perdure-{random_id()}")
    scratch: Path | None = None
    """A folder to show as `/tmp`, which lasts for the run or the conversation."""


class Backend(Protocol):
    """A place where commands run, such as a container or another host.

    Every method may block briefly.
    """

    confined: bool = False
    """Whether commands are isolated, so that `authority` may let one run without approval."""
    folder: str | None = None
    """The workspace, if it is on another machine."""
    python: str = "python3"
    """The Python interpreter on that machine."""

    def command(self, request: CommandRequest) -> list[str]: ...

    def clean_up(self, request: CommandRequest) -> list[str]:
        """Returns a command line that removes what killing the command would leave behind."""
        return []

    def unavailable(self) -> str | None:
        """Returns the cause and the fix if the backend cannot work.

        It contacts no other machine.
        """
        return None


def find_program(tool_env: ToolEnvironment, name: str) -> str | None:
    found = shutil.which(name, path=_trusted_path(tool_env))
    return found if found and not real(Path(found)).is_relative_to(root(tool_env)) else None


def client_environment(tool_env: ToolEnvironment) -> dict[str, str]:
    """Returns the variables for a backend's client program.

    It runs unconfined, and starts helpers from PATH.
    """
    return owner_environment(tool_env) | {"PATH": _trusted_path(tool_env)}


def _trusted_path(tool_env: ToolEnvironment) -> str:
    """Returns PATH without the workspace's folders, where the model could put a program."""
    top, own = root(tool_env), tool_env.settings.environ.get("PATH") or os.defpath
    folders = map(Path, f"{tool_env.search_path or ''}{os.pathsep}{own}".split(os.pathsep))
    kept = [str(f) for f in folders if f.is_absolute() and not real(f).is_relative_to(top)]
    return os.pathsep.join(dict.fromkeys(kept)) or os.devnull
