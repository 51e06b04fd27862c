"""Everything that goes out to a chat service: formatted, split, paced and ledgered.

The outbox waits out a rate limit, and falls back to plain text. Any other retry is left to the
caller, who may post under the same key as often as it likes: a part that may have arrived is not
repeated.

Each part is a row before it is sent, as each incoming message is before it is acknowledged. So the
gateway holds nothing that a kill could lose. The worker sends reports through the same outbox.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat import formatting
from perdure.channels.chat.base import ChatAdapter, ChatAddress, MarkupRefused, RateLimited
from perdure.channels.chat.outbound import Button, OutboundFile, OutboundMessage
from perdure.core.clock import now
from perdure.core.ids import PrincipalId, RunId, derived_id
from perdure.store import posts
from perdure.store.database import Store
from perdure.store.posts import PostClaim
from perdure.store.tables.posts import DRAFT, PostRow, PostState

T = TypeVar("T")

MOST_WAIT_SECONDS = 45.0
"""The most seconds that one post waits for rate limits, in total."""
DRAFT_EVERY = 0.8
"""Seconds between two edits of a draft, at least."""

_SHORTEST_WAIT = 0.1
_MOST_WAITS = 8


class Unconfirmed(MaybeDelivered):
    """The message may have arrived. The service deduplicates by key, so posting again is safe."""


@dataclass(frozen=True)
class PostOwner:
    principal: PrincipalId
    run_id: RunId


@dataclass
class _WaitBudget:
    seconds: float = field(default_factory=lambda: MOST_WAIT_SECONDS)
    waits: int = _MOST_WAITS

    def spend(self, seconds: float) -> bool:
        self.seconds, self.waits = self.seconds - seconds, self.waits - 1
        return self.seconds >= 0 and self.waits >= 0


@dataclass(frozen=True)
class _Posting:
    id: str
    address: ChatAddress
    about: PostOwner | None
    wait_budget: _WaitBudget = field(default_factory=_WaitBudget)


class Outbox:
    def __init__(self, adapter: ChatAdapter, store: Store) -> None:
        self.adapter = adapter
        self._store = store
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._free_at: dict[str, float] = {}

    async def post(
        self,
        address: ChatAddress,
        markdown: str,
        key: str,
        *,
        buttons: Sequence[Button] = (),
        about: PostOwner | None = None,
        subject: str | None = None,
        files: Sequence[OutboundFile] = (),
    ) -> list[str]:
        """Returns the ids of its messages. A draft under the same key becomes the first.

        Files follow the text, or a short text is the caption of a single one.

        Where there are no buttons, those of `decisions` become reply commands. Posting again can
        help after `Unconfirmed` or a retryable `Undelivered`, and after no other `MaybeDelivered`.
        """
        messages = await asyncio.to_thread(
            formatting.compose,
            markdown,
            self.adapter.name,
            self.adapter.abilities,
            buttons,
            subject,
            files,
        )
        posting = self._posting(address, key, about)
        sent: list[str] = []
        doubt = None
        async with self._lock(address):
            for part, message in enumerate(messages, 1):
                which = f"Part {part} of {len(messages)}" if len(messages) > 1 else "The message"
                try:
                    may_take = part == 1 and not message.file
                    taken = await self._finish_draft(posting, message) if may_take else None
                    sent.append(taken or await self._send(posting, part, message))
                except Unconfirmed as error:
                    raise Unconfirmed(f"{which} may have been sent. {error}") from error
                except MaybeDelivered as error:
                    doubt = doubt or f"{which} may have been sent. {error}"
                except Undelivered as error:
                    if part == 1:
                        raise
                    cause = f"{which} was not sent. {error} {doubt or 'Those before it were.'}"
                    if error.passing and not doubt:
                        raise Undelivered(cause, passing=True) from error
                    raise MaybeDelivered(cause) from error
        if doubt:
            raise MaybeDelivered(doubt)
        return sent

    async def give_up(
        self, address: ChatAddress, key: str, why: str, *, about: PostOwner | None = None
    ) -> None:
        """Records that a post will not be tried again, for `perdure status` to show."""
        first_part = self._row(self._posting(address, key, about), 1)
        await self._store.write(posts.record_failure, first_part, why)

    def draft(
        self, address: ChatAddress, key: str, *, about: PostOwner | None = None
    ) -> "StreamedMessage":
        """Starts a streamed message.

        To end it, `post` or `retract` under the same key, from this outbox or a later one.
        """
        return StreamedMessage(partial(self._show, self._posting(address, key, about)))

    async def retract(self, address: ChatAddress, key: str) -> int:
        """Deletes a post or a draft, and says how many messages it had. Safe to do twice."""
        posting = self._posting(address, key, None)
        async with self._lock(address):
            rows = await self._store.read(posts.parts, posting.id)
            known = dict.fromkeys(row.message_id for row in rows.values() if row.message_id)
            for message_id in known:
                await self._delete(posting, message_id)
        if any(row.state is PostState.CLAIMED and row.part != DRAFT for row in rows.values()):
            name = self.adapter.name
            raise Undelivered(f"A message that may have been sent has no id. Delete it in {name}.")
        return len(known)

    async def _send(self, posting: _Posting, part: int, message: OutboundMessage) -> str:
        keyed_for = self.adapter.abilities.keyed_for
        key = derived_id(self._store.uuid, posting.id, part)

        async def once(message: OutboundMessage) -> str:
            # Claimed after every wait, so that a crash in a wait leaves nothing in doubt.
            claim, row = await self._store.write(posts.claim, self._row(posting, part), keyed_for)
            if claim is PostClaim.SPENT:
                if row.message_id is None:
                    raise MaybeDelivered("An earlier try got no answer, so it is not sent again.")
                return row.message_id
            try:
                message_id = await self.adapter.send(posting.address, message, key)
            except MaybeDelivered as error:
                raise (Unconfirmed if keyed_for else MaybeDelivered)(str(error)) from error
            except Undelivered as error:
                if claim is PostClaim.FIRST:
                    await self._store.write(posts.release, posting.id, part)
                elif not isinstance(error, RateLimited | MarkupRefused):
                    raise (Unconfirmed if error.passing else MaybeDelivered)(str(error)) from error
                raise
            await self._store.write(posts.record, row, message_id)
            return message_id

        done = (await self._store.read(posts.parts, posting.id)).get(part)
        if done and done.message_id:
            return done.message_id
        return await self._or_plain(posting, once, message)

    async def _finish_draft(self, posting: _Posting, message: OutboundMessage) -> str | None:
        """The id of the draft, if there is one and it now holds this message."""
        rows = await self._store.read(posts.parts, posting.id)
        draft = rows.get(DRAFT)
        if 1 in rows or draft is None or draft.state in (PostState.UNSENT, PostState.DELETED):
            return None
        try:
            message_id = await self._send(posting, DRAFT, OutboundMessage(formatting.MORE))
        except (Unconfirmed, RateLimited) as error:
            raise Undelivered(str(error), passing=True) from error
        except MaybeDelivered:
            return None
        try:
            await self._edit(posting, message_id, message)
        except MaybeDelivered as error:
            raise Unconfirmed(str(error)) from error
        except Undelivered as error:
            if error.passing:
                raise
            # Someone deleted it, or it is too old to edit.
            with suppress(Undelivered, MaybeDelivered):
                await self._delete(posting, message_id)
            return None
        await self._store.write(posts.record, self._row(posting, 1), message_id)
        return message_id

    async def _show(self, posting: _Posting, markdown: str) -> bool:
        abilities, lock = self.adapter.abilities, self._lock(posting.address)
        if not abilities.edits:
            return True
        if lock.locked() or self._wait_in(posting.address) > 0:
            return False
        posting = replace(posting, wait_budget=_WaitBudget(seconds=0))
        async with lock:
            rows = await self._store.read(posts.parts, posting.id)
            draft = rows.get(DRAFT)
            if 1 in rows or (draft and draft.state is PostState.DELETED):
                return True
            if draft and draft.message_id:
                message = await asyncio.to_thread(formatting.preview, markdown, abilities)
                await self._edit(posting, draft.message_id, message)
                return True
            if markdown.strip():
                # A crash may lose this message's id. It must then not pass for the whole answer.
                opening = markdown.rstrip().rpartition(" ")[0]
                message = await asyncio.to_thread(formatting.preview, opening, abilities)
                await self._send(posting, DRAFT, message)
            return not markdown.strip()

    async def _edit(self, posting: _Posting, message_id: str, message: OutboundMessage) -> None:
        edit = partial(self.adapter.edit, posting.address, message_id)
        await self._or_plain(posting, edit, message)

    async def _delete(self, posting: _Posting, message_id: str) -> None:
        await self._paced(posting, partial(self.adapter.delete, posting.address, message_id))
        await self._store.write(posts.mark_deleted, posting.id, message_id)

    async def _or_plain(
        self,
        posting: _Posting,
        request: Callable[[OutboundMessage], Awaitable[T]],
        message: OutboundMessage,
    ) -> T:
        try:
            return await self._paced(posting, partial(request, message))
        except MarkupRefused:
            if message.markup is None:
                raise
        return await self._paced(posting, partial(request, replace(message, markup=None)))

    async def _paced(self, posting: _Posting, request: Callable[[], Awaitable[T]]) -> T:
        pause = self.adapter.abilities.pause
        while True:
            wait = self._wait_in(posting.address)
            if wait > pause and not posting.wait_budget.spend(wait):
                cause = f"{self.adapter.name} asks to wait {math.ceil(wait)} s before more is sent."
                raise RateLimited(cause, wait)
            await asyncio.sleep(wait)
            delay = pause
            try:
                return await request()
            except RateLimited as limit:
                delay = max(limit.seconds, pause + _SHORTEST_WAIT)
            finally:
                self._delay_next(posting.address, delay)

    def _wait_in(self, address: ChatAddress) -> float:
        return max(0, self._free_at.get(address.chat, 0) - time.monotonic())

    def _delay_next(self, address: ChatAddress, seconds: float) -> None:
        moment = time.monotonic()
        self._free_at = {chat: at for chat, at in self._free_at.items() if at > moment}
        self._free_at[address.chat] = moment + seconds

    def _lock(self, address: ChatAddress) -> asyncio.Lock:
        return self._locks.setdefault(address.chat, asyncio.Lock())

    def _posting(self, address: ChatAddress, key: str, about: PostOwner | None) -> _Posting:
        return _Posting(posts.id_of(self.adapter.name, address.chat, key), address, about)

    def _row(self, posting: _Posting, part: int) -> PostRow:
        return PostRow(
            id=posting.id,
            part=part,
            channel=self.adapter.name,
            chat=posting.address.chat,
            principal=posting.about.principal if posting.about else None,
            run_id=posting.about.run_id if posting.about else None,
            state=PostState.CLAIMED,
            claimed_at=now(),
        )


class StreamedMessage:
    """An answer as it streams. On a service that cannot edit, it shows nothing."""

    def __init__(self, show: Callable[[str], Awaitable[bool]]) -> None:
        self._show = show
        self._shown: str | None = None
        self._due = 0.0

    async def show(self, markdown: str) -> None:
        """Takes all the text so far, so a new attempt of the model replaces the old.

        Call it on every poll, even with the same text. It skips an update rather than wait, and
        ignores the service's errors.
        """
        if markdown == self._shown or time.monotonic() < self._due:
            return
        with suppress(Undelivered, MaybeDelivered):
            if await self._show(markdown):
                self._shown = markdown
        self._due = time.monotonic() + DRAFT_EVERY
