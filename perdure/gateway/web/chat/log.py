"""Puts a conversation's steps, the ends of its turns and the replies to commands in order."""

import json
import re
from dataclasses import dataclass

from perdure.client import Client
from perdure.client.results.inbox import InboxItem
from perdure.client.sessions.pages import (
    STEPS_IN_A_PAGE,
    ConversationPage,
    ConversationPages,
    EndedTurn,
)
from perdure.client.sessions.slash.contract_command import as_typed
from perdure.client.sessions.steps import StepView
from perdure.contracts.model import REMINDER_PREFIX
from perdure.core.ids import SessionId
from perdure.core.messages import Image, JsonObject, Message
from perdure.gateway.web.cards import ApprovalCard, DoubtCard
from perdure.gateway.web.chat.commands import CommandLog, CommandReply

_ATTACHED = re.compile(r"^\[Attached, in the workspace: (\S+)\]$", re.MULTILINE)
_LONGEST_ARGUMENT = 2000
_NEWS_SEARCHED = 20
_NEWS_SHOWN = 3

Entry = tuple[str, int, StepView | EndedTurn | CommandReply]
"""Its kind, and the step that it is or follows."""


@dataclass(frozen=True)
class Log:
    session: SessionId
    page: ConversationPage
    entries: list[Entry]
    asks: list[ApprovalCard]
    rulings: list[DoubtCard]
    news: list[InboxItem]

    page_size = STEPS_IN_A_PAGE

    @staticmethod
    def as_sent(message: str) -> tuple[str, list[str]]:
        """What the person typed, and the paths of the files that came with it."""
        return _ATTACHED.sub("", as_typed(message)).strip(), _ATTACHED.findall(message)

    @staticmethod
    def images_in(message: Message) -> list[Image]:
        return [part for part in message.parts if isinstance(part, Image)]

    @staticmethod
    def clipped(arguments: JsonObject) -> dict[str, str]:
        texts = {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in arguments.items()
        }
        return {
            name: text[:_LONGEST_ARGUMENT] + " …" * (len(text) > _LONGEST_ARGUMENT)
            for name, text in texts.items()
        }

    @staticmethod
    def is_reminder(item: InboxItem) -> bool:
        return item.contract.startswith(REMINDER_PREFIX)


async def read(
    client: Client,
    commands: CommandLog,
    session: SessionId,
    *,
    first: int | None = None,
    last: int | None = None,
) -> Log:
    page = await ConversationPages(client).page(session, first=first, last=last)
    replies = [r for r in commands.shown_in(session) if page.first <= r.after_step <= page.last]
    timed: list[tuple[float, Entry]] = [
        *((0, ("step", step.number, step)) for step in page.steps),
        *((end.sent_at.timestamp(), ("end", end.after_step, end)) for end in page.ended),
        *((reply.at.timestamp(), ("command", reply.after_step, reply)) for reply in replies),
    ]
    approvals, doubts = (page.now.approvals, page.now.doubts) if page.now else ([], [])
    return Log(
        session,
        page,
        [entry for _, entry in sorted(timed, key=lambda each: (each[1][1], each[0]))],
        [ApprovalCard(each) for each in approvals],
        [DoubtCard(await client.inbox.doubt(each.id)) for each in doubts],
        await news_for(client) if page.is_latest else [],
    )


async def news_for(client: Client) -> list[InboxItem]:
    """The latest reminders and reports in the inbox that the person has not opened."""
    items = await client.inbox.items(limit=_NEWS_SEARCHED)
    return [item for item in items if not item.opened][:_NEWS_SHOWN]
