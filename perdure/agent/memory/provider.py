"""External memory providers: what one looks like, and how it is called without trusting it."""

import asyncio
import inspect
import pkgutil
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol

from perdure import plugins
from perdure.core.errors import PerdureError, UsageError
from perdure.core.labels import one_line
from perdure.core.user_code import in_daemon, is_cancelled
from perdure.tools.base import ToolEnvironment
from perdure.tools.python.decorator import Function
from perdure.tools.sensitive.inventory import run_masker


class MemoryProvider(Protocol):
    """One principal's memory under one profile. Any method may be `async`, or left out."""

    def prefetch(self, message: str) -> str | Awaitable[str | None] | None:
        """Returns what is worth recalling for this message."""

    def sync(self, message: str, reply: str) -> Awaitable[None] | None:
        """Receives a turn that has been answered."""

    def tools(self) -> Iterable[Function[..., Any]] | Awaitable[Iterable[Function[..., Any]]]:
        """Returns the provider's `@perdure.tool` functions."""


class MemoryProviderFactory(Protocol):
    """What `memory.provider` names. It is called for each use, so a changed key takes effect."""

    def __call__(
        self, *, principal: str, profile: str, secret: Callable[[str], str | None]
    ) -> MemoryProvider | Awaitable[MemoryProvider]: ...


class MemoryProviderError(PerdureError):
    pass


async def ask(tool_env: ToolEnvironment, method: str, *arguments: str) -> Any:
    """Calls a method of the provider. None if there is no such method. Raises PerdureError."""
    config = tool_env.settings.config().memory
    if config.provider is None:
        return None
    limit, doing = asyncio.timeout(config.timeout), "cannot be loaded"
    try:
        async with limit:
            factory: MemoryProviderFactory = await _call(_factory, tool_env, config.provider)
            provider = await _call(
                factory,
                principal=tool_env.principal,
                profile=tool_env.settings.profile,
                secret=tool_env.settings.get,
            )
            if not any(hasattr(provider, name) for name in ("prefetch", "sync", "tools")):
                raise TypeError("what its factory returns has no prefetch, sync or tools")
            doing = f"failed in {method}"
            function = getattr(provider, method, None)
            return await _call(function, *arguments) if function else None
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if is_cancelled():
            raise
        why, fix = f"{type(error).__name__}: {error}", "Fix it, or unset `memory.provider`."
        if limit.expired():
            why, fix = f"it took over {config.timeout} s", "If it needs more, set `memory.timeout`."
        elif isinstance(error, UsageError):
            why, fix = error.cause, error.fix or fix
        elif isinstance(error, ModuleNotFoundError):
            fix = f"Install it for the Python that runs Perdure, {sys.executable}."
        why = one_line(run_masker(tool_env).text(why), 300).rstrip(".")
        cause = f"The memory provider `{config.provider}` {doing}: {why}."
        raise MemoryProviderError(cause, fix) from None


def _factory(tool_env: ToolEnvironment, name: str) -> MemoryProviderFactory:
    found: MemoryProviderFactory = (
        pkgutil.resolve_name(name)
        if ":" in name
        else plugins.require(tool_env.settings, "memory provider", name, tool_env.project)
    )
    return found


async def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def work() -> Any:
        value = function(*args, **kwargs)
        return list(value) if inspect.isgenerator(value) else value

    return await in_daemon(work, "memory provider")
