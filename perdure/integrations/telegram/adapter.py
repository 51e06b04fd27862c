"""Telegram, by long polling."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import telegram
from telegram import Bot, CallbackQuery, Chat, Message, MessageEntity, Update
from telegram.request import BaseRequest, RequestData

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat import hosted
from perdure.channels.chat.base import (
    Attachment,
    Capabilities,
    ChatAdapter,
    ChatAddress,
    InboundMessage,
    InboundSink,
    MarkupRefused,
    Quote,
    RateLimited,
    location_text,
)
from perdure.channels.chat.outbound import OutboundFile, OutboundMessage
from perdure.integrations.telegram import TelegramConfig
from perdure.integrations.telegram.markup import TelegramHtml
from perdure.network.http import Response

TOKEN = "TELEGRAM_BOT_TOKEN"
POLL_SECONDS = 25

_TOKEN_SHAPE = re.compile(r"\d+:[\w-]+", re.ASCII)
_TARGET = re.compile(r"(-?\d{1,20}|@\w{4,32})(?:/(\d{1,10}))?", re.ASCII)
_USERNAME = re.compile(r"(?<![\w/])@[A-Za-z]\w{2,31}\b")
_TAG_OR_CODE = re.compile(r"(<pre\b.*?</pre>|<code\b.*?</code>|<a\b.*?</a>|<[^>]*>)", re.DOTALL)
_LINK_TO_PERSON = re.compile(r"""<a\s+href=["']?tg:""", re.IGNORECASE)
_BAD_MARKUP = re.compile(r"can't parse entities|entit(y|ies)[ _]|wrong http url", re.IGNORECASE)
_PHOTOS, _LARGEST_PHOTO = ("image/jpeg", "image/png"), 10_000_000
_NO_PREVIEW = telegram.LinkPreviewOptions(is_disabled=True)

# At DEBUG it logs its address, which holds the token.
logging.getLogger("telegram.Bot").setLevel(logging.INFO)


def open_adapter(config: TelegramConfig, secrets: Mapping[str, str]) -> ChatAdapter:
    return Telegram(config.base_url.rstrip("/"), secrets[TOKEN].strip())


class Telegram(ChatAdapter):
    name = "telegram"
    abilities = Capabilities(
        TelegramHtml(),
        longest=4096,
        largest_file=50_000_000,
        pause=1,
        edits=True,
        deletes=True,
        buttons=True,
        typing=5,
    )

    def __init__(self, base_url: str, token: str) -> None:
        wire = _Transport(token)
        self._bot = Bot(
            token,
            base_url=f"{base_url}/bot",
            base_file_url=f"{base_url}/file/bot",
            request=wire,
            get_updates_request=wire,
        )

    async def whoami(self) -> str:
        with hosted.reading():
            return f"@{(await self._bot.get_me()).username}"

    async def listen(self, mailbox: InboundSink) -> None:
        await self.whoami()
        updates = await self._poll(None, wait=0)
        await mailbox.connected()
        while True:
            for update in updates:
                await self._take(update, mailbox)
            # An offset tells Telegram to forget what is before it. It is not kept, because after a
            # quiet week the numbers start anywhere, and an old offset would discard new messages.
            offset = updates[-1].update_id + 1 if updates else None
            updates = await self._poll(offset, wait=POLL_SECONDS)

    async def locate(self, target: str) -> ChatAddress:
        if not (match := _TARGET.fullmatch(target)):
            raise Undelivered(
                f"`{target[:80]}` is not a Telegram chat. "
                "Give its number, NUMBER/TOPIC, or a public channel's @name."
            )
        chat, topic = match.groups()
        if chat.startswith("@"):
            with hosted.reading():
                chat = str((await self._bot.get_chat(chat)).id)
        return ChatAddress(chat, topic)

    async def send(self, address: ChatAddress, message: OutboundMessage, key: str) -> str:
        text, mode, entities = _content(address, message)
        common: dict[str, Any] = {
            "message_thread_id": _topic(address),
            "parse_mode": mode,
            "reply_markup": _keyboard(message),
        }
        if file := message.file:
            hosted.require_within(len(file.content), self.abilities.largest_file)
            common |= {"caption": text, "caption_entities": entities}
            sent = await self._send_file(address.chat, file, common)
        else:
            sent = await self._bot.send_message(
                address.chat, text, entities=entities, link_preview_options=_NO_PREVIEW, **common
            )
        return str(sent.message_id)

    async def edit(self, address: ChatAddress, message_id: str, message: OutboundMessage) -> None:
        text, mode, entities = _content(address, message)
        common: dict[str, Any] = {
            "chat_id": address.chat,
            "message_id": int(message_id),
            "parse_mode": mode,
            "reply_markup": _keyboard(message),
        }
        with suppress(_NothingToDo):
            try:
                await self._bot.edit_message_text(
                    text, entities=entities, link_preview_options=_NO_PREVIEW, **common
                )
            except _HasCaption:
                await self._bot.edit_message_caption(
                    caption=text, caption_entities=entities, **common
                )

    async def delete(self, address: ChatAddress, message_id: str) -> None:
        with suppress(_NothingToDo):
            await self._bot.delete_message(address.chat, int(message_id))

    async def show_typing(self, address: ChatAddress) -> None:
        await self._bot.send_chat_action(address.chat, "typing", _topic(address))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        hosted.require_within(attachment.size, limit)
        with hosted.reading():
            url = (await self._bot.get_file(attachment.handle)).file_path or ""
        if not url.startswith(self._bot.base_file_url):
            raise Undelivered("Telegram gave no address for the file.")
        return await hosted.fetch("Telegram", url, limit)

    async def close(self) -> None:
        """Does nothing, since no connection outlives its request."""

    async def _send_file(self, chat: str, file: OutboundFile, common: dict[str, Any]) -> Message:
        """What Telegram refuses as a photo or a voice note goes as a document."""
        upload = telegram.InputFile(file.content, file.name)
        upload.mimetype = file.media_type
        with suppress(_WrongKind):
            if file.is_voice:
                length = timedelta(seconds=round(file.seconds))
                return await self._bot.send_voice(chat, upload, length, **common)
            if file.media_type in _PHOTOS and len(file.content) <= _LARGEST_PHOTO:
                return await self._bot.send_photo(chat, upload, **common)
        return await self._bot.send_document(chat, upload, **common)

    async def _poll(self, offset: int | None, wait: int) -> tuple[Update, ...]:
        with hosted.reading():
            return await self._bot.get_updates(
                offset, timeout=wait, allowed_updates=["message", "callback_query"]
            )

    async def _take(self, update: Update, mailbox: InboundSink) -> None:
        if update.message and (incoming := self._inbound(update.message)):
            await mailbox.put(incoming)
        elif query := update.callback_query:
            if incoming := _pressed(query):
                await mailbox.put(incoming)
            # This only stops the button's spinner, and is refused for a press that had to wait.
            with suppress(Undelivered, MaybeDelivered):
                await self._bot.answer_callback_query(query.id)

    def _inbound(self, message: Message) -> InboundMessage | None:
        text, is_named = _without_name(message, self._bot.username)
        text = _location(message) or text
        # A sticker or a poll goes on with no content, so that its sender is told.
        has_content = text or is_named or message.effective_attachment
        if not (sender := message.from_user) or not has_content:
            return None
        answered = message.reply_to_message
        if answered and answered.forum_topic_created:  # Everything in a topic "replies" to that.
            answered = None
        answers_bot = answered and answered.from_user and answered.from_user.id == self._bot.id
        return InboundMessage(
            # Another bot's messages are numbered from 1 again, in chats with the same ids.
            id=f"{self._bot.id}:{message.chat.id}:{message.message_id}",
            address=_address(message),
            sender=str(sender.id),
            sender_name=sender.full_name,
            text=f"[Forwarded]\n{text}" if message.forward_origin else text,
            is_direct=message.chat.type == Chat.PRIVATE,
            mentions_bot=is_named or bool(answers_bot),
            replies_to=str(answered.message_id) if answered else None,
            attachments=_attachments(message),
            # All who write as a channel, or as a nameless admin, share one account.
            is_automatic=sender.is_bot or message.sender_chat is not None,
            quotes=tuple(_quotes(message, answered, self._bot.id)),
        )


class _NothingToDo(Undelivered):
    """An edit or a deletion had nothing to do."""


class _WrongKind(Undelivered):
    """A file cannot go as a photo or a voice note, for its shape or by the chat's settings."""


class _HasCaption(Undelivered):
    """The message to edit is a file."""


class _Transport(BaseRequest):
    """Sends the library's requests. Its own transport logs URLs, and hides whether one was sent."""

    def __init__(self, token: str) -> None:
        self._token = token

    @property
    def read_timeout(self) -> float:
        return hosted.TIMEOUT

    async def initialize(self) -> None: ...

    async def shutdown(self) -> None: ...

    async def do_request(
        self, url: str, method: str, request_data: RequestData | None = None, *_: Any, **__: Any
    ) -> tuple[int, bytes]:
        if not _TOKEN_SHAPE.fullmatch(self._token):
            raise hosted.refused("Telegram", TOKEN, "one looks like 123456:ABC-def")
        data = request_data or RequestData()
        headers, body = hosted.form(data.json_parameters, data.multipart_data)
        timeout = hosted.FILE_TIMEOUT if data.contains_files else hosted.TIMEOUT
        if url.endswith("/getUpdates"):
            timeout += POLL_SECONDS
        response = await hosted.request(
            "Telegram", method, url, headers=headers, content=body, timeout=timeout
        )
        self._check(response)
        return response.status, response.body

    async def _request_wrapper(self, *given: Any, **named: Any) -> bytes:
        # The library's own wrapper would turn each of our errors into its NetworkError.
        return (await self.do_request(*given, **named))[1]

    def _check(self, response: Response) -> None:
        answer = hosted.json_object(response.body)
        if response.ok and "result" in answer:
            return
        if response.ok:
            raise MaybeDelivered("The answer was not Telegram's. Check `base_url`.")
        why = str(answer.get("description") or f"status {response.status}")
        why = why.replace(self._token, TOKEN).removeprefix("Bad Request: ")[:300]
        parameters = answer.get("parameters") or {}
        if response.status == 429:
            wait = hosted.seconds(parameters.get("retry_after"))
            raise RateLimited("Telegram asks for a pause.", wait)
        if response.status in (401, 404) and answer:
            raise hosted.refused("Telegram", TOKEN)
        if response.status == 409:
            cause = "Another program, or a webhook, takes this bot's messages"
            raise Undelivered(f"{cause}. Stop it, or give Perdure a bot of its own ({why}).", True)
        if moved := parameters.get("migrate_to_chat_id"):
            raise Undelivered(f"The Telegram group has a new number. Use telegram:{moved}.")
        raise _kind_of(why)(f"Telegram refused: {why}.")


def _kind_of(why: str) -> type[Undelivered]:
    if why.startswith(("message is not modified", "message to delete not found")):
        return _NothingToDo
    if why.startswith("there is no text in the message"):
        return _HasCaption
    if re.search("PHOTO_|IMAGE_|VOICE_|to send (photos|voice)", why):
        return _WrongKind
    return MarkupRefused if _BAD_MARKUP.search(why) else Undelivered


def _content(
    address: ChatAddress, message: OutboundMessage
) -> tuple[str, str | None, list[MessageEntity]]:
    """The text, its mode and its entities. In a group, an @name becomes code, to notify nobody."""
    is_shared = address.chat.startswith("-")
    if message.markup is None:
        names = _USERNAME.finditer(message.plain) if is_shared else ()
        spans = [MessageEntity(MessageEntity.CODE, name.start(), len(name[0])) for name in names]
        in_utf_16 = MessageEntity.adjust_message_entities_to_utf_16(message.plain, spans)
        return message.plain, None, list(in_utf_16)
    if _LINK_TO_PERSON.search(message.markup):
        raise MarkupRefused("A link in the message would notify someone.")
    parts = _TAG_OR_CODE.split(message.markup)
    if is_shared:
        parts[::2] = [_USERNAME.sub(r"<code>\g<0></code>", part) for part in parts[::2]]
    return "".join(parts), "HTML", []


def _keyboard(message: OutboundMessage) -> telegram.InlineKeyboardMarkup | None:
    keys = [telegram.InlineKeyboardButton(b.label, callback_data=b.data) for b in message.buttons]
    rows = [keys[start : start + 3] for start in range(0, len(keys), 3)]
    return telegram.InlineKeyboardMarkup(rows) if rows else None


def _topic(address: ChatAddress) -> int | None:
    return int(address.thread) if address.thread else None


def _address(message: telegram.MaybeInaccessibleMessage) -> ChatAddress:
    if isinstance(message, Message) and message.is_topic_message:
        return ChatAddress(str(message.chat.id), str(message.message_thread_id))
    return ChatAddress(str(message.chat.id))


def _pressed(query: CallbackQuery) -> InboundMessage | None:
    if query.message is None or query.data is None:
        return None
    return InboundMessage(
        id=f"press:{query.id}",
        address=_address(query.message),
        sender=str(query.from_user.id),
        sender_name=query.from_user.full_name,
        is_direct=query.message.chat.type == Chat.PRIVATE,
        mentions_bot=True,
        replies_to=str(query.message.message_id),
        pressed=query.data,
        is_automatic=query.from_user.is_bot,
    )


def _without_name(message: Message, username: str) -> tuple[str, bool]:
    """The text without `@bot`, which may also end a command, and whether that was in it."""
    name = f"@{username}".lower()
    units = (message.text or message.caption or "").encode("utf-16-le")
    is_named = False
    for entity in reversed(message.entities or message.caption_entities):
        end = 2 * (entity.offset + entity.length)
        marked = units[2 * entity.offset : end].decode("utf-16-le", errors="replace")
        is_address = entity.type in (MessageEntity.MENTION, MessageEntity.BOT_COMMAND)
        if is_address and marked.lower().endswith(name):
            units, is_named = units[: end - 2 * len(name)] + units[end:], True
    return units.decode("utf-16-le").strip(), is_named


def _location(message: Message) -> str:
    place = message.venue.location if message.venue else message.location
    return location_text(place.latitude, place.longitude) if place else ""


def _quotes(message: Message, answered: Message | None, bot: int) -> Iterator[Quote]:
    """`message.quote` is the part that the sender marked, which may be from another chat."""
    marked = message.quote.text if message.quote else ""
    if answered:
        files = (f"[File: {each.name}]" for each in _attachments(answered))
        whole = [answered.text or answered.caption or _location(answered), *files]
        is_passed_on = answered.forward_origin or answered.via_bot or answered.sender_chat
        author = None if is_passed_on else answered.from_user
        yield Quote(
            author.full_name if author else "",
            marked or "\n".join(whole),
            is_from_sender=bool(author and author == message.from_user),
            is_from_bot=bool(author and author.id == bot),
        )
    elif marked:
        yield Quote("another chat", marked)
    if venue := message.venue:
        yield Quote("a map", f"{venue.title}, {venue.address}")


def _attachments(message: Message) -> tuple[Attachment, ...]:
    if message.photo:
        photo = max(message.photo, key=lambda size: size.width * size.height)
        return (Attachment("photo.jpg", "image/jpeg", photo.file_id, photo.file_size),)
    if file := message.document or message.audio or message.video or message.voice:
        name = getattr(file, "file_name", None) or type(file).__name__.lower()
        kind = file.mime_type or "application/octet-stream"
        is_own_voice = file is message.voice and not (message.forward_origin or message.via_bot)
        return (Attachment(name, kind, file.file_id, file.file_size, is_own_voice),)
    return ()
