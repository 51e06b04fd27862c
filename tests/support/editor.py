"""An editor, made with the ACP SDK's own client."""

import asyncio
import socket
from contextlib import asynccontextmanager

import acp
from acp import schema

from perdure.client import Client
from perdure.config.settings import Settings
from perdure.gateway.acp.agent import AcpAgent
from tests.support.waiting import eventually


class Dialog:
    def __init__(self, **shown):
        vars(self).update(shown)
        self.reply = asyncio.get_running_loop().create_future()

    def choose(self, option):
        outcome = schema.AllowedOutcome(option_id=option, outcome="selected")
        self.reply.set_result(schema.RequestPermissionResponse(outcome=outcome))

    def dismiss(self):
        outcome = schema.DeniedOutcome(outcome="cancelled")
        self.reply.set_result(schema.RequestPermissionResponse(outcome=outcome))

    def fill(self, answer):
        self.reply.set_result(schema.AcceptElicitationResponse(content={"answer": answer}))


class Editor:
    def __init__(self, work):
        self.work, self.session, self.agent = work, None, None
        self.updates, self.dialogs = [], asyncio.Queue()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        return await self._open(Dialog(call=tool_call, options=options))

    async def create_elicitation(self, message, mode, **_):
        return await self._open(Dialog(message=message, form=mode.requested_schema))

    async def _open(self, dialog):
        self.dialogs.put_nowait(dialog)
        return await dialog.reply

    async def dialog(self):
        return await asyncio.wait_for(self.dialogs.get(), 60)

    async def greet(self, agent, *, forms=False):
        self.agent = agent
        form = schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities())
        able = schema.ClientCapabilities(elicitation=form if forms else None)
        return await agent.initialize(acp.PROTOCOL_VERSION, able)

    async def new(self, servers=()):
        made = await self.agent.new_session(cwd=str(self.work), mcp_servers=list(servers))
        self.session = made.session_id

    async def load(self, session):
        self.session = session
        await self.agent.load_session(cwd=str(self.work), session_id=session, mcp_servers=[])

    async def say(self, *blocks):
        """Returns the stop reason."""
        if self.session is None:
            await self.new()
        prompt = [schema.TextContentBlock(text=b) if isinstance(b, str) else b for b in blocks]
        return (await self.agent.prompt(session_id=self.session, prompt=prompt)).stop_reason

    def begin(self, text):
        return asyncio.create_task(self.say(text))

    async def sees(self, text):
        await eventually(lambda: text in self.text())

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(getattr(update.content, "text", "") for update in self.of(kind))

    def calls(self):
        """As they stand after every update."""
        found = {call.tool_call_id: call for call in self.of("tool_call")}
        for update in self.of("tool_call_update"):
            changed = {key: value for key, value in update if value is not None}
            found[update.tool_call_id] = found[update.tool_call_id].model_copy(update=changed)
        return list(found.values())


@asynccontextmanager
async def editing(user, *, forms=False, profile="default"):
    """An editor whose agent is in this process, at the other end of a pair of sockets."""
    client, editor = Client(Settings(user.env, profile), user.name), Editor(user.work)
    ours, theirs = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
    agent = AcpAgent(client)
    serving = asyncio.create_task(acp.run_agent(agent, theirs[1], theirs[0]))
    connection = acp.connect_to_agent(editor, ours[1], ours[0], use_unstable_protocol=forms)
    try:
        await editor.greet(connection, forms=forms)
        yield editor
    finally:
        ours[1].close()
        await serving
        await agent.leave()
        await connection.close()
        theirs[1].close()
        client.store.close()
