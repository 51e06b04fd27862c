"""The session that a person is using, in a terminal, an editor or a chat service."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perdure.client.facade import Client
from perdure.client.runs.views import ApprovalView
from perdure.client.sessions import attachments
from perdure.client.sessions.conversations import Conversations, check_message
from perdure.client.sessions.remote_user import RemoteUser
from perdure.client.sessions.turn_views import SessionStatus, TurnView
from perdure.core.errors import UsageError
from perdure.core.ids import SessionId, derived_id
from perdure.core.messages import Image, JsonObject
from perdure.policy.provenance.messages import own_words
from perdure.sessions import user_calls
from perdure.sessions.inbox import BusyMode
from perdure.store import sessions
from perdure.store.tables import RunRow

_BARE_ANSWERS = {"y", "yes", "ok", "approve", "n", "no", "deny"}


def is_yes_or_no(text: str) -> bool:
    return text.lower().rstrip(".!") in _BARE_ANSWERS


@dataclass
class ActiveSession:
    """The session is made with the first message. Until then this holds its settings."""

    client: Client
    workspace: Path
    model: str | None = None
    session: SessionId | None = None
    tools_off: set[str] = field(default_factory=set)
    first_serial: int = 1
    """The first turn since this person joined the session."""
    remote: RemoteUser | None = None
    speaks: bool = False
    """Replies in a chat service are also sent as voice notes."""

    @property
    def conversations(self) -> Conversations:
        return Conversations(self.client, self.remote)

    async def send(
        self,
        text: str,
        images: Sequence[Image] = (),
        *,
        busy: BusyMode = BusyMode.QUEUE,
        inputs: JsonObject | None = None,
    ) -> TurnView:
        """`inputs` are the calls to make first. By default they read each `@PATH` in the text."""
        conversations = self.conversations
        inputs = await self.files_in(text) if inputs is None else inputs
        if self.session is None:
            # First all that could fail, so that no empty session is left behind.
            check_message(text, images)
            conversations.usable_model(self.model)
            await self.client.dispatch()
            self.session = await conversations.create(
                self.workspace, model=self.model, tools_off=self.tools_off
            )
        return await conversations.send(self.session, text, images, busy=busy, inputs=inputs)

    async def waits_for(self, key: str) -> ApprovalView | None:
        """What the turn waits for this person to answer, as their message `key` arrives."""
        store, session = self.client.store, self.session
        # A message that is a turn already is no answer to a question that came after it.
        own = derived_id(session, key, 0)
        if not session or await store.read(lambda db: db.get(RunRow, own) is not None):
            return None
        for turn in (await store.read(sessions.open_turns, session))[:1]:
            approvals, _ = await self.client.runs.pending(turn.run_id)
            return next((each for each in approvals if each.may_answer), None)
        return None

    async def files_in(self, text: str) -> JsonObject:
        """The inputs of a turn that starts by reading what the person's own words name."""
        files = await asyncio.to_thread(
            attachments.mentioned, own_words(text), self.workspace, only_inside=bool(self.remote)
        )
        return {user_calls.FILES: files} if files and await self.may_use(user_calls.FILES) else {}

    async def skills(self) -> dict[str, str]:
        """Those that this person can call by name here, with their descriptions."""
        may_use = await self.may_use(user_calls.SKILL)
        found = await self.client.skills.list(self.workspace) if may_use else []
        return {skill.name: skill.description for skill in found if not skill.problem}

    async def may_use(self, user_call: str) -> bool:
        return (await self.tools()).get(user_calls.TOOLS[user_call], False)

    async def join(self, prefix: str | None) -> None:
        """With no prefix, the session that was used last."""
        if prefix and self.remote and self.remote.may_change_profile:
            found = await self.client.store.read(sessions.find, self.client.principal, None, prefix)
            others = {*self.client.settings.profiles()} - {self.client.settings.profile}
            if found.profile in others and not found.is_deleted:
                self.use_profile(found.profile)
        conversations = self.conversations
        row = await conversations.row(await conversations.find(prefix))
        self.first_serial = await conversations.current_serial(row.id)
        self.session, self.workspace = row.id, Path(row.workspace)
        self.model, self.tools_off = row.model, {*row.tools_off}

    def use_profile(self, profile: str) -> None:
        """Raises UsageError if there is no such profile."""
        client = self.client.acting_as(self.client.principal, profile)
        client.settings.require_profile()
        client.surface, self.client = self.client.surface, client

    def fresh(self) -> "ActiveSession":
        """A copy with the same settings, and no session yet."""
        return ActiveSession(
            self.client, self.workspace, self.model, tools_off={*self.tools_off}, remote=self.remote
        )

    def leave(self) -> None:
        self.session, self.first_serial = None, 1

    def require_session(self) -> SessionId:
        if self.session is None:
            raise UsageError("Nothing has been said in this session yet.", "Send a message first.")
        return self.session

    async def session_status(self) -> SessionStatus | None:
        return await self.conversations.session_status(self.session) if self.session else None

    async def choose_model(self, name: str | None) -> str:
        """None selects the profile's model."""
        conversations = self.conversations
        if name and self.remote:
            self.remote.require_model(name, self.client.settings)
        chosen = conversations.usable_model(name).name
        if self.session:
            await conversations.choose_model(self.session, name)
        self.model = name and chosen
        return chosen

    async def tools(self) -> dict[str, bool]:
        """The profile's tools, and whether each is on."""
        if self.session:
            self.tools_off = {*(await self.conversations.row(self.session)).tools_off}
        allowed = self.conversations.tools()
        return {name: name not in self.tools_off for name in allowed}

    async def switch_tool(self, name: str, *, on: bool) -> set[str]:
        named = self.conversations.tools_named(name)
        if self.session:
            await self.conversations.switch_tool(self.session, name, on=on)
        self.tools_off = self.tools_off - named if on else self.tools_off | named
        return named
