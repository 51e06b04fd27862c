"""What a backend is: a way to turn a command into a program of this machine."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from perdure.core.ids import random_id
from perdure.tools.base import Place
from perdure.tools.disk import real
from perdure.tools.process import owner_environment
from perdure.tools.workspace import root

UNATTENDED = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
}


@dataclass(frozen=True)
class Request:
    argv: Sequence[str]
    workspace: Path
    read_only: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    network: bool = False
    name: str = field(default_factory=lambda: f"perdure-{random_id()}")
    scratch: Path | None = None
    """A folder to show as `/tmp`, which lasts for the run or the conversation."""


class Backend(Protocol):
    """Every method may block briefly."""

    confined: bool = False
    """Whether `authority` may let a command run alone."""
    folder: str | None = None
    """The workspace, if it is on another machine."""
    python: str = "python3"
    """On that machine."""

    def command(self, request: Request) -> list[str]: ...

    def clean_up(self, request: Request) -> list[str]:
        """A program that removes what ending the command's own would leave behind."""
        return []

    def unavailable(self) -> str | None:
        """The cause and the fix. It asks no other machine."""
        return None


def find_program(place: Place, name: str) -> str | None:
    found = shutil.which(name, path=_trusted_path(place))
    return found if found and not real(Path(found)).is_relative_to(root(place)) else None


def client_environment(place: Place) -> dict[str, str]:
    """For a backend's own program, which runs unconfined and starts helpers from PATH."""
    return owner_environment(place) | {"PATH": _trusted_path(place)}


def _trusted_path(place: Place) -> str:
    """Without the folders in the workspace, where the model could have put a program."""
    top, own = root(place), place.settings.environ.get("PATH") or os.defpath
    folders = map(Path, f"{place.search_path or ''}{os.pathsep}{own}".split(os.pathsep))
    kept = [str(f) for f in folders if f.is_absolute() and not real(f).is_relative_to(top)]
    return os.pathsep.join(dict.fromkeys(kept)) or os.devnull
