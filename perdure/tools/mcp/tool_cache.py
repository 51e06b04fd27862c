"""Each server's last list of tools, kept on disk so that naming a tool starts no server.

What a server tells someone who has signed in, or must do so, is kept for that principal alone.
"""

import asyncio
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from perdure.config.sections.mcp import McpServer
from perdure.config.settings import Settings
from perdure.connections import local_files
from perdure.connections.errors import SignInNeeded
from perdure.core.ids import PrincipalId, derived_id
from perdure.core.text import write_text
from perdure.tools.base import ToolError
from perdure.tools.mcp.entries import ToolEntry
from perdure.tools.mcp.launch import ServerLaunch, launch_of, renewing_tokens

Answer = list[ToolEntry] | str
"""A server's tools, or why it has none."""

_RETRY_SECONDS = 300
"""Seconds before a server that has never responded is tried again, to keep turns fast."""
_AT_ONCE = 16


class NotSignedIn(str):
    """The answer of a server that wants a sign-in."""


class _CacheEntry(BaseModel):
    source: str
    answer: Answer
    at: float


def recall(
    settings: Settings, name: str, server: McpServer, principal: PrincipalId | None
) -> Answer | None:
    own = _file(settings, name, principal)
    is_personal = server.uses_connections or (server.may_sign_in and own.exists())
    return _read(own if is_personal else _file(settings, name), server)


def keep(launch: ServerLaunch, answer: Answer) -> None:
    """Caches a server's tools or its failure.

    A failure does not replace a list, so a server that is down for a while keeps its tools.
    """
    settings, name, principal = launch.settings, launch.name, launch.principal
    has_tokens = launch.signed_in_at or launch.server.uses_connections
    is_personal = has_tokens or isinstance(answer, NotSignedIn)
    file = _file(settings, name, principal if is_personal else None)
    if principal and not is_personal and isinstance(answer, list):
        forget(settings, name, principal)
    known = _read(file, launch.server)
    if answer == known or (isinstance(answer, str) and isinstance(known, list)):
        return
    kept = _CacheEntry(source=_source(launch.server), answer=answer, at=time.time())
    with suppress(OSError):  # Without a cache, the server is asked again.
        settings.folder()
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text(file, kept.model_dump_json())


def forget(settings: Settings, name: str, principal: PrincipalId | None = None) -> None:
    """Forgets one principal's list, or else every list of the server."""
    others = () if principal else local_files.of_everyone(settings, _personal(settings, name))
    for file in (_file(settings, name, principal), *others):
        file.unlink(missing_ok=True)


def refresh(
    settings: Settings, servers: Mapping[str, McpServer], principal: PrincipalId | None
) -> dict[str, Answer]:
    """Asks the servers for their tools in parallel, and caches the answers.

    This does blocking I/O.
    """

    def one(name: str) -> Answer:
        try:
            with launched(name, servers[name], settings, principal) as launch:
                answer = ask(launch)
        except SignInNeeded as error:
            return NotSignedIn(error)
        except ToolError as error:
            return str(error)  # This is not cached, so a fix takes effect at once.
        # Asked on nobody's behalf, a 401 says nothing of what each person would be told.
        if principal or not servers[name].may_sign_in or isinstance(answer, list):
            keep(launch, answer)
        return answer

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return dict(zip(servers, threads.map(one, servers), strict=True))


@contextmanager
def launched(
    name: str, server: McpServer, settings: Settings, principal: PrincipalId | None
) -> Iterator[ServerLaunch]:
    """How to reach a server outside a run. It opens the store only if a sign-in could be there."""
    launch = launch_of(name, server, settings, None)
    if principal and (server.may_sign_in or server.uses_connections):
        from perdure.store.database import Store

        with closing(Store.open(settings)) as store:
            yield launch.for_principal(principal, store)
    else:
        yield launch


def ask(launch: ServerLaunch) -> Answer:
    """Connects, lists the tools and closes. Call it in a thread that has no event loop."""
    from perdure.tools.mcp.connection import McpConnection

    async def once() -> Answer:
        connection = McpConnection(await asyncio.to_thread(launch.with_current_tokens))
        try:
            return await connection.tools()
        finally:
            await connection.close()

    try:
        return asyncio.run(renewing_tokens(once))
    except SignInNeeded as error:
        return NotSignedIn(error)
    except ToolError as error:
        return str(error)


def _read(file: Path, server: McpServer) -> Answer | None:
    try:
        kept = _parsed(file.read_bytes())
    except (OSError, ValueError):
        return None
    is_stale = isinstance(kept.answer, str) and time.time() - kept.at > _RETRY_SECONDS
    return None if is_stale or kept.source != _source(server) else kept.answer


@lru_cache(maxsize=32)
def _parsed(data: bytes) -> _CacheEntry:
    return _CacheEntry.model_validate_json(data)


def _source(server: McpServer) -> str:
    return derived_id(server.model_dump_json(include={"command", "env", "cwd", "url", "headers"}))


def _file(settings: Settings, name: str, principal: PrincipalId | None = None) -> Path:
    if principal:
        return local_files.folder_of(settings, principal) / _personal(settings, name)
    return settings.profile_folder / "mcp" / f"{name}.json"


def _personal(settings: Settings, name: str) -> str:
    return f"mcp/{settings.profile}/{name}.json"
