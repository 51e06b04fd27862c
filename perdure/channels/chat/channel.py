"""Sends a run's notifications and `send_message` calls to a chat, from the worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perdure.channels.base import MaybeDelivered, Notification, NotificationKind, Undelivered
from perdure.channels.chat import formatting, quoting, recipients
from perdure.channels.chat.base import ChatAddress
from perdure.channels.chat.outbox import MOST_WAIT_SECONDS, Outbox, PostOwner
from perdure.channels.chat.services import ChatService
from perdure.config.settings import Settings
from perdure.contracts.templates import Values, render
from perdure.core.errors import PerdureError
from perdure.core.ids import RunId
from perdure.store.database import Store


@asynccontextmanager
async def outbox_of(
    service: ChatService, settings: Settings, store: Store
) -> AsyncIterator[Outbox]:
    """An outbox with a new adapter, since credentials are read at each use. Raises Undelivered."""
    try:
        adapter = await asyncio.to_thread(service.open, settings)
    except PerdureError as error:
        raise Undelivered(str(error)) from None
    try:
        yield Outbox(adapter, store)
    finally:
        await adapter.close()


async def locate(outbox: Outbox, address: str) -> ChatAddress:
    """Resolves an address. Every failure is Undelivered, since nothing has been sent."""
    try:
        return await outbox.adapter.locate(address)
    except MaybeDelivered as error:
        raise Undelivered(str(error), passing=True) from error
    except PerdureError as error:
        raise Undelivered(str(error)) from None


def counted(where: str, parts: int) -> str:
    return where if parts == 1 else f"{where}, in {parts} parts"


class ChatChannel:
    timeout = MOST_WAIT_SECONDS + 75

    def __init__(
        self, service: ChatService, target: str, values: Values, settings: Settings, store: Store
    ) -> None:
        self.repeatable = service.knows_keys
        self._target = target
        self._values = values
        self._settings = settings
        self._store = store

    async def send(self, notification: Notification, key: str) -> str:
        try:
            to = recipients.parse(
                render(self._target, {**self._values, "run": notification.run_id}), self._settings
            )
        except PerdureError as error:
            raise Undelivered(str(error)) from None
        async with outbox_of(to.service, self._settings, self._store) as outbox:
            files, abilities = notification.files, outbox.adapter.abilities
            refusals = [*formatting.refusals(files, to.service.name, abilities)]
            notes = map(quoting.words, filter(None, [*notification.file_notes, *refusals]))
            text, buttons = notification.markdown or notification.text, notification.buttons
            only_sends = await asyncio.to_thread(to.service.only_sends, self._settings)
            if buttons and only_sends:
                # Nobody can answer here, so a question comes with the commands for a terminal.
                is_report = notification.kind is NotificationKind.REPORT
                text, buttons = text if is_report else quoting.block(notification.text), ()
            sent = await outbox.post(
                await locate(outbox, to.address),
                "\n\n".join([text, *notes]),
                key,
                buttons=buttons,
                about=PostOwner(notification.principal, RunId(notification.run_id)),
                subject=notification.full_subject,
                files=[file for file, why in zip(files, refusals, strict=True) if not why],
            )
        return counted(str(to), len(sent))
