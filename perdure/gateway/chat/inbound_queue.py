"""Stores incoming messages, and then handles them in order for each chat and sender."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter
from sqlmodel import Session
from temporalio.service import RPCError

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.base import ChatAdapter, InboundMessage
from perdure.client import Client
from perdure.client.sessions.handoff import HANDOFF
from perdure.core.errors import PerdureError
from perdure.core.ids import derived_id
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject
from perdure.gateway.chat import backoff, commands, files, handoff, quotes
from perdure.gateway.chat.backoff import log
from perdure.gateway.chat.message_handler import LONGEST_TEXT, MessageHandler
from perdure.gateway.chat.pending_replies import PendingReplies
from perdure.gateway.chat.sender import ChatSender
from perdure.store import pairings, received
from perdure.store.database import StoreUnavailable
from perdure.store.tables.pairings import InboundMessageRow, PairingRow

TRIES = 8
"""How often a message is tried during an outage, which takes about two minutes."""

_POLL_SECONDS = 1
"""Between two looks for a handoff, which another process may have stored."""
_INCOMING = TypeAdapter(InboundMessage)
_FAILED = "This message could not be handled. Send it again later. `perdure logs` has the cause."
_CODE = """This account is not paired yet. Its code is `{code}`, and lasts an hour.

Give it to whoever runs this bot, and write again once they have run:

`perdure pairing approve {code}`"""


class InboundQueue:
    def __init__(self, client: Client, adapter: ChatAdapter, tasks: asyncio.TaskGroup) -> None:
        self.client, self.store, self.name = client, client.store, adapter.name
        self.sender = ChatSender(client, adapter)
        self.pending_replies = PendingReplies(client, self.sender, tasks)
        self._tasks = tasks
        self._arrived = asyncio.Event()
        self._queues: dict[tuple[str, str], deque[str]] = {}
        self._is_open = False

    def open(self) -> None:
        """Starts handling messages, first those that an earlier gateway left unhandled."""
        if not self._is_open:
            self._is_open = True
            self._tasks.create_task(self._distribute())

    async def put(self, message: InboundMessage) -> None:
        if message.is_automatic or not _may_be_for_us(message):
            return
        if not message.is_proven:
            log.info("%s: ignored a message whose sender is not proven.", self.name)
            return
        # A sender may choose the id of an e-mail, and must not shut out another's with it.
        key = derived_id(self.name, message.sender, message.id)
        await asyncio.shield(self._store(key, self._cleaned(message)))

    async def _store(self, key: str, message: InboundMessage) -> None:
        await self.store.write(_add, self.name, key, message)
        self._arrived.set()

    def _cleaned(self, message: InboundMessage) -> InboundMessage:
        masker = self.client.settings.masker()

        def clean(text: str) -> str:
            return masker.text(text.encode(errors="replace").decode().replace("\0", ""))

        attached = message.attachments[: files.MOST_FILES + 1]
        return replace(
            message,
            sender_name=one_line(clean(message.sender_name[:1000])),
            text=clean(message.text[: 2 * LONGEST_TEXT])[: LONGEST_TEXT + 1],
            pressed=message.pressed and clean(message.pressed[:200]),
            attachments=tuple(replace(each, name=clean(each.name)[-200:]) for each in attached),
            quotes=tuple(quotes.bounded(message.quotes, clean)),
        )

    async def _distribute(self) -> None:
        await self.pending_replies.refresh()
        while True:
            self._arrived.clear()
            rows: Sequence[InboundMessageRow] = ()
            with suppress(StoreUnavailable):
                rows = await self.store.read(received.unhandled, self.name)
            for row in rows:
                name = row.body["address"]["chat"], row.body["sender"]
                if name not in self._queues:
                    self._queues[name] = deque()
                    self._tasks.create_task(self._drain(name))
                if row.key not in self._queues[name]:
                    self._queues[name].append(row.key)
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._arrived.wait()

    async def _drain(self, name: tuple[str, str]) -> None:
        queue = self._queues[name]
        while queue:
            await self._handle_with_retries(queue[0])
            await self.pending_replies.refresh()
            queue.popleft()
        del self._queues[name]

    async def _handle_with_retries(self, key: str) -> None:
        for tries, pause in enumerate(backoff.pauses(), 1):
            row, pairing = await self.store.read(_with_pairing, key)
            if row.is_handled:
                return
            message = _INCOMING.validate_python(row.body)
            try:
                await self._handle(row, message, pairing)
                return
            except Exception as error:
                why = backoff.describe_error(error, self.client.settings)
                log.warning("%s: a message could not be handled. %s", self.name, why)
                is_transient = isinstance(
                    error, PerdureError | RPCError | OSError | Undelivered | MaybeDelivered
                )
                if not (isinstance(error, StoreUnavailable) or (is_transient and tries < TRIES)):
                    if pairing:
                        await self.sender.say(message.address, _FAILED, key)
                    await self.store.write(received.finish, key)
                    return
            await asyncio.sleep(pause)

    async def _handle(
        self, row: InboundMessageRow, message: InboundMessage, pairing: PairingRow | None
    ) -> None:
        if pairing and HANDOFF in row.body:
            await handoff.take(self.client, self.sender, pairing, row)
            return
        binding = None
        if pairing:
            handling = MessageHandler(self.client, self.sender, self._tasks, pairing, row, message)
            binding = await handling.run()
        elif message.is_direct and row.pairing is None:
            who = self.name, message.sender, message.sender_name, message.address.chat
            if code := await self.store.write(pairings.pairing_request, *who, row.key):
                await self.sender.say(message.address, _CODE.format(code=code), row.key)
        await self.store.write(received.finish, row.key, binding)


def _may_be_for_us(message: InboundMessage) -> bool:
    """A group's messages that are not addressed to the bot are never stored."""
    signs = message.mentions_bot, message.pressed, message.replies_to, message.address.thread
    return message.is_direct or any(signs) or commands.is_decision(message.text)


def _add(db: Session, channel: str, key: str, message: InboundMessage) -> None:
    pairing = pairings.of_account(db, channel, message.sender)
    if pairing is None:
        if not message.is_direct:
            return
        # Drop the content, or it would be acted on if the account were paired meanwhile.
        message = replace(message, text="", pressed=None, attachments=(), quotes=())
    body: JsonObject = _INCOMING.dump_python(message, mode="json")
    row = InboundMessageRow(key=key, channel=channel, body=body)
    if pairing:
        row.pairing, row.principal = pairing.id, pairing.principal
    received.add(db, row)


def _with_pairing(db: Session, key: str) -> tuple[InboundMessageRow, PairingRow | None]:
    row = received.get(db, key)
    return row, db.get(PairingRow, row.pairing) if row.pairing else None
