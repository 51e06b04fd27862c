"""One connection to an MCP server. Every failure is classified here as not sent or unknown."""

import asyncio
import logging
from importlib.metadata import version

import httpx2
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND, Implementation

from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.core.durations import format_duration
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject
from perdure.network.failures import failure_reason, is_untrusted
from perdure.network.transport import GatewayError
from perdure.tools.base import OutcomeUnknown, ToolError, ToolUnavailable
from perdure.tools.mcp import oauth
from perdure.tools.mcp.entries import ToolEntry, entries_of
from perdure.tools.mcp.launch import ServerLaunch, Unauthorized
from perdure.tools.mcp.transports import ServerProcess, ServerRejected, over_http

_MOST_TOOLS = 2_000
_LONGEST_EXCERPT = 600
_EXIT_SECONDS = 1.0
"""Seconds that a server is given to exit by itself."""
_CLIENT_INFO = Implementation(name="perdure", version=version("perdure"))

# These loggers print whole URLs and servers' output, with any secret in them.
logging.getLogger("httpx2").setLevel(logging.WARNING)
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL)


class McpConnection:
    """A connection that starts to connect when it is created, and stays closed after a failure."""

    def __init__(self, launch: ServerLaunch) -> None:
        self.launch = launch
        self.is_open = True
        self._program = ServerProcess(launch)
        self._client: asyncio.Future[Client | Exception] = asyncio.Future()
        self._done = asyncio.Event()
        # The SDK must be entered and left by one task, and each call comes from another.
        self._owner_task = asyncio.create_task(self._hold_open())
        self._closing: asyncio.Task[None] | None = None
        self._listing = asyncio.create_task(self._list())

    async def tools(self) -> list[ToolEntry]:
        """Returns the server's current tools.

        Concurrent callers share one request. Raises ToolError or SignInNeeded.
        """
        if self._listing.done() and self.is_open:
            self._listing = asyncio.create_task(self._list())
        return await self.last_tools()

    async def last_tools(self) -> list[ToolEntry]:
        found = await asyncio.shield(self._listing)
        if isinstance(found, Exception):
            raise found
        return found

    async def is_alive(self) -> bool:
        """Checks that the server still responds.

        A call that found it gone would be left in doubt.
        """
        try:
            await (await self._ready()).list_tools()
        except Exception:
            self.abort()
        return self.is_open

    async def call(self, tool: str, arguments: JsonObject, seconds: float) -> JsonObject:
        """Returns the server's result.

        Raises ToolError or SignInNeeded only if the tool certainly did not run.
        """
        if not self.is_open:
            raise ToolUnavailable(self._message("was being restarted"))
        try:
            async with asyncio.timeout(seconds):
                result = await (await self._ready()).session.call_tool(tool, arguments)
        except Exception as error:
            code = error.code if isinstance(error, MCPError) else None
            if code == INVALID_PARAMS:  # Some servers also send this for their own invalid output.
                return {"isError": True, "content": [{"type": "text", "text": str(error)}]}
            if code == METHOD_NOT_FOUND:
                raise ToolError(self._message(self._describe(error))) from None
            if isinstance(error, OAuthError):  # The SDK raises it only for the call's own POST.
                raise await self._refusal(error) from None
            if code is None or isinstance(error, ConnectionClosedError | SessionNotFoundError):
                self.abort()
            if _was_not_sent(error):
                raise await self._refusal(error) from None
            raise OutcomeUnknown(self._message(self._describe(error))) from None
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    def abort(self) -> None:
        """Kills a server that may be stuck, so that it cannot act after its call was abandoned."""
        self._shut(0)

    async def close(self) -> None:
        await asyncio.shield(self._shut(_EXIT_SECONDS))

    def _shut(self, grace: float) -> asyncio.Task[None]:
        self.is_open = False
        self._closing = self._closing or asyncio.create_task(self._end(grace))
        return self._closing

    async def _end(self, grace: float) -> None:
        self._done.set()
        if not self._client.done():
            self._client.set_result(ToolUnavailable(self._message("was closed while it started")))
            self._owner_task.cancel()
        try:
            await asyncio.wait([self._owner_task], timeout=grace)
            if not self._owner_task.done():
                await asyncio.to_thread(self._program.kill)
                await asyncio.wait([self._owner_task], timeout=_EXIT_SECONDS)
                self._owner_task.cancel()
                await asyncio.wait([self._owner_task], timeout=_EXIT_SECONDS)
        finally:
            await asyncio.to_thread(self._program.clean_up)

    async def _hold_open(self) -> None:
        transport = over_http(self.launch) if self.launch.url else self._program.over_stdio()
        try:
            # A result that breaks its own schema still shows that the call happened.
            async with Client(
                transport, client_info=_CLIENT_INFO, cache=None, validate_tool_results=False
            ) as client:
                self._client.set_result(client)
                await self._done.wait()
        except Exception as error:
            if not self._client.done():
                self._client.set_result(error)
        self.is_open = False

    async def _ready(self) -> Client:
        client = await asyncio.shield(self._client)
        if isinstance(client, Exception):
            raise client
        return client

    async def _list(self) -> list[ToolEntry] | ToolError | SignInNeeded:
        launch = self.launch
        try:
            async with asyncio.timeout(launch.server.start_timeout.total_seconds()):
                listed = await self._pages(await self._ready())
            return await asyncio.to_thread(
                lambda: entries_of(launch.name, launch.masker.data(listed))
            )
        except TimeoutError:
            self.abort()
            limit = format_duration(launch.server.start_timeout)
            fix = f"If it is only slow, raise `mcp.{launch.name}.start_timeout`"
            return ToolUnavailable(self._message(f"did not list its tools within {limit}. {fix}"))
        except Exception as error:
            self.abort()
            return await self._refusal(error)

    async def _pages(self, client: Client) -> list[JsonObject]:
        listed: list[JsonObject] = []
        cursors: list[str | None] = [None]
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursors[-1])
            listed += (
                t.model_dump(mode="json", by_alias=True, exclude_none=True) for t in page.tools
            )
            if len(listed) > _MOST_TOOLS:
                raise ToolError(
                    self._message(f"has over {_MOST_TOOLS:,} tools, which is the limit")
                )
            if not page.next_cursor or page.next_cursor in cursors:
                break
            cursors.append(page.next_cursor)
        return listed

    async def _refusal(self, error: Exception) -> ToolError | SignInNeeded:
        root = _root(error)
        if isinstance(root, OAuthError) and self.launch.connection:
            root = await oauth.explained(self.launch.connection, root)
            if not isinstance(root, SignInNeeded):
                is_passing = isinstance(root, TokenUnavailable)
                return (ToolUnavailable if is_passing else ToolError)(str(root))
        if isinstance(root, ToolError | SignInNeeded):
            return root
        if isinstance(root, ServerRejected) and root.status == 401:
            return Unauthorized(self._message(self._describe(error)), self.launch)
        lasting = isinstance(root, ServerRejected) and root.status != 429
        return (ToolError if lasting else ToolUnavailable)(self._message(self._describe(error)))

    def _describe(self, error: Exception) -> str:
        """Describes an error in a clause that completes "The server …"."""
        match _root(error):
            case ServerRejected(status=429):
                return "answered 429: too many requests"
            case ServerRejected(status=status) if self.launch.signed_in_at:
                return f"answered {status}. Check what the signed-in account may do there"
            case ServerRejected(status=status):
                return f"answered {status}. Check the credentials in its `headers`"
            case httpx2.ProxyError() | GatewayError() as failure:
                return f"cannot be reached: {failure}"
            case httpx2.ConnectError() as failure if is_untrusted(failure):
                return f"cannot be reached: {failure_reason(failure)}"
            case httpx2.ConnectError() | httpx2.ConnectTimeout():
                return "cannot be reached. Check its `url`, and that it is running"
            case TimeoutError():
                return f"did not answer within {format_duration(self.launch.server.timeout)}"
            case ConnectionClosedError() | httpx2.RequestError():
                return "closed the connection"
            case MCPError() as refusal:
                return f"answered with an error: {self._excerpt(refusal.message)}"
            case other:
                return f"failed: {type(other).__name__}: {self._excerpt(str(other))}"

    def _message(self, what: str) -> str:
        # Masking comes first, because a secret that was cut in half would not be recognised.
        stderr = self.launch.masker.text(self._program.stderr).strip()[-_LONGEST_EXCERPT:]
        last = f" Its last output: {one_line(stderr, _LONGEST_EXCERPT)}" if stderr else ""
        return f"The MCP server `{self.launch.name}` {what}.{last}"

    def _excerpt(self, text: str) -> str:
        return one_line(self.launch.masker.text(text), _LONGEST_EXCERPT).rstrip(".")


def _root(error: BaseException) -> BaseException:
    if isinstance(error, BaseExceptionGroup):
        return _root(error.exceptions[0])
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        return error.__cause__
    return error


def _was_not_sent(error: Exception) -> bool:
    root = _root(error)
    if isinstance(
        root, ServerRejected | httpx2.ProxyError | httpx2.ConnectError | httpx2.ConnectTimeout
    ):
        return root.request.method == "POST"  # A GET only resumes the response to a sent call.
    return isinstance(root, SessionNotFoundError)
