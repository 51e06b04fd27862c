"""A stand-in for Telegram's Bot API. `chat_rig` shows how to use it."""

import asyncio
import html
import json
import re
import time

from aiohttp import web
from PIL import Image

from perdure.channels.chat.base import ChatAddress
from perdure.channels.chat.outbound import Button, OutboundFile
from tests.support.chat_rig import Fault, Posted
from tests.support.chat_server import ChatServer, Refusal, units

BOT = {"id": 4200, "is_bot": True, "first_name": "Perdure", "username": "perdure_bot"}
TOKEN = "4200:stand-in_token_for_telegram_0123456"
GROUP = -1009000

_TAGS = {"b", "strong", "i", "em", "u", "ins", "s", "strike", "del", "a", "code", "pre"}
_TAGS |= {"blockquote", "span", "tg-spoiler", "tg-emoji"}
_WRITES = {"sendMessage", "sendDocument", "editMessageText", "editMessageCaption", "deleteMessage"}
_WRITES |= {"sendPhoto", "sendVoice"}
_MENTION = re.compile(r"(?<![\w/])@[A-Za-z]\w{3,31}")


class TelegramServer(ChatServer):
    name = "telegram"
    lacks = frozenset({"keys"})

    def __init__(self):
        super().__init__()
        self.env = {"TELEGRAM_BOT_TOKEN": TOKEN}
        self.group = ChatAddress(str(GROUP))
        self.unacknowledged = []
        """The updates that the bot has not confirmed."""
        self.spinning = set()
        """The presses that the bot has not answered."""
        self._updates = []
        self._poller = None

    def account(self, person):
        return str(self._number_of(person))

    def direct(self, person):
        return ChatAddress(self.account(person))

    def say(
        self, person, text, *, group=False, mention=False, thread=None, reply_to=None, file=None
    ):
        address = ChatAddress(str(GROUP), thread) if group or thread else self.direct(person)
        message = self._message(reply_to.address if reply_to else address, self._user(person))
        if reply_to:
            message["reply_to_message"] = self._message(reply_to.address, BOT, reply_to.id)
            message["reply_to_message"]["text"] = reply_to.text
        elif thread:
            created = {"forum_topic_created": {"name": "A topic", "icon_color": 0}}
            message["reply_to_message"] = self._message(address, BOT, thread) | created
        text = f"@{BOT['username']} {text}" if mention else text
        entities = [
            {
                "type": "mention" if found[0][0] == "@" else "bot_command",
                "offset": units(text[: found.start()]),
                "length": units(found[0]),
            }
            for found in re.finditer(r"(?<!\S)(/\w+(@\w+)?|@\w{4,32})", text)
        ]
        if file:
            message |= {"caption": text, "caption_entities": entities, **self._attach(file)}
        else:
            message |= {"text": text, "entities": entities}
        self.deliver({"message": message})

    def forward(self, person, text, author, file=None):
        origin = {"type": "hidden_user", "date": 1, "sender_user_name": author}
        message = self._message(self.direct(person), self._user(person))
        content = self._attach(file) if file else {"text": text}
        self.deliver({"message": message | content | {"forward_origin": origin}})

    def quote(self, person, text, author, quoted):
        answered = self._message(self.group, self._user(author)) | {"text": quoted}
        name = f"@{BOT['username']}"
        mention = {"type": "mention", "offset": 0, "length": len(name)}
        said = {"text": f"{name} {text}", "entities": [mention], "reply_to_message": answered}
        self.deliver({"message": self._message(self.group, self._user(person)) | said})

    def share_location(self, person, latitude, longitude):
        self.send_other(person, location={"latitude": latitude, "longitude": longitude})

    def send_other(self, person, **content):
        self.deliver({"message": self._message(self.direct(person), self._user(person)) | content})

    def say_automatically(self, text):
        other = {"id": 77, "is_bot": True, "first_name": "Other", "username": "other_bot"}
        self.deliver({"message": self._message(self.group, other) | {"text": text}})

    def new_thread(self):
        return str(next(self._numbers))

    def press(self, person, posted, label):
        (data,) = (button.data for button in posted.buttons if button.label == label)
        self.spinning.add(id := str(next(self._numbers)))
        message = self._message(posted.address, BOT, posted.id)
        query = {"id": id, "from": self._user(person), "chat_instance": "1", "data": data}
        self.deliver({"callback_query": query | {"message": message}})

    def deliver(self, update):
        async def add():
            self._updates.append(update)
            self.unacknowledged.append({"update_id": next(self._numbers), **update})

        self._run(add())

    def redeliver(self):
        """The last message or press comes again."""
        self.deliver(self._updates[-1])

    def _user(self, person):
        return {"id": self._number_of(person), "is_bot": False, "first_name": person.title()}

    def _message(self, address, sender, id=None):
        kind = "supergroup" if address.chat == str(GROUP) else "private"
        message = {
            "message_id": int(id or next(self._numbers)),
            "date": int(time.time()),
            "chat": {"id": int(address.chat), "type": kind},
            "from": sender,
        }
        if address.thread:
            message |= {"message_thread_id": int(address.thread), "is_topic_message": True}
        return message

    def _attach(self, file):
        self._files[id := f"file{next(self._numbers)}"] = file.content
        ids = {"file_id": id, "file_unique_id": id, "file_size": len(file.content)}
        if file.is_voice:
            return {"voice": ids | {"duration": 1, "mime_type": file.media_type}}
        if file.media_type != "image/jpeg":
            return {"document": ids | {"file_name": file.name, "mime_type": file.media_type}}
        small = {"file_id": "thumb", "file_unique_id": "thumb", "width": 90, "height": 90}
        return {"photo": [small, ids | {"width": 800, "height": 800}]}

    def _routes(self):
        return [
            web.post("/bot{token}/{method}", self._call),
            web.get("/file/bot{token}/documents/{id}", self._download),
        ]

    def _refusal(self, fault, seconds):
        if fault == Fault.MARKUP:
            return _bad("can't parse entities: Unsupported start tag at byte offset 0")
        why = f"Too Many Requests: retry after {seconds}"
        return _error(429, why, parameters={"retry_after": seconds})

    def _authorize(self, request):
        if self.revoked or request.match_info["token"] != TOKEN:
            raise _error(401, "Unauthorized")

    async def _download(self, request):
        self._authorize(request)
        return web.Response(body=self._files[request.match_info["id"]])

    async def _call(self, request):
        self.calls.append(method := request.match_info["method"])
        self._authorize(request)
        fields = await request.post()
        if method == "getUpdates":
            return _ok(await self._get_updates(request, fields))
        if (handle := getattr(self, f"_on_{method}", None)) is None:
            raise _error(404, "Not Found")
        if method in _WRITES:
            return await self._write(request, lambda: _ok(handle(fields)))
        return _ok(handle(fields))

    async def _get_updates(self, request, fields):
        self._poller = request
        offset = int(fields.get("offset", 0))
        self.unacknowledged[:] = [u for u in self.unacknowledged if u["update_id"] >= offset]
        deadline = time.monotonic() + float(fields.get("timeout", 0))
        while not self.unacknowledged and time.monotonic() < deadline and not self.down:
            await asyncio.sleep(0.01)
            self._authorize(request)
            if self._poller is not request:
                raise _error(409, "Conflict: terminated by other getUpdates request")
        return self.unacknowledged[:100]

    def _on_getMe(self, fields):
        return BOT

    def _on_getChat(self, fields):
        if fields["chat_id"] != "@the_group":
            raise _bad("chat not found")
        kinds = ("unlimited_gifts", "limited_gifts", "unique_gifts", "premium_subscription")
        gifts = dict.fromkeys((*kinds, "gifts_from_channels"), False)
        more = {"accent_color_id": 0, "max_reaction_count": 1, "accepted_gift_types": gifts}
        return {"id": GROUP, "type": "supergroup", **more}

    def _on_getFile(self, fields):
        if (id := fields["file_id"]) not in self._files:
            raise _bad("invalid file_id")
        if len(self._files[id]) > 20 * 2**20:
            raise _bad("file is too big")
        return {"file_id": id, "file_unique_id": id, "file_path": f"documents/{id}"}

    def _on_answerCallbackQuery(self, fields):
        if fields["callback_query_id"] not in self.spinning:
            raise _bad("query is too old and response timeout expired or query ID is invalid")
        self.spinning.remove(fields["callback_query_id"])
        return True

    def _on_sendChatAction(self, fields):
        self._typing.add(self._address(fields))
        return True

    def _on_sendMessage(self, fields):
        return self._post(fields, _read(fields, "text"))

    def _on_sendPhoto(self, fields):
        try:
            short, long = sorted(Image.open(fields["photo"].file).size)
        except OSError:
            raise _bad("IMAGE_PROCESS_FAILED") from None
        if short + long > 10_000 or long > 20 * short:
            raise _bad("PHOTO_INVALID_DIMENSIONS")
        fields["photo"].file.seek(0)
        return self._on_sendDocument(fields, "photo")

    def _on_sendVoice(self, fields):
        seconds = int(fields["duration"])
        return self._on_sendDocument(fields, "voice", is_voice=True, seconds=seconds)

    def _on_sendDocument(self, fields, kind="document", **more):
        sent = fields[kind]
        file = OutboundFile(sent.filename, sent.content_type, sent.file.read(), **more)
        if not file.content:
            raise _bad("file must be non-empty")
        return self._post(fields, _read(fields, "caption") | {"file": file})

    def _on_editMessageText(self, fields):
        return self._edit(fields, "text")

    def _on_editMessageCaption(self, fields):
        return self._edit(fields, "caption")

    def _on_deleteMessage(self, fields):
        if not (posted := self._find(fields["chat_id"], fields["message_id"])):
            raise _bad("message to delete not found")
        self._posted.remove(posted)
        return True

    def _address(self, fields):
        if fields["chat_id"] not in map(str, (GROUP, *self._people.values())):
            raise _bad("chat not found")
        return ChatAddress(fields["chat_id"], fields.get("message_thread_id"))

    def _post(self, fields, content):
        message = self._message(address := self._address(fields), BOT)
        self._posted.append(Posted(str(message["message_id"]), address, **content))
        return message

    def _edit(self, fields, part):
        if not (posted := self._find(fields["chat_id"], fields["message_id"])):
            raise _bad("message to edit not found")
        if (part == "caption") != bool(posted.file):
            raise _bad(f"there is no {part} in the message to edit")
        content = _read(fields, part)
        if (content["raw"], content["buttons"]) == (posted.raw, posted.buttons):
            raise _bad("message is not modified: specified new message content is the same")
        posted.earlier.append(posted.text)
        vars(posted).update(content)
        return self._message(posted.address, BOT, posted.id)


def _read(fields, part):
    text = prose = raw = fields.get(part, "")
    if fields.get("parse_mode") == "HTML":
        text = _parse_html(raw)
        prose = re.sub(r"<[^>]*>", "", re.sub(r"(?s)<(pre|code)\b.*?</\1>", " ", raw))
    for entity in json.loads(fields.get("entities") or fields.get("caption_entities") or "[]"):
        wide, start, size = prose.encode("utf-16-le"), 2 * entity["offset"], entity["length"]
        prose = (wide[:start] + b" \0" * size + wide[start + 2 * size :]).decode("utf-16-le")
    if part == "text" and not text.strip():
        raise _bad("message text is empty")
    if units(text) > (4096 if part == "text" else 1024):
        raise _bad("message is too long" if part == "text" else "message caption is too long")
    rows = json.loads(fields.get("reply_markup", "{}")).get("inline_keyboard", [])
    buttons = tuple(Button(key["text"], key["callback_data"]) for row in rows for key in row)
    if any(not 1 <= len(button.data.encode()) <= 64 for button in buttons):
        raise _bad("BUTTON_DATA_INVALID")
    no_preview = json.loads(fields.get("link_preview_options", "{}")).get("is_disabled")
    rings = bool(_MENTION.search(prose)) or 'href="tg://user' in raw
    return {
        "text": text.strip(),
        "raw": raw,
        "buttons": buttons,
        "notifies": rings and fields["chat_id"] == str(GROUP),
        "previews": part == "text" and "://" in raw and not no_preview,
    }


def _parse_html(raw):
    opened, text = [], []
    for index, piece in enumerate(re.split(r"(<[^<>]*>)", raw)):
        tag = re.match(r"<(/?)([\w-]+)", piece)
        if index % 2 == 0 and "<" not in piece:
            text.append(re.sub(r"&(lt|gt|amp|quot|#\w+);", lambda m: html.unescape(m[0]), piece))
        elif index % 2 == 0 or not tag or tag[2] not in _TAGS:
            raise _bad("can't parse entities: Unsupported start tag")
        elif not tag[1]:
            opened.append(tag[2])
        elif not opened or opened.pop() != tag[2]:
            raise _bad("can't parse entities: Unmatched end tag")
    if opened:
        raise _bad("can't parse entities: Can't find end tag corresponding to start tag")
    return "".join(text)


def _ok(result):
    return web.json_response({"ok": True, "result": result})


def _error(status, description, **more):
    return Refusal(status, {"ok": False, "error_code": status, "description": description, **more})


def _bad(why):
    return _error(400, f"Bad Request: {why}")
