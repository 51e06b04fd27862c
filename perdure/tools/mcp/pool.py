"""The worker's open connections: one to a server for each run, or for each conversation.

A server keeps state, so no two principals, profiles or jobs ever share one.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

from perdure.connections.errors import SignInNeeded
from perdure.core.errors import PerdureError
from perdure.core.messages import JsonObject
from perdure.tools import shutdown
from perdure.tools.base import ToolEnvironment, ToolError, ToolUnavailable
from perdure.tools.mcp import tool_cache
from perdure.tools.mcp.entries import ToolEntry
from perdure.tools.mcp.launch import ServerLaunch, launch_of, renewing_tokens

if TYPE_CHECKING:
    from perdure.tools.mcp.connection import McpConnection

IDLE_SECONDS = 300.0

_Owner = tuple[str, ...]
_Listed = list[ToolEntry] | ToolError | SignInNeeded


@dataclass(eq=False)
class _PoolEntry:
    owner: _Owner
    connection: "McpConnection"
    users: int = 0
    has_worked: bool = False
    last_used: float = 0
    watcher: asyncio.Task[None] = field(init=False)


_pool: list[_PoolEntry] = []
_asking: dict[tuple[_Owner, str], asyncio.Task[_Listed]] = {}


async def tools(tool_env: ToolEnvironment, server: str) -> list[ToolEntry]:
    """Returns the server's current tools.

    A run asks once for each tool, so callers share a request.
    """
    key = _owner(tool_env), server
    if key not in _asking:
        _asking[key] = asyncio.create_task(_tools(tool_env, server))
        _asking[key].add_done_callback(lambda _: _asking.pop(key))
    found = await asyncio.shield(_asking[key])
    if isinstance(found, Exception):
        raise found
    return found


async def call(
    tool_env: ToolEnvironment,
    server: str,
    tool: str,
    arguments: JsonObject,
    seconds: float,
    *,
    is_read: bool,
) -> JsonObject:
    """Calls a tool within `seconds`. Raises ToolError, SignInNeeded or OutcomeUnknown."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds

    async def attempt() -> JsonObject:
        while True:
            async with _using(tool_env, server) as entry:
                try:
                    # The call gets half of the time or more, or a slow start would leave a doubt.
                    async with asyncio.timeout_at(deadline - seconds / 2):
                        if not await _is_ready(entry, probe=not is_read):
                            continue
                except TimeoutError:
                    if entry.has_worked:
                        entry.connection.abort()
                    cause = f"The MCP server `{server}` was not ready in time."
                    raise ToolUnavailable(cause) from None
                result = await entry.connection.call(tool, arguments, deadline - clock())
                return await asyncio.to_thread(entry.connection.launch.masker.data, result)

    return await renewing_tokens(attempt)


async def close_resources(tool_env: ToolEnvironment) -> None:
    owner = _owner(tool_env)
    await asyncio.gather(*(_close(entry) for entry in _pool if entry.owner == owner))


@shutdown.at_shutdown
async def close_all() -> None:
    await asyncio.gather(*map(_close, _pool))


async def _is_ready(entry: _PoolEntry, *, probe: bool) -> bool:
    """Waits for the connection.

    Returns False if it once worked and has closed, so that a new one is worth a try.
    """
    if not entry.has_worked:
        await _remember(entry, await entry.connection.last_tools())
    elif probe:
        return await entry.connection.is_alive()
    return True


async def _tools(tool_env: ToolEnvironment, server: str, *, may_retry: bool = True) -> _Listed:
    has_worked = False

    async def attempt() -> list[ToolEntry]:
        nonlocal has_worked
        async with _using(tool_env, server) as entry:
            has_worked = entry.has_worked
            await _remember(entry, found := await entry.connection.tools())
            return found

    try:
        return await renewing_tokens(attempt)
    except SignInNeeded as error:
        return error
    except ToolError as error:
        return (
            await _tools(tool_env, server, may_retry=False) if has_worked and may_retry else error
        )


async def _remember(entry: _PoolEntry, found: list[ToolEntry]) -> None:
    """Caches the tools, so that a conversation's next turn sees what the server has now."""
    entry.has_worked = True
    await asyncio.to_thread(tool_cache.keep, entry.connection.launch, found)


@asynccontextmanager
async def _using(tool_env: ToolEnvironment, server: str) -> AsyncIterator[_PoolEntry]:
    launch, owner = await asyncio.to_thread(_launch, tool_env, server), _owner(tool_env)
    entry = next((each for each in _pool if _serves(each, owner, launch)), None)
    if entry is None:
        from perdure.tools.mcp.connection import McpConnection

        _pool.append(entry := _PoolEntry(owner, McpConnection(launch)))
        entry.watcher = asyncio.create_task(_close_when_idle(entry))
    entry.users += 1
    try:
        yield entry
    finally:
        entry.users -= 1
        entry.last_used = asyncio.get_running_loop().time()


def _launch(tool_env: ToolEnvironment, name: str) -> ServerLaunch:
    """Reads the settings on each use, so that a removed server or secret stops working at once."""
    try:
        server = tool_env.settings.config().mcp.get(name)
        if server is None:
            raise ToolError(f"The MCP server `{name}` has been removed.")
        launch = launch_of(name, server, tool_env.settings, tool_env.search_path)
    except PerdureError as error:
        raise ToolError(str(error)) from None
    import_module("perdure.tools.mcp.connection")  # A slow import must stay off the event loop.
    return launch.for_principal(tool_env.principal, tool_env.store) if tool_env.store else launch


def _serves(entry: _PoolEntry, owner: _Owner, launch: ServerLaunch) -> bool:
    own = entry.connection.launch
    same = entry.owner == owner and own.name == launch.name and own.digest == launch.digest
    return same and entry.connection.is_open


def _owner(tool_env: ToolEnvironment) -> _Owner:
    settings = tool_env.settings
    return (
        str(settings.home),
        settings.profile,
        tool_env.principal,
        tool_env.session_id or tool_env.run_id,
    )


async def _close_when_idle(entry: _PoolEntry) -> None:
    clock = asyncio.get_running_loop().time
    while True:
        await asyncio.sleep(IDLE_SECONDS / 10)
        if not entry.users and clock() - entry.last_used >= IDLE_SECONDS:
            return await _close(entry)


async def _close(entry: _PoolEntry) -> None:
    await entry.connection.close()
    with suppress(ValueError):
        _pool.remove(entry)
    entry.watcher.cancel()
