"""Each server's last list of tools, kept on disk so that naming a tool starts no server."""

import asyncio
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from perdure.config.sections.mcp import McpServer
from perdure.config.settings import Settings
from perdure.core.ids import derived_id
from perdure.core.text import write_text
from perdure.tools.base import ToolError
from perdure.tools.mcp.entries import ToolEntry
from perdure.tools.mcp.launch import ServerLaunch, launch_of

Answer = list[ToolEntry] | str
"""A server's tools, or why it has none."""

_RETRY_SECONDS = 300
"""Seconds before a server that has never responded is tried again, to keep turns fast."""
_AT_ONCE = 16


class _CacheEntry(BaseModel):
    source: str
    answer: Answer
    at: float


def recall(settings: Settings, name: str, server: McpServer) -> Answer | None:
    try:
        kept = _parsed(_file(settings, name).read_bytes())
    except (OSError, ValueError):
        return None
    is_stale = isinstance(kept.answer, str) and time.time() - kept.at > _RETRY_SECONDS
    return None if is_stale or kept.source != _source(server) else kept.answer


def keep(settings: Settings, name: str, server: McpServer, answer: Answer) -> None:
    """Caches a server's tools or its failure.

    A failure does not replace a list, so a server that is down for a while keeps its tools.
    """
    known = recall(settings, name, server)
    if answer == known or (isinstance(answer, str) and isinstance(known, list)):
        return
    kept = _CacheEntry(source=_source(server), answer=answer, at=time.time())
    with suppress(OSError):  # Without a cache, the server is asked again.
        settings.folder()
        (file := _file(settings, name)).parent.mkdir(mode=0o700, exist_ok=True)
        write_text(file, kept.model_dump_json())


def forget(settings: Settings, name: str) -> None:
    _file(settings, name).unlink(missing_ok=True)


def refresh(settings: Settings, servers: Mapping[str, McpServer]) -> dict[str, Answer]:
    """Asks the servers for their tools in parallel, and caches the answers.

    This does blocking I/O.
    """

    def one(name: str) -> Answer:
        try:
            launch = launch_of(name, servers[name], settings, None)
        except ToolError as error:
            return str(error)  # This is not cached, so a fix takes effect at once.
        keep(settings, name, servers[name], answer := ask(launch))
        return answer

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return dict(zip(servers, threads.map(one, servers), strict=True))


def ask(launch: ServerLaunch) -> Answer:
    """Connects, lists the tools and closes. Call it in a thread that has no event loop."""
    from perdure.tools.mcp.connection import Connection

    async def once() -> Answer:
        connection = Connection(launch)
        try:
            return await connection.tools()
        except ToolError as error:
            return str(error)
        finally:
            await connection.close()

    return asyncio.run(once())


@lru_cache(maxsize=32)
def _parsed(data: bytes) -> _CacheEntry:
    return _CacheEntry.model_validate_json(data)


def _source(server: McpServer) -> str:
    return derived_id(server.model_dump_json(include={"command", "env", "cwd", "url", "headers"}))


def _file(settings: Settings, name: str) -> Path:
    return settings.profile_folder / "mcp" / f"{name}.json"
