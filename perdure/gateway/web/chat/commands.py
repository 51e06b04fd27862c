"""Runs slash commands, and keeps their latest replies in memory so that a reload shows them."""

import asyncio
from collections import deque
from dataclasses import dataclass, field, replace
from datetime import datetime

from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.pages import ConversationPages
from perdure.client.sessions.slash import COMMANDS, SlashCommands, SlashReply
from perdure.core.clock import now
from perdure.core.ids import SessionId, random_id
from perdure.core.labels import one_line
from perdure.gateway.chat import backoff

_KEPT = 50

_ALL = SlashCommands(COMMANDS)
_CONFINED = SlashCommands(each for each in COMMANDS if each.name != "contract")


@dataclass(frozen=True)
class CommandReply:
    key: str
    line: str
    text: str
    session: SessionId | None
    """The conversation that the command left the person in."""
    after_step: int
    at: datetime = field(default_factory=now)


class CommandLog:
    """One principal's commands."""

    def __init__(self) -> None:
        self._replies: deque[CommandReply] = deque(maxlen=_KEPT)
        self._waiting: set[asyncio.Task[None]] = set()

    def find(self, key: str) -> CommandReply | None:
        return next((each for each in self._replies if each.key == key), None)

    def shown_in(self, session: SessionId) -> list[CommandReply]:
        return [each for each in self._replies if each.session == session and each.text]

    async def run(self, active: ActiveSession, line: str, key: str) -> CommandReply:
        registry = _CONFINED if active.remote and active.remote.is_confined else _ALL
        was_new, answer = active.session is None, await registry.run(active, line)
        if was_new and not active.session and (active.model or active.tools_off):
            # Nothing else would hold these settings until the first message.
            active.session = await active.conversations.create(
                active.workspace, model=active.model, tools_off=active.tools_off
            )
        shown = one_line(active.client.settings.masker().text(line), 100)
        reply = CommandReply(key, shown, answer.text, active.session, await _latest_step(active))
        self._replies.append(reply)
        if answer.later:
            self._waiting.add(task := asyncio.create_task(self._add_later(active, reply, answer)))
            task.add_done_callback(self._waiting.discard)
        return reply

    async def _add_later(
        self, active: ActiveSession, first: CommandReply, answer: SlashReply
    ) -> None:
        step = first.after_step
        while answer.later:
            try:
                answer = await answer.later()
                step = await _latest_step(active)
            except Exception as error:
                answer = SlashReply(backoff.describe_error(error, active.client.settings))
            self._replies.append(
                replace(first, key=random_id(), text=answer.text, after_step=step, at=now())
            )


async def _latest_step(active: ActiveSession) -> int:
    pages = ConversationPages(active.client)
    return await pages.latest_step(active.session) if active.session else 0
