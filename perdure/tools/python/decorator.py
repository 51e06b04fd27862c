"""`@perdure.tool`: what a user writes to make a Python function a tool."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Generic, ParamSpec, TypeVar, overload

from perdure.core.durations import parse_duration
from perdure.tools.base import Tool, ToolError
from perdure.tools.python.declaration import ToolContext, ToolOptions

__all__ = ["Function", "ToolContext", "ToolError", "ToolOptions", "tool"]

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

Span = str | float | timedelta
"""A duration: `"10m"`, a number of seconds, or a timedelta."""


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
        """Returns the `Tool` that runs this function. Raises UsageError."""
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
