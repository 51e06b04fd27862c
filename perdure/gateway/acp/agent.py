"""The methods that an editor calls. A session of the protocol is a session of Perdure."""

import asyncio
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, cast

import acp
from acp import schema
from temporalio.service import RPCError

from perdure.client import Client
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash.markup import code
from perdure.core.errors import NotFound, PerdureError, UsageError
from perdure.core.ids import short
from perdure.gateway.acp.content import Block
from perdure.gateway.acp.session import EditorSession

_MOST_LISTED = 200
_BUFFER_BYTES = 16 * 1024 * 1024
_NOT_FOUND, _INVALID, _INTERNAL = -32002, -32602, -32603


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Servers = Sequence[_Named] | None


class AcpAgent:
    """The SDK answers "method not found" for each method that is not here."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._has_forms = False
        self._sessions: dict[str, EditorSession] = {}

    def on_connect(self, conn: acp.Client) -> None:
        self._editor = conn

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        elicitation = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = bool(elicitation and elicitation.form)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(
                name="perdure", title="Perdure", version=version("perdure")
            ),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: _Servers = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _as_request_errors():
            session = await self._client.conversations.create(_folder(cwd))
            (await self._join(session, cwd, mcp_servers)).open()
        return schema.NewSessionResponse(session_id=session)

    async def load_session(
        self, session_id: str, cwd: str, mcp_servers: _Servers = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _as_request_errors():
            editor_session = await self._join(session_id, cwd, mcp_servers)
            await editor_session.replay()
            editor_session.open()
        return schema.LoadSessionResponse()

    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: _Servers = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        with _as_request_errors():
            (await self._join(session_id, cwd, mcp_servers)).open()
        return schema.ResumeSessionResponse()

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        with _as_request_errors():
            folder = cwd and str(_folder(cwd))
            found = await self._client.sessions.newest(_MOST_LISTED)
        listed = [
            schema.SessionInfo(
                session_id=each.id,
                cwd=cwd or each.workspace,
                title=each.title,
                updated_at=each.updated_at.isoformat(),
            )
            for each in found
            if not each.is_deleted and folder in (None, each.workspace)
        ]
        return schema.ListSessionsResponse(sessions=listed)

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        """The protocol has this cancel the turn. Merely going away does not."""
        with _as_request_errors():
            await self._session(session_id).cancel()
            await self._sessions.pop(session_id).close()
        return schema.CloseSessionResponse()

    async def prompt(self, session_id: str, prompt: list[Block], **_: Any) -> schema.PromptResponse:
        with _as_request_errors():
            return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if editor_session := self._sessions.get(session_id):
            await editor_session.cancel()

    async def leave(self) -> None:
        await asyncio.gather(
            *(editor_session.close() for editor_session in self._sessions.values())
        )

    async def _join(self, session_id: str, cwd: str, offered: _Servers) -> EditorSession:
        active = ActiveSession(self._client, folder := _folder(cwd))
        await active.join(session_id)
        if active.session != session_id:
            raise NotFound("An editor names a session by its whole id.", f"Use {active.session}.")
        if active.workspace != folder:
            cause = f"Session {short(session_id)} works in {active.workspace}, and not in {folder}."
            raise UsageError(cause, "Open that folder, or start a new session.")
        if earlier := self._sessions.get(session_id):
            await earlier.close()
        self._sessions[session_id] = editor_session = EditorSession(
            self._editor, active, has_forms=self._has_forms
        )
        own = self._client.settings.config().mcp
        if unused := [code(server.name) for server in offered or () if server.name not in own]:
            editor_session.notices.append(
                f"The editor's MCP servers are not used: {', '.join(unused)}. "
                "To give Perdure one, run `perdure mcp add`."
            )
        return editor_session

    def _session(self, session_id: str) -> EditorSession:
        if session_id not in self._sessions:
            raise NotFound(f"Session {session_id[:64]} is not open here.", "Load it first.")
        return self._sessions[session_id]


async def serve(client: Client) -> None:
    """Until standard input ends. Turns that are under way go on."""
    # Whatever a plugin or a library prints must not land between the protocol's lines.
    wire = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        with redirect_stdout(wire):
            reader, writer = await acp.stdio_streams(_BUFFER_BYTES)
    except ValueError:
        raise UsageError(
            "Standard input and output must be pipes.", "See docs/guides/acp.md."
        ) from None
    agent = AcpAgent(client)
    try:
        await acp.run_agent(cast("acp.Agent", agent), writer, reader)
    finally:
        await agent.leave()


def _folder(cwd: str) -> Path:
    if not Path(cwd).is_absolute():
        raise UsageError(f"The working folder `{cwd[:200]}` is not an absolute path.")
    return Path(cwd).resolve()


@contextmanager
def _as_request_errors() -> Iterator[None]:
    """Editors show an error's message, and few show its data."""
    try:
        yield
    except NotFound as error:
        raise acp.RequestError(_NOT_FOUND, str(error)) from None
    except UsageError as error:
        raise acp.RequestError(_INVALID, str(error)) from None
    except PerdureError as error:
        raise acp.RequestError(_INTERNAL, str(error)) from None
    except RPCError as error:
        cause = f"Temporal did not take the request: {error.message}"
        raise acp.RequestError(_INTERNAL, f"{cause} What you asked may be stored.") from None
