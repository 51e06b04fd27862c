"""One person's place in a conversation, on any surface."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perdure.client.facade import Client
from perdure.client.sessions.conversations import Conversations, check_message
from perdure.client.sessions.remote_user import RemoteUser
from perdure.client.sessions.turn_views import SessionStatus, TurnView
from perdure.core.errors import UsageError
from perdure.core.ids import SessionId
from perdure.core.messages import Image
from perdure.sessions.inbox import BusyMode


@dataclass
class ActiveSession:
    """Its session is made with the first message. Until then, it holds what was chosen for it."""

    client: Client
    workspace: Path
    model: str | None = None
    session: SessionId | None = None
    tools_off: set[str] = field(default_factory=set)
    first_serial: int = 1
    """The turn from which this person has been there."""
    remote: RemoteUser | None = None

    @property
    def talk(self) -> Conversations:
        return Conversations(self.client, self.remote)

    async def send(self, text: str, images: Sequence[Image] = (), *, busy: BusyMode) -> TurnView:
        talk = self.talk
        if self.session is None:
            # First all that could fail, so that no empty session is left behind.
            check_message(text, images)
            talk.usable_model(self.model)
            await self.client.dispatch()
            self.session = await talk.create(
                self.workspace, model=self.model, tools_off=self.tools_off
            )
        return await talk.send(self.session, text, images, busy=busy)

    async def join(self, prefix: str | None) -> None:
        """With no prefix, the session that was used last."""
        talk = self.talk
        row = await talk.row(await talk.find(prefix))
        self.first_serial = await talk.front(row.id)
        self.session, self.workspace = row.id, Path(row.workspace)
        self.model, self.tools_off = row.model, {*row.tools_off}

    def fresh(self) -> "ActiveSession":
        """With the same choices, and no session yet."""
        return ActiveSession(
            self.client, self.workspace, self.model, tools_off={*self.tools_off}, remote=self.remote
        )

    def leave(self) -> None:
        self.session, self.first_serial = None, 1

    def require_session(self) -> SessionId:
        if self.session is None:
            raise UsageError("Nothing has been said in this session yet.", "Send a message first.")
        return self.session

    async def standing(self) -> SessionStatus | None:
        return await self.talk.standing(self.session) if self.session else None

    async def choose_model(self, name: str | None) -> str:
        """None goes back to the profile's."""
        talk = self.talk
        if name and self.remote:
            self.remote.require_model(name, self.client.settings)
        chosen = talk.usable_model(name).name
        if self.session:
            await talk.choose_model(self.session, name)
        self.model = name and chosen
        return chosen

    async def tools(self) -> dict[str, bool]:
        """The profile's, and whether each is on."""
        if self.session:
            self.tools_off = {*(await self.talk.row(self.session)).tools_off}
        allowed = self.talk.tools()
        return {name: name not in self.tools_off for name in allowed}

    async def switch_tool(self, name: str, *, on: bool) -> set[str]:
        named = self.talk.tools_named(name)
        if self.session:
            await self.talk.switch_tool(self.session, name, on=on)
        self.tools_off = self.tools_off - named if on else self.tools_off | named
        return named
