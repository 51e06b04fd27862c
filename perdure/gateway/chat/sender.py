"""What the gateway says in one channel. It is the one owner of retries."""

import asyncio
from collections.abc import Coroutine, Sequence

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.base import BadCredentials, Button, ChatAdapter, ChatAddress
from perdure.channels.chat.decisions import ChatDecision, DecisionKind
from perdure.channels.chat.outbox import Outbox, PostOwner, Unconfirmed
from perdure.client import Client
from perdure.gateway.chat import backoff
from perdure.gateway.chat.backoff import log

_GRACE = 2
"""Seconds that a send may go on after the gateway is told to stop."""
_MOST_TRIES = 1500
"""About a day."""


class ChatSender:
    def __init__(self, client: Client, adapter: ChatAdapter) -> None:
        self.adapter, self.name = adapter, adapter.name
        self.outbox = Outbox(adapter, client.store)
        self.sign = ChatDecision(DecisionKind.ACCEPT, "").command(self.name)[0]
        """What starts a command here."""
        self._settings = client.settings

    async def say(
        self,
        address: ChatAddress,
        markdown: str,
        key: str,
        *,
        buttons: Sequence[Button] = (),
        about: PostOwner | None = None,
    ) -> None:
        """Returns once it was sent, or no further try can help."""
        for _, pause in zip(range(_MOST_TRIES), backoff.pauses(), strict=False):
            post = self.outbox.post(address, markdown, key, buttons=buttons, about=about)
            try:
                return await seen_through(post)
            except (Undelivered, MaybeDelivered) as error:
                why = backoff.worded(error, self._settings)
                log.warning("%s: a message to %s failed. %s", self.name, address.chat, why)
                is_passing = isinstance(error, Undelivered) and error.passing
                if not (is_passing or isinstance(error, Unconfirmed | BadCredentials)):
                    break
            await asyncio.sleep(pause)
        return None


async def seen_through(sending: Coroutine[object, object, object]) -> None:
    """A send that is cut off counts as "may have been sent", and is not made again."""
    post = asyncio.create_task(sending)
    try:
        await asyncio.shield(post)
    except asyncio.CancelledError:
        await asyncio.wait([post], timeout=_GRACE)
        post.cancel()
        await asyncio.gather(post, return_exceptions=True)
        raise
