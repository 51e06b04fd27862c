"""Sends the gateway's messages in one channel, and does all retrying."""

import asyncio
from collections.abc import Coroutine, Sequence

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.base import BadCredentials, ChatAdapter, ChatAddress
from perdure.channels.chat.decisions import ChatDecision, DecisionKind
from perdure.channels.chat.outbound import Button, OutboundFile
from perdure.channels.chat.outbox import Outbox, PostOwner, Unconfirmed
from perdure.client import Client
from perdure.gateway.chat import backoff
from perdure.gateway.chat.backoff import log

_GRACE = 2
"""Seconds that a send may go on after the gateway is told to stop."""
_MOST_TRIES = 1500
"""With backoff, these take about a day."""


class ChatSender:
    def __init__(self, client: Client, adapter: ChatAdapter) -> None:
        self.adapter, self.name = adapter, adapter.name
        self.outbox = Outbox(adapter, client.store)
        self.command_prefix = ChatDecision(DecisionKind.ACCEPT, "").command(self.name)[0]
        """The character that starts a command in this service."""
        self._settings = client.settings

    async def say(
        self,
        address: ChatAddress,
        markdown: str,
        key: str,
        *,
        buttons: Sequence[Button] = (),
        about: PostOwner | None = None,
        files: Sequence[OutboundFile] = (),
    ) -> None:
        """Returns once it was sent, or no further try can help, which is then recorded."""
        why = ""
        for _, pause in zip(range(_MOST_TRIES), backoff.pauses(), strict=False):
            post = self.outbox.post(
                address, markdown, key, buttons=buttons, about=about, files=files
            )
            try:
                return await finish_send(post)
            except (Undelivered, MaybeDelivered) as error:
                why = backoff.describe_error(error, self._settings)
                log.warning("%s: a message to %s failed. %s", self.name, address.chat, why)
                is_transient = isinstance(error, Undelivered) and error.passing
                if not (is_transient or isinstance(error, Unconfirmed | BadCredentials)):
                    break
            await asyncio.sleep(pause)
        return await self.outbox.give_up(address, key, why, about=about)


async def finish_send(sending: Coroutine[object, object, object]) -> None:
    """Lets a send finish after a cancellation, since one that is cut off is not retried."""
    post = asyncio.create_task(sending)
    try:
        await asyncio.shield(post)
    except asyncio.CancelledError:
        await asyncio.wait([post], timeout=_GRACE)
        post.cancel()
        await asyncio.gather(post, return_exceptions=True)
        raise
