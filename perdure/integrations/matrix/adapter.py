"""Matrix, by the client-server API's long poll. Encrypted rooms are not supported."""

import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from nio import Api, RoomPreset  # type: ignore[import-untyped]

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.base import (
    Attachment,
    BadCredentials,
    Capabilities,
    ChatAdapter,
    ChatAddress,
    InboundMessage,
    InboundSink,
    RateLimited,
)
from perdure.channels.chat.dialects import Html
from perdure.channels.chat.outbound import OutboundMessage
from perdure.core.ids import derived_id, random_id
from perdure.integrations.matrix import MatrixConfig, events
from perdure.integrations.matrix.api import (
    IN_HEADER,
    Homeserver,
    HomeserverRefusal,
    Json,
    client_path,
)
from perdure.integrations.matrix.events import Room

log = logging.getLogger(__name__)

NO_ENCRYPTION = (
    "I cannot read encrypted rooms. Make a room with encryption turned off, and invite me to it."
)

_POLL = 30
_TYPING = 10
_JOIN_TRIES = 5
_MOST_MISSED = 5000
_MEDIA = re.compile(r"mxc://([\w\[][\w.:\]-]*)/([\w-]+)")
_ENCRYPTION_NOTICE_KEY = "perdure.told_of_encryption"
_NOTHING = {"not_types": ["*"]}
_TIMELINE = {"types": ["m.room.message", "m.room.encrypted", "m.room.member"], "limit": 50}
_FILTER = {
    "presence": _NOTHING,
    "account_data": _NOTHING,
    "room": {
        "timeline": _TIMELINE,
        "state": {"lazy_load_members": True},
        "ephemeral": _NOTHING,
        "account_data": _NOTHING,
    },
}


def open_adapter(config: MatrixConfig, secrets: Mapping[str, str]) -> ChatAdapter:
    return Matrix(Homeserver(config.homeserver, secrets["MATRIX_ACCESS_TOKEN"]))


class Matrix(ChatAdapter):
    name = "matrix"
    abilities = Capabilities(
        Html(),
        # An event has 65,536 bytes, with its signatures and an edit's preview.
        longest=56_000,
        largest_file=20 * 2**20,
        # Synapse allows bursts of ten events, and then one in five seconds.
        pause=1,
        # Synapse remembers for a day. Other servers promise less.
        keyed_for=timedelta(hours=12),
        edits=True,
        deletes=True,
        typing=_TYPING,
    )

    def __init__(self, server: Homeserver) -> None:
        self._server = server
        self._account = ""
        self._invitations: dict[str, int] = {}
        """The tries that are left, by room."""
        self._group_rooms: dict[str, Room] = {}
        self._direct_rooms: dict[str, str] = {}

    async def whoami(self) -> str:
        self._account = str((await self._server.ask(Api.whoami(IN_HEADER)))["user_id"])
        return self._account

    async def listen(self, mailbox: InboundSink) -> None:
        await self.whoami()
        self._group_rooms.clear()
        cursor = mailbox.cursor
        if cursor is None:
            cursor = await self._skip_history()
            await mailbox.advance(cursor)
        batch = await self._sync(cursor, wait=0)
        await mailbox.connected()
        while True:
            for room_id, news in batch.get("rooms", {}).get("join", {}).items():
                try:
                    await self._receive(room_id, news.get("timeline", {}), cursor, mailbox)
                except HomeserverRefusal as error:  # The bot was removed from the room meanwhile.
                    log.warning("Could not read the Matrix room %s. %s", room_id, error)
            await self._accept_invitations(batch)
            if batch["next_batch"] != cursor:
                cursor = batch["next_batch"]
                await mailbox.advance(cursor)
            batch = await self._sync(cursor, wait=_POLL)

    async def locate(self, target: str) -> ChatAddress:
        if not re.fullmatch(r"!\S+|[@#][^\s:]+:\S+", target):
            raise Undelivered(
                f"{target[:80]!r} is no Matrix room or account. "
                "Write `!id:server`, `#alias:server` or `@name:server`."
            )
        if target.startswith("@"):
            return ChatAddress(await self._room_with(target))
        if target.startswith("#"):
            target = (await self._server.ask(Api.room_resolve_alias(target)))["room_id"]
        if await self._exists(Api.room_get_state_event(IN_HEADER, target, "m.room.encryption")):
            raise Undelivered(f"The room {target} is encrypted. Use one without encryption.")
        return ChatAddress(target)

    async def send(self, address: ChatAddress, message: OutboundMessage, key: str) -> str:
        content = events.content_of(message)
        if file := message.file:
            upload = Api.upload(IN_HEADER, file.name)
            url = await self._server.upload(upload, file.content, file.media_type)
            content |= events.of_file(file, url) | {"body": message.plain or file.name}
        if address.thread:
            content |= events.in_thread(address.thread)
        return await self._post(address.chat, content, derived_id("send", key))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        if not (found := _MEDIA.fullmatch(attachment.handle)):
            raise Undelivered("The file is not on a Matrix server.")
        request = Api.download(found[1], found[2], access_token=IN_HEADER)
        return await self._server.download(request, limit)

    async def edit(self, address: ChatAddress, message_id: str, message: OutboundMessage) -> None:
        await self._post(address.chat, events.replacement(message_id, message), random_id())

    async def delete(self, address: ChatAddress, message_id: str) -> None:
        transaction = derived_id("delete", message_id)
        try:
            await self._server.tell(
                Api.room_redact(IN_HEADER, address.chat, message_id, transaction)
            )
        except HomeserverRefusal as error:
            if error.status != 404:
                raise

    async def show_typing(self, address: ChatAddress) -> None:
        me = self._account or await self.whoami()
        await self._server.ask(Api.room_typing(IN_HEADER, address.chat, me, True, _TYPING * 1000))

    async def close(self) -> None:
        return None

    async def _post(self, room_id: str, content: Json, transaction: str) -> str:
        request = Api.room_send(IN_HEADER, room_id, "m.room.message", content, transaction)
        answer = await self._server.tell(request)
        if not isinstance(answer, dict) or "event_id" not in answer:
            raise MaybeDelivered("Matrix answered without the message's id.")
        return str(answer["event_id"])

    async def _sync(self, since: str | None, wait: int) -> Json:
        request = Api.sync(IN_HEADER, since, wait * 1000, _FILTER)
        batch: Json = await self._server.ask(request, timeout=wait + 60)
        return batch

    async def _skip_history(self) -> str:
        """Returns a cursor past all history.

        Rooms are joined first, so that theirs is skipped too.
        """
        batch = await self._sync(None, wait=0)
        if batch.get("rooms", {}).get("invite"):
            await self._accept_invitations(batch)
            batch = await self._sync(batch["next_batch"], wait=0)
            await self._accept_invitations(batch)
        return str(batch["next_batch"])

    async def _accept_invitations(self, batch: Json) -> None:
        self._invitations |= dict.fromkeys(batch.get("rooms", {}).get("invite", {}), _JOIN_TRIES)
        for room_id in list(self._invitations):
            tries = self._invitations.pop(room_id) - 1
            try:
                await self._server.ask(Api.join(IN_HEADER, room_id))
            except (BadCredentials, RateLimited):
                raise
            except Undelivered as error:
                # An invitation from a server that is down must not hold up the other rooms.
                log.warning("Could not join the Matrix room %s. %s", room_id, error)
                if error.passing and tries:
                    self._invitations[room_id] = tries

    async def _receive(
        self, room_id: str, timeline: Json, since: str, mailbox: InboundSink
    ) -> None:
        me, found = self._account, timeline.get("events", [])
        if timeline.get("limited") or any(each["type"] == "m.room.member" for each in found):
            self._group_rooms.pop(room_id, None)
        if timeline.get("limited") and not any(events.becomes(e, me, "invite") for e in found):
            found = await self._missed(room_id, timeline.get("prev_batch"), since) + found
        found = [each for each in events.since_invited(found, me) if each["sender"] != me]
        if said := [each for each in found if each["type"] == "m.room.message"]:
            room = self._group_rooms.get(room_id) or await self._room(room_id)
            if len(room.names) > 2:
                self._group_rooms[room_id] = room
            for event in said:
                if message := events.incoming(event, room, me):
                    await mailbox.put(await self._with_quote(message, room))
        if any(each["type"] == "m.room.encrypted" for each in found):
            await self._decline_encryption(room_id)

    async def _with_quote(self, message: InboundMessage, room: Room) -> InboundMessage:
        """Fetches what is answered, since the copy in a reply is optional, and its sender's."""
        answered = message.replies_to or (message.mentions_bot and message.address.thread)
        if not answered or message.is_automatic:
            return message
        try:
            event = await self._server.ask(Api.room_get_event(IN_HEADER, room.id, answered))
        except Undelivered as error:
            if isinstance(error, BadCredentials | RateLimited):
                raise
            return message  # It is from before the bot joined, or its server is down.
        quote = events.quote_of(event, room, message.sender, self._account)
        return replace(message, quotes=(quote,))

    async def _missed(self, room_id: str, start: str | None, since: str) -> list[Json]:
        """What a sync left out, oldest first."""
        missed: list[Json] = []
        while start and len(missed) < _MOST_MISSED:
            only = {"types": _TIMELINE["types"]}
            page = await self._server.ask(
                Api.room_messages(IN_HEADER, room_id, start, since, limit=200, message_filter=only)
            )
            missed += page["chunk"]
            start = page.get("end") if page.get("end") != start else None
        if start:
            log.warning("Only the last %d events of %s were read.", len(missed), room_id)
        return missed[::-1]

    async def _decline_encryption(self, room_id: str) -> None:
        """Says once in each room that encryption is unsupported.

        The homeserver keeps a note of it.
        """
        note = client_path(
            "user", self._account, "rooms", room_id, "account_data", _ENCRYPTION_NOTICE_KEY
        )
        # A failure must not hold up the other rooms. The notice is tried again after the next
        # message.
        with suppress(Undelivered, MaybeDelivered):
            if not await self._exists(("GET", note)):
                await self.send(
                    ChatAddress(room_id),
                    OutboundMessage(NO_ENCRYPTION),
                    f"{_ENCRYPTION_NOTICE_KEY} {room_id}",
                )
                await self._server.ask(("PUT", note, json.dumps({"told": True})))

    async def _exists(self, request: tuple[str, str]) -> bool:
        try:
            return bool(await self._server.ask(request))
        except HomeserverRefusal as error:
            if error.status != 404:
                raise
            return False

    async def _room(self, room_id: str) -> Room:
        joined = (await self._server.ask(Api.joined_members(IN_HEADER, room_id)))["joined"]
        names = {account: each.get("display_name") or "" for account, each in joined.items()}
        if len(names) > 2:
            return Room(room_id, names)
        return events.small_room(
            room_id, names, await self._server.ask(Api.room_get_state(IN_HEADER, room_id))
        )

    async def _room_with(self, account: str) -> str:
        me = self._account or await self.whoami()
        joined = (await self._server.ask(Api.joined_rooms(IN_HEADER)))["joined_rooms"]
        last = self._direct_rooms.get(account)
        for room_id in sorted(joined, key=lambda each: (each != last, each)):
            room = await self._room(room_id)
            if room.is_between(me, account) and not room.is_encrypted:
                break
        else:
            request = Api.room_create(
                IN_HEADER, is_direct=True, preset=RoomPreset.trusted_private_chat, invite=[account]
            )
            room_id = (await self._server.ask(request))["room_id"]
        self._direct_rooms[account] = room_id
        return str(room_id)
