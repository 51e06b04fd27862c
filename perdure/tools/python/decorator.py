"""`@perdure.tool`: what a user writes to make a Python function a tool."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, overload

from perdure.core.durations import parse_duration
from perdure.tools.base import Tool, ToolError

__all__ = ["Function", "ToolContext", "ToolError", "ToolOptions", "tool"]

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

Span = str | float | timedelta
"""A duration: `"10m"`, a number of seconds, or a timedelta."""


@dataclass(frozen=True)
class ToolContext:
    """Given to any parameter of a tool, check or undo that is annotated with this class."""

    key: str = ""
    """The same on every attempt at one effect. An undo has a key of its own."""
    workspace: Path = field(default_factory=Path.cwd)
    """The run's folder. It is not the working directory, which all runs of a worker share."""
    effect_key: str = ""
    """In an undo, the key of the effect that it reverses. Elsewhere the same as `key`."""
    secrets: Callable[[str], str | None] = field(default=os.environ.get, repr=False)
    """Finds a secret by its name."""

    def secret(self, name: str) -> str:
        """Its current value, which is masked in the tool's result. Raises ToolError if unset."""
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


class Function(Generic[P, R]):
    """A function that is a tool. Calling it calls the function, with no ledger or approval."""

    def __init__(self, function: Callable[P, R], options: ToolOptions) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.options = options
        self.checker: Callable[..., Any] | None = None
        self.undoer: Callable[..., Any] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def as_tool(self) -> Tool:
        """Raises UsageError."""
        from perdure.tools.python.tool import FunctionTool

        return FunctionTool(self)

    def check(self, checker: F) -> F:
        """Attaches a function that returns the result if the call happened, and None if not.

        It takes any of the tool's arguments, by name.
        """
        self.checker = checker
        return checker

    def undo(self, undoer: F) -> F:
        """Attaches a function that reverses a call.

        It takes any of the tool's arguments by name, and `result`: what the tool returned, as JSON.
        """
        self.undoer = undoer
        return undoer


@overload
def tool(function: Callable[P, R], /) -> Function[P, R]: ...


@overload
def tool(
    *,
    read_only: bool = False,
    idempotent: bool = False,
    key_lifetime: Span = "24h",
    once_per: str | None = None,
    once_for: Span | None = None,
    timeout: Span = "30s",
    trusted: bool = False,
) -> Callable[[Callable[P, R]], Function[P, R]]: ...


def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    read_only: bool = False,
    idempotent: bool = False,
    key_lifetime: Span = "24h",
    once_per: str | None = None,
    once_for: Span | None = None,
    timeout: Span = "30s",
    trusted: bool = False,
) -> Any:
    """Makes a typed function a tool. The options mean what they do in an action.

    Raise `perdure.ToolError` if the call certainly did nothing. Any other exception leaves it
    unknown whether it happened.
    """
    if function is not None and not callable(function):
        raise TypeError("`perdure.tool` takes its options by name, as in `read_only=True`.")
    options = ToolOptions(
        read_only=read_only,
        idempotent=idempotent,
        key_lifetime=_duration("key_lifetime", key_lifetime),
        once_per=once_per,
        once_for=None if once_for is None else _duration("once_for", once_for),
        timeout=_duration("timeout", timeout),
        trusted=trusted,
    )
    decorate = functools.partial(Function, options=options)
    return decorate if function is None else decorate(function)


def _duration(option: str, span: Span) -> timedelta:
    duration = timedelta(seconds=span) if isinstance(span, int | float) else parse_duration(span)
    if duration <= timedelta():
        raise ValueError(f"`{option}` must be longer than zero.")
    return duration
