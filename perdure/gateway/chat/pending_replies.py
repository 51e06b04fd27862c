"""Streams each pending reply to the chat that is waiting for it."""

import asyncio
import time
from contextlib import suppress

from sqlmodel import Session

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat import quoting
from perdure.channels.chat.base import ChatAddress
from perdure.channels.chat.channel import locate
from perdure.channels.chat.outbox import PostOwner
from perdure.client import Client
from perdure.client.runs.drafts import Draft
from perdure.client.runs.events import DraftEvent, ReplyEvent, RunUpdate, read_update
from perdure.client.runs.views import ApprovalView
from perdure.client.sessions.slash.markup import code
from perdure.client.sessions.turn_views import TurnView, turn_view
from perdure.core.ids import PrincipalId, SessionId
from perdure.core.states import RunStatus
from perdure.gateway.chat import backoff, cards, voice
from perdure.gateway.chat.backoff import log
from perdure.gateway.chat.sender import ChatSender, finish_send
from perdure.schedules import notifications
from perdure.sessions import user_calls
from perdure.store import connections, events, pairings, received
from perdure.store.database import Store
from perdure.store.tables import RunRow
from perdure.store.tables.pairings import PairingRow, PendingReplyRow

BUSY_POLL = 0.1
WAITING_POLL = 1.0
_TYPING_TIMEOUT = 3


class PendingReplies:
    def __init__(self, client: Client, sender: ChatSender, tasks: asyncio.TaskGroup) -> None:
        self.client, self.store, self.sender, self._tasks = client, client.store, sender, tasks
        self._wakeups: dict[SessionId, asyncio.Event] = {}

    async def refresh(self) -> None:
        """Call this after handling a message, which may have started or resumed a turn."""
        for session in await self.store.read(received.sessions_awaiting_reply, self.sender.name):
            if session not in self._wakeups:
                self._wakeups[session] = asyncio.Event()
                self._tasks.create_task(self._follow(session))
            self._wakeups[session].set()

    async def _follow(self, session: SessionId) -> None:
        message_sent, pauses = self._wakeups[session], backoff.pauses()
        while True:
            message_sent.clear()
            try:
                if pending := await self.store.read(
                    received.first_pending_reply, self.sender.name, session
                ):
                    await _ReplyStream(self.store, self.sender, pending, message_sent).run()
                    await voice.speak_reply(self.client, self.sender, pending)
                    await self.store.write(received.settle, pending.run_id)
                elif not message_sent.is_set():
                    del self._wakeups[session]
                    return
            except Exception as error:
                why = backoff.describe_error(error, self.client.settings)
                log.warning("%s: an answer is held up. %s", self.sender.name, why)
                await asyncio.sleep(next(pauses))


class _ReplyStream:
    """Streams one turn from its first event. What was sent before a crash is not sent again."""

    def __init__(
        self,
        store: Store,
        sender: ChatSender,
        pending: PendingReplyRow,
        message_sent: asyncio.Event,
    ) -> None:
        self.store, self.sender, self.pending = store, sender, pending
        self.message_sent = message_sent
        self.address = ChatAddress(pending.chat, pending.thread)
        self.about = PostOwner(pending.principal, pending.run_id)
        self.key = f"answer {pending.run_id}"
        self._draft, self._seen = Draft(), 0
        self._is_withdrawn = False
        """The draft was reasoning, so its message is emptied until the answer begins."""
        self._asked: set[str] = set()
        self._types_until = 0.0

    async def run(self) -> None:
        draft = self.sender.outbox.draft(self.address, self.key, about=self.about)
        while update := await self.store.read(self._read_update):
            if isinstance(update, TurnView):
                if not update.steered:
                    await self._say(cards.Card(cards.ending(update, self._draft.text)), self.key)
                return
            self._apply(update)
            if update.status is RunStatus.WAITING:
                await self._ask(update)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.message_sent.wait(), WAITING_POLL)
                self.message_sent.clear()
            else:
                await self._show_typing()
                if self._draft.text or self._is_withdrawn:
                    await finish_send(draft.show(self._draft.text))
                await asyncio.sleep(BUSY_POLL)

    def _read_update(self, db: Session) -> TurnView | RunUpdate | None:
        """None once the session is erased, or the pairing revoked."""
        run = db.get(RunRow, self.pending.run_id)
        if run is None or db.get(PendingReplyRow, run.id) is None:
            return None
        if run.status.is_open:
            # Only of a command that the person typed: the agent's may read what it would not tell.
            if user_calls.COMMAND in run.inputs and (output := events.output(db, run.id)):
                self._draft.text = quoting.block(output)
            return read_update(db, run.principal, run.id, self._seen)
        return turn_view(db, run.id)

    def _apply(self, update: RunUpdate) -> None:
        for event in update.events:
            self._seen = event.id
            if isinstance(event, DraftEvent):
                self._is_withdrawn = not self._draft.add(event)
            elif isinstance(event, ReplyEvent) and not event.depth:
                # A last reply goes out whole in a moment, and needs no draft first.
                self._draft.text = event.text if event.calls else ""

    async def _ask(self, update: RunUpdate) -> None:
        for approval in update.approvals:
            if await self._is_new(approval.id):
                if approval.may_answer:
                    await self._say(cards.request(approval), approval.id)
                else:
                    await self._ask_the_approver(approval)
        for effect in update.doubts:
            if await self._is_new(effect.occasion):
                await self._say(cards.doubt(effect), effect.occasion)
        for row in await self.store.read(connections.waited_for, self.pending.run_id):
            if row.link is not None and await self._is_new(key := notifications.topic_of_link(row)):
                text = notifications.about_a_sign_in(row)[1]
                await self._say(cards.Card(text), f"{key} {self.pending.run_id}")

    async def _is_new(self, key: str) -> bool:
        """Also removes the draft, or the answer would appear unnoticed above the question."""
        if key in self._asked:
            return False
        self._asked.add(key)
        self._draft.text, self._types_until = "", 0
        if self.sender.adapter.abilities.deletes:
            with suppress(Undelivered, MaybeDelivered):
                await self.sender.outbox.retract(self.address, self.key)
        return True

    async def _ask_the_approver(self, approval: ApprovalView) -> None:
        await self._say(cards.waiting_for_approver(approval), f"{approval.id} waits")
        text, buttons = cards.request(approval)
        asker = f"In a conversation of {code(self.pending.principal)}:"
        for each in await self.store.read(pairings.of_principal, PrincipalId(approval.approver)):
            if each.channel == self.sender.name and (address := await self._direct_chat(each)):
                request = f"{asker}\n\n{text}"
                await self.sender.say(
                    address, request, approval.id, buttons=buttons, about=self.about
                )

    async def _direct_chat(self, pairing: PairingRow) -> ChatAddress | None:
        """An imported pairing has only an account id, which some services refuse as a chat."""
        if pairing.chat != pairing.account:
            return ChatAddress(pairing.chat)
        try:
            return await locate(self.sender.outbox, pairing.account)
        except Undelivered as error:
            if error.passing:
                raise
            log.warning("%s: %s cannot be asked. %s", self.sender.name, pairing.account, error)
            return None

    async def _show_typing(self) -> None:
        adapter = self.sender.adapter
        if (lasts := adapter.abilities.typing) and time.monotonic() >= self._types_until:
            self._types_until = time.monotonic() + 0.8 * lasts
            with suppress(Undelivered, MaybeDelivered, TimeoutError):
                await asyncio.wait_for(adapter.show_typing(self.address), _TYPING_TIMEOUT)

    async def _say(self, card: cards.Card, key: str) -> None:
        await self.sender.say(self.address, card.text, key, buttons=card.buttons, about=self.about)
