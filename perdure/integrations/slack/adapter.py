"""Slack, by Socket Mode."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import aiohttp

from perdure.channels.base import Undelivered
from perdure.channels.chat import hosted
from perdure.channels.chat.base import (
    Attachment,
    BadCredentials,
    Capabilities,
    ChatAdapter,
    ChatAddress,
    InboundMessage,
    InboundSink,
)
from perdure.channels.chat.catch_up import CatchUpCursor, ChatPosition, Seen
from perdure.channels.chat.connector import Connector, NotConnected
from perdure.channels.chat.outbound import OutboundFile, OutboundMessage
from perdure.integrations.slack import SlackConfig
from perdure.integrations.slack.api import APP_TOKEN, BOT_TOKEN, Json, SlackApi, SlackNotFound
from perdure.integrations.slack.blocks import LONGEST_SECTION, blocks_of, content_of
from perdure.integrations.slack.events import is_message, pressed, said, thread_start
from perdure.integrations.slack.markup import SlackMarkup

MOST_MISSED = 500
"""The most missed messages that are fetched from one chat."""
QUIET_FOR = 60.0
"""Seconds without an event, after which the bot's token is checked."""

_ID = re.compile(r"([CDGUW][A-Z0-9]{4,20})(?:/(\d+\.\d+))?")
_NAME = re.compile(r"#?([\w.-]{1,80})")


def open_adapter(config: SlackConfig, secrets: Mapping[str, str]) -> ChatAdapter:
    return Slack(SlackApi(config.base_url, dict(secrets)))


class Slack(ChatAdapter):
    name = "slack"
    abilities = Capabilities(
        SlackMarkup(),
        longest=LONGEST_SECTION,
        largest_file=50_000_000,
        pause=1.2,
        edits=True,
        deletes=True,
        buttons=True,
    )

    def __init__(self, api: SlackApi) -> None:
        self._api = api
        self._me = ""
        self._names: dict[str, str] = {}

    async def whoami(self) -> str:
        me = await self._api.read("auth.test")
        await self._socket_url()
        return f"@{me['user']} in {me['team']}"

    async def listen(self, mailbox: InboundSink) -> None:
        # The library's socket client retries a refused token for ever, and reports nothing.
        self._me = (await self._api.read("auth.test"))["user_id"]
        cursor = CatchUpCursor(mailbox)
        try:
            async with aiohttp.ClientSession(connector=Connector()) as session:
                while True:
                    url = await self._socket_url()
                    async with session.ws_connect(url, heartbeat=30) as ws:
                        await self._receive(ws, mailbox, cursor)
        except NotConnected as error:
            raise Undelivered(f"Could not connect to Slack: {error}.", passing=True) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = f"The connection to Slack failed ({type(error).__name__})."
            raise Undelivered(cause, passing=True) from None

    async def locate(self, target: str) -> ChatAddress:
        if match := _ID.fullmatch(target):
            chat, thread = match.groups()
            if chat[0] in "UW":
                chat = (await self._api.read("conversations.open", users=chat))["channel"]["id"]
            return ChatAddress(chat, thread)
        if (match := _NAME.fullmatch(target)) and (found := await self._joined(match[1].lower())):
            return ChatAddress(found)
        raise Undelivered(
            f"The bot is in no Slack channel `{target[:80]}`. "
            "Invite it there, or give the id of a channel or a member."
        )

    async def send(self, address: ChatAddress, message: OutboundMessage, key: str) -> str:
        if message.file:
            return await self._upload(address, message, message.file)
        sent = await self._api.call(
            "chat.postMessage",
            channel=address.chat,
            thread_ts=address.thread,
            unfurl_links=False,
            unfurl_media=False,
            **content_of(message),
        )
        return str(sent["ts"])

    async def edit(self, address: ChatAddress, message_id: str, message: OutboundMessage) -> None:
        await self._api.call(
            "chat.update", channel=address.chat, ts=message_id, **content_of(message)
        )

    async def delete(self, address: ChatAddress, message_id: str) -> None:
        with suppress(SlackNotFound):
            if message_id.startswith("F"):
                await self._api.call("files.delete", file=message_id)
            else:
                await self._api.call("chat.delete", channel=address.chat, ts=message_id)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        hosted.require_within(attachment.size, limit)
        file = (await self._api.read("files.info", file=attachment.handle))["file"]
        # For a linked file, such as one in a shared drive, this is another company's address.
        url = file.get("url_private_download") or file.get("url_private") or ""
        hosted.require_own("Slack", url, self._api.base_url)
        headers = {"Authorization": f"Bearer {self._api.tokens[BOT_TOKEN]}"}
        return await hosted.fetch("Slack", url, limit, headers)

    async def close(self) -> None:
        """Does nothing, since no connection outlives its request or `listen`."""

    async def _socket_url(self) -> str:
        return str((await self._api.read("apps.connections.open", APP_TOKEN))["url"])

    async def _receive(
        self, socket: aiohttp.ClientWebSocketResponse, mailbox: InboundSink, cursor: CatchUpCursor
    ) -> None:
        """Handles events until Slack asks for a new connection, as it does every few hours."""
        while (frame := await self._next_frame(socket)).type == aiohttp.WSMsgType.TEXT:
            envelope = frame.json()
            match envelope.get("type"):
                case "hello":
                    await cursor.catch_up(self._after)
                    await mailbox.connected()
                case "disconnect" if envelope.get("reason") == "link_disabled":
                    raise Undelivered("Socket Mode is off. Turn it on in the Slack app's settings.")
                case "disconnect" if envelope.get("reason") != "warning":
                    return
                case "events_api" if is_message(event := envelope["payload"].get("event", {})):
                    await cursor.take(*await self._seen(event))
                case "interactive" if incoming := pressed(envelope["payload"]):
                    await mailbox.put(incoming)
            if "envelope_id" in envelope:
                await socket.send_json({"envelope_id": envelope["envelope_id"]})
        raise Undelivered("Slack closed the connection.", passing=True)

    async def _next_frame(self, socket: aiohttp.ClientWebSocketResponse) -> aiohttp.WSMessage:
        """Waits for a frame, and checks the bot's token when none comes.

        The socket belongs to the app token, so it may only fall silent when the bot's is revoked.
        """
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(QUIET_FOR):
                    return await socket.receive()
            try:
                await self._api.read("auth.test")
            except Undelivered as error:
                if isinstance(error, BadCredentials):
                    raise

    async def _after(self, last: ChatPosition) -> list[Seen]:
        """Fetches the messages missed in a chat. Slack's history has no replies in threads."""
        where = {"channel": last.chat, "channel_type": "im" if last.is_direct else "channel"}
        oldest = f"{last.number // 10**6}.{last.number % 10**6:06}"
        page = await self._api.read(
            "conversations.history", channel=last.chat, oldest=oldest, limit=MOST_MISSED
        )
        return [await self._seen(message | where) for message in page["messages"]]

    async def _seen(self, event: Json) -> Seen:
        number = int(event["ts"].replace(".", ""))
        position = ChatPosition(event["channel"], number, event.get("channel_type") == "im")
        if (incoming := said(event, self._me)) and not incoming.is_automatic:
            incoming = replace(incoming, sender_name=await self._name_of(incoming.sender))
            if incoming.address.thread and incoming.mentions_bot and not incoming.replies_to:
                incoming = await self._with_thread_start(incoming)
        return position, incoming

    async def _with_thread_start(self, incoming: InboundMessage) -> InboundMessage:
        """A mention in somebody's thread is about its first message, which no event holds."""
        where = {"channel": incoming.address.chat, "ts": incoming.address.thread}
        with suppress(Undelivered, TimeoutError):
            async with asyncio.timeout(1.5):
                page = await self._api.read("conversations.replies", **where, limit=1)
            for first in page["messages"][:1]:
                author = first.get("user") or ""
                quote = thread_start(first, self._names.get(author, author), incoming.sender)
                return replace(incoming, quotes=(quote, *incoming.quotes))
        return incoming

    async def _name_of(self, user: str) -> str:
        if user not in self._names:
            # Slack wants its acknowledgement within three seconds, and the id will do as a name.
            with suppress(Undelivered, TimeoutError):
                async with asyncio.timeout(1.5):
                    found = (await self._api.read("users.info", user=user))["user"]
                self._names[user] = found.get("real_name") or found["name"]
        return self._names.get(user, user)

    async def _joined(self, name: str) -> str | None:
        query = {"types": "public_channel,private_channel", "limit": 999, "cursor": None}
        while True:
            page = await self._api.read("users.conversations", **query)
            for channel in page["channels"]:
                if channel["name"] == name:
                    return str(channel["id"])
            query["cursor"] = page.get("response_metadata", {}).get("next_cursor")
            if not query["cursor"]:
                return None

    async def _upload(
        self, address: ChatAddress, message: OutboundMessage, file: OutboundFile
    ) -> str:
        size = len(file.content)
        hosted.require_within(size, self.abilities.largest_file)
        upload = await self._api.read("files.getUploadURLExternal", filename=file.name, length=size)
        hosted.require_own("Slack", url := upload["upload_url"], self._api.base_url)
        with hosted.reading():  # Nobody sees the file before the last step.
            stored = await hosted.request(
                "Slack", "POST", url, content=file.content, timeout=hosted.FILE_TIMEOUT
            )
        if not stored.ok:
            raise Undelivered(f"Slack did not take the file (status {stored.status}).", True)
        await self._api.call(
            "files.completeUploadExternal",
            files=[{"id": upload["file_id"], "title": file.name}],
            channel_id=address.chat,
            thread_ts=address.thread,
            # This call cannot turn previews off, and plain text has no links.
            blocks=blocks_of(OutboundMessage(message.plain, buttons=message.buttons)) or None,
        )
        return await self._shared_as(upload["file_id"], address.chat)

    async def _shared_as(self, file: str, chat: str) -> str:
        """The id of the message that Slack makes for a file moments later, or the file's id."""
        for pause in (0, 0.5, 1, 2):
            await asyncio.sleep(pause)
            with suppress(Undelivered):
                shares = (await self._api.read("files.info", file=file))["file"].get("shares", {})
                for by_chat in shares.values():
                    for share in by_chat.get(chat, ()):
                        return str(share["ts"])
        return file
