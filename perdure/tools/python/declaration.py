"""What a Python tool declares, and the context that it is called with."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

from perdure.tools.base import ToolError


@dataclass(frozen=True)
class ToolContext:
    """Given to any parameter of a tool, check or undo that is annotated with this class."""

    key: str = ""
    """The idempotency key, which is the same on every attempt. An undo has its own key."""
    workspace: Path = field(default_factory=Path.cwd)
    """The run's folder. It is not the working directory, which all runs of a worker share."""
    effect_key: str = ""
    """In an undo, the key of the effect that it reverses. Elsewhere the same as `key`."""
    secrets: Callable[[str], str | None] = field(default=os.environ.get, repr=False)
    """Finds a secret by its name."""

    def secret(self, name: str) -> str:
        """Returns a secret's value, which is masked in the result. Raises ToolError if unset."""
        if value := self.secrets(name):
            return value
        raise MissingSecret(
            f"The secret {name} is not set. Set it with `perdure config set {name}`."
        )


class MissingSecret(ToolError):
    pass


@dataclass(frozen=True)
class ToolOptions:
    read_only: bool
    idempotent: bool
    key_lifetime: timedelta
    once_per: str | None
    once_for: timedelta | None
    timeout: timedelta
    trusted: bool = False


class DeclaredFunction(Protocol):
    """A function under `@perdure.tool`, with the check and the undo that are attached to it."""

    function: Callable[..., Any]
    options: ToolOptions
    checker: Callable[..., Any] | None
    undoer: Callable[..., Any] | None
