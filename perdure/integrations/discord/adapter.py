"""Discord. The library keeps the gateway's session, and each REST request is made here.

The library's own requests are repeated after a 5xx and sleep through rate limits, unseen.
"""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

import aiohttp
import discord
import yarl
from discord.gateway import DiscordWebSocket
from discord.http import Route

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat import hosted
from perdure.channels.chat.base import (
    Attachment,
    Capabilities,
    ChatAdapter,
    ChatAddress,
    InboundMessage,
    InboundSink,
    Quote,
    RateLimited,
)
from perdure.channels.chat.catch_up import CatchUpCursor, ChatPosition, Seen
from perdure.channels.chat.connector import Connector, NotConnected
from perdure.channels.chat.outbound import OutboundFile, OutboundMessage
from perdure.integrations.discord import DiscordConfig
from perdure.integrations.discord.markup import DiscordMarkdown

TOKEN = "DISCORD_BOT_TOKEN"
LONGEST = 2000
MOST_MISSED = 500
"""The most missed messages that are fetched from one chat."""

Json = dict[str, Any]

_PAGE = 100
_UNKNOWN_CHANNEL, _UNKNOWN_MESSAGE = 10003, 10008
_NO_VOICE_HERE = (50013, 50173)
_SUPPRESS_EMBEDS, _IS_VOICE_MESSAGE = 1 << 2, 1 << 13
_USER_MESSAGE_TYPES = (discord.MessageType.default.value, discord.MessageType.reply.value)
_SPECIAL = re.compile(r"(https?://[^\s<>]+)|[\\*_~`|\[<>]|^[#-]", re.MULTILINE)
_USER_AGENT = f"DiscordBot (https://github.com/Rapptz/discord.py, {discord.__version__}) perdure"

# Otherwise each start would warn that voice support is not installed.
discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False


def open_adapter(config: DiscordConfig, secrets: Mapping[str, str]) -> ChatAdapter:
    return Discord(config.base_url.rstrip("/"), secrets[TOKEN].strip())


class Discord(ChatAdapter):
    name = "discord"
    abilities = Capabilities(
        DiscordMarkdown(),
        longest=LONGEST,
        largest_file=10 * 2**20,
        pause=1,
        keyed_for=timedelta(minutes=2),
        edits=True,
        deletes=True,
        buttons=True,
        typing=10,
    )

    def __init__(self, base_url: str, token: str) -> None:
        self._base_url = base_url
        self._token = token

    async def whoami(self) -> str:
        return f"@{(await self._read('/users/@me'))['username']}"

    async def listen(self, mailbox: InboundSink) -> None:
        cursor = CatchUpCursor(mailbox)
        me = ""
        async with self._gateway() as events:
            while not isinstance(event := await events.get(), Exception):
                data = event["d"]
                match event["t"]:
                    case "READY":  # A new session. One that is resumed gets what it missed.
                        me = data["user"]["id"]
                        await cursor.catch_up(partial(self._after, me))
                        await mailbox.connected()
                    case "MESSAGE_CREATE":
                        await cursor.take(*_seen(data, me, is_direct="guild_id" not in data))
                    case "INTERACTION_CREATE" if incoming := _pressed(data):
                        await mailbox.put(incoming)
                        await self._acknowledge(data)
        raise event

    async def locate(self, target: str) -> ChatAddress:
        if not re.fullmatch(r"[0-9]{1,20}", target):
            raise Undelivered(f"`{target[:80]}` is not the id of a Discord channel or user.")
        with suppress(_Unknown):
            return ChatAddress((await self._read(f"/channels/{target}"))["id"])
        with hosted.reading():
            opened = await self._call("POST", "/users/@me/channels", {"recipient_id": target})
        return ChatAddress(opened["id"])

    async def send(self, address: ChatAddress, message: OutboundMessage, key: str) -> str:
        nonce = hashlib.sha256(f"{address.chat} {key}".encode()).hexdigest()[:25]
        body = _content(message) | {"nonce": nonce, "enforce_nonce": True}
        if file := message.file:
            hosted.require_within(len(file.content), self.abilities.largest_file)
        if file and file.is_voice and not message.plain:
            with suppress(_NoVoice):
                sent = await self._call("POST", _messages(address), body | _voice(file), file)
                return str(sent["id"])
        return str((await self._call("POST", _messages(address), body, file))["id"])

    async def edit(self, address: ChatAddress, message_id: str, message: OutboundMessage) -> None:
        await self._call("PATCH", f"{_messages(address)}/{message_id}", _content(message))

    async def delete(self, address: ChatAddress, message_id: str) -> None:
        with suppress(_Unknown):
            await self._call("DELETE", f"{_messages(address)}/{message_id}")

    async def show_typing(self, address: ChatAddress) -> None:
        await self._call("POST", f"/channels/{address.chat}/typing")

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        hosted.require_within(attachment.size, limit)
        # A file's address is signed and expires, so it is asked for and not stored.
        chat, message_id, file_id = attachment.handle.split("/")
        message = await self._read(f"/channels/{chat}/messages/{message_id}")
        for each in message["attachments"]:
            if each["id"] == file_id:
                domains = ("discordapp.com", "discordapp.net")
                hosted.require_own("Discord", each["url"], self._base_url, domains)
                return await hosted.fetch("Discord", each["url"], limit)
        raise Undelivered("The file was removed from its message.")

    async def close(self) -> None:
        """Does nothing, since no connection outlives its request or `listen`."""

    @asynccontextmanager
    async def _gateway(self) -> AsyncIterator[asyncio.Queue[Json | Exception]]:
        """A queue of the session's events in order, which ends with the error that closed it."""
        url = (await self._read("/gateway/bot"))["url"]
        # The library has no other way to set Discord's address.
        Route.BASE, DiscordWebSocket.DEFAULT_GATEWAY = self._base_url, yarl.URL(url)
        session = _Session()
        running = asyncio.create_task(session.keep(self._token))
        try:
            yield session.events
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def _acknowledge(self, press: Json) -> None:
        path = f"/interactions/{press['id']}/{press['token']}/callback"
        # After three seconds this is refused, and the press counts all the same.
        with suppress(Undelivered, MaybeDelivered):
            kind = discord.InteractionResponseType.deferred_message_update
            await self._call("POST", path, {"type": kind.value})

    async def _after(self, me: str, last: ChatPosition) -> list[Seen]:
        """Fetches missed messages, newest first, so that in a busy chat the oldest are left out."""
        path = f"/channels/{last.chat}/messages?limit={_PAGE}"
        missed: list[Seen] = []
        while len(missed) < MOST_MISSED:
            page = await self._read(f"{path}&before={missed[-1][0].number}" if missed else path)
            new = [each for each in page if int(each["id"]) > last.number]
            missed += (_seen(each, me, last.is_direct) for each in new)
            if len(new) < _PAGE:
                break
        return missed

    async def _read(self, path: str) -> Any:
        with hosted.reading():
            return await self._call("GET", path)

    async def _call(
        self, method: str, path: str, body: Json | None = None, file: OutboundFile | None = None
    ) -> Any:
        headers: dict[str, str] = {}
        content = None
        if file:
            files = {"files[0]": (file.name, file.content, file.media_type)}
            headers, content = hosted.form({"payload_json": json.dumps(body)}, files)
        elif body is not None:
            headers, content = {"Content-Type": "application/json"}, json.dumps(body).encode()
        response = await hosted.request(
            "Discord",
            method,
            self._base_url + path,
            headers=headers | {"Authorization": f"Bot {self._token}", "User-Agent": _USER_AGENT},
            content=content,
            timeout=hosted.FILE_TIMEOUT if file else hosted.TIMEOUT,
        )
        if response.ok:
            with suppress(ValueError):
                return None if response.status == 204 else json.loads(response.body)
            raise MaybeDelivered("The answer was not Discord's. Check `base_url`.")
        answer = hosted.json_object(response.body)
        if response.status == 429:
            wait = answer.get("retry_after", response.headers.get("retry-after"))
            raise RateLimited("Discord asks for a pause.", hosted.seconds(wait))
        if response.status == 401:
            raise hosted.refused("Discord", TOKEN)
        is_unknown = answer.get("code") in (_UNKNOWN_CHANNEL, _UNKNOWN_MESSAGE)
        why = str(answer.get("message") or f"status {response.status}")[:300].rstrip(".")
        if answer.get("code") in _NO_VOICE_HERE:
            raise _NoVoice(f"Discord refused: {why}.")
        raise (_Unknown if is_unknown else Undelivered)(f"Discord refused: {why}.")


class _Unknown(Undelivered):
    """There is no such channel or message."""


class _NoVoice(Undelivered):
    """The bot lacks a permission, which may be only that for voice messages."""


class _Session(discord.Client):
    def __init__(self) -> None:
        # No privileged intent: Discord gives the text of direct messages and mentions without one.
        intents = discord.Intents(guilds=True, guild_messages=True, dm_messages=True)
        super().__init__(
            intents=intents, max_messages=None, enable_debug_events=True, connector=Connector()
        )
        self.events: asyncio.Queue[Json | Exception] = asyncio.Queue()

    def dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        # Raw, so that a message is read in one way whether it comes live or is fetched later.
        if event == "socket_raw_receive" and (payload := json.loads(args[0])).get("t"):
            self.events.put_nowait(payload)

    async def keep(self, token: str) -> None:
        ending: Exception = Undelivered("Discord closed the connection.", passing=True)
        try:
            async with self:
                await self.start(token, reconnect=False)
        except NotConnected as error:
            ending = Undelivered(f"Could not connect to Discord: {error}.", passing=True)
        except (discord.DiscordException, aiohttp.ClientError, OSError) as error:
            code = getattr(error, "code", None)
            why = f"{type(error).__name__} {code or ''}".strip()
            ending = Undelivered(f"The connection to Discord failed ({why}).", passing=True)
            if code == 4004 or isinstance(error, discord.LoginFailure):
                ending = hosted.refused("Discord", TOKEN)
        except Exception as error:
            ending = error
        self.events.put_nowait(ending)


def _messages(address: ChatAddress) -> str:
    """The API path of a chat's messages. A Discord thread is a channel of its own."""
    return f"/channels/{address.chat}/messages"


def _content(message: OutboundMessage) -> Json:
    buttons = [
        {"type": 2, "style": 2, "label": button.label[:80], "custom_id": button.data}
        for button in message.buttons
    ]
    rows = [buttons[start : start + 5] for start in range(0, len(buttons), 5)]
    return {
        "content": _escaped(message.plain) if message.markup is None else message.markup,
        "components": [{"type": 1, "components": row} for row in rows],
        "allowed_mentions": {"parse": []},
        "flags": _SUPPRESS_EMBEDS,
    }


def _voice(file: OutboundFile) -> Json:
    """A voice message needs a length and a waveform, which is drawn level here."""
    waveform = base64.b64encode(bytes([96]) * 64).decode()
    about = {"id": 0, "filename": file.name, "duration_secs": file.seconds, "waveform": waveform}
    return {"flags": _IS_VOICE_MESSAGE, "attachments": [about]}


def _escaped(text: str) -> str:
    """Escapes Markdown, since Discord has no plain mode.

    If that does not fit, it is left undone.
    """
    escaped = _SPECIAL.sub(lambda found: found[1] or f"\\{found[0]}", text)
    return escaped if len(escaped.encode("utf-16-le")) <= 2 * LONGEST else text


def _seen(message: Json, me: str, is_direct: bool) -> Seen:
    return ChatPosition(message["channel_id"], int(message["id"]), is_direct), _inbound(
        message, me, is_direct
    )


def _inbound(message: Json, me: str, is_direct: bool) -> InboundMessage | None:
    author, chat = message["author"], message["channel_id"]
    if message["type"] not in _USER_MESSAGE_TYPES or not (
        message["content"] or message["attachments"] or message.get("message_snapshots")
    ):
        return None
    reference = message.get("message_reference") or {}
    answered = message.get("referenced_message") or {}
    named = [*message["mentions"], answered.get("author", {})]
    return InboundMessage(
        id=message["id"],
        address=ChatAddress(chat),
        sender=author["id"],
        sender_name=author.get("global_name") or author["username"],
        text=re.sub(f"<@!?{me}>", "", message["content"]).strip(),
        is_direct=is_direct,
        mentions_bot=any(user.get("id") == me for user in named),
        replies_to=reference.get("message_id"),
        attachments=tuple(
            Attachment(
                file["filename"],
                file.get("content_type", "application/octet-stream").partition(";")[0],
                f"{chat}/{message['id']}/{file['id']}",
                file["size"],
                # A forwarded message has its files elsewhere, in `message_snapshots`.
                is_own_voice=bool(message.get("flags", 0) & discord.MessageFlags.voice.flag),
            )
            for file in message["attachments"]
        ),
        is_automatic=bool(author.get("bot") or author.get("system") or message.get("webhook_id")),
        quotes=tuple(_quotes(message, me)),
    )


def _quotes(message: Json, me: str) -> Iterator[Quote]:
    """In a server, Discord withholds the text of a message that was not said to the bot."""

    def text_of(quoted: Json) -> str:
        files = (f"[File: {each['filename']}]" for each in quoted.get("attachments", ()))
        return "\n".join([quoted.get("content", ""), *files])

    if answered := message.get("referenced_message"):
        author = answered["author"]
        yield Quote(
            author.get("global_name") or author["username"],
            text_of(answered) or "[Discord does not show this message to the bot.]",
            is_from_sender=author["id"] == message["author"]["id"],
            is_from_bot=author["id"] == me,
        )
    for forwarded in message.get("message_snapshots", ()):
        yield Quote("", text_of(forwarded["message"]))


def _pressed(interaction: Json) -> InboundMessage | None:
    if interaction["type"] != discord.InteractionType.component.value:
        return None
    user = interaction.get("user") or interaction["member"]["user"]
    return InboundMessage(
        id=f"press:{interaction['id']}",
        address=ChatAddress(interaction["message"]["channel_id"]),
        sender=user["id"],
        sender_name=user.get("global_name") or user["username"],
        is_direct="guild_id" not in interaction,
        mentions_bot=True,
        replies_to=interaction["message"]["id"],
        pressed=interaction["data"]["custom_id"],
    )
