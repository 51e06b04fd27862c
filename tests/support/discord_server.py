"""A stand-in for Discord's REST API, gateway and CDN. `chat_rig` shows how to use it."""

import json
import re
from dataclasses import replace

from aiohttp import web

from perdure.channels.chat.base import ChatAddress
from perdure.channels.chat.outbound import Button, OutboundFile
from tests.support.chat_rig import Fault, Posted
from tests.support.chat_server import ChatServer, Refusal, units

TOKEN = "stand-in.token.for-discord-0123456789"
BOT = {"id": "42", "username": "perdure", "discriminator": "0", "avatar": None, "bot": True}
GUILD, GROUP = "80", "90"

_MESSAGE_CONTENT = 1 << 15


class DiscordServer(ChatServer):
    name = "discord"
    api_path = "/api/v10"
    lacks = frozenset({"locations", Fault.MARKUP})

    def __init__(self):
        super().__init__()
        self.env = {"DISCORD_BOT_TOKEN": TOKEN}
        self.group = ChatAddress(GROUP)
        self.spinning = set()
        self.sessions = 0
        self._shared = {GROUP}
        self._history = {}
        self._nonces = {}
        self._events = []
        self._socket_now = None

    def account(self, person):
        return str(self._number_of(person))

    def direct(self, person):
        return ChatAddress(f"7{self._number_of(person)}")

    def say(
        self, person, text, *, group=False, mention=False, thread=None, reply_to=None, file=None
    ):
        chat = thread or (GROUP if group else self.direct(person).chat)
        more = {"mentions": [BOT]} if mention or reply_to else {}
        if reply_to:
            chat = reply_to.address.chat
            reference = {"message_id": reply_to.id, "channel_id": chat}
            more |= {"type": 19, "message_reference": reference}
            more |= {"referenced_message": self._history[reply_to.id]}
        if file:
            more["attachments"] = [self._attach(file)]
            more["flags"] = 8192 * file.is_voice
        text = f"<@{BOT['id']}> {text}" if mention else text
        self._run(self._create(self._message(chat, self._user(person), text, **more)))

    def quote(self, person, text, author, quoted):
        answered = self._message(GROUP, self._user(author), quoted, mentions=[BOT])
        more = {"type": 19, "mentions": [BOT], "referenced_message": answered}
        more["message_reference"] = {"message_id": answered["id"], "channel_id": GROUP}
        said = self._message(GROUP, self._user(person), f"<@{BOT['id']}> {text}", **more)
        self._run(self._create(said))

    def forward(self, person, text, author):
        more = {"message_snapshots": [{"message": {"content": text, "attachments": []}}]}
        more["message_reference"] = {"type": 1, "message_id": "1", "channel_id": GROUP}
        said = self._message(self.direct(person).chat, self._user(person), "", **more)
        self._run(self._create(said))

    def say_automatically(self, text):
        other = BOT | {"id": "77", "username": "other"}
        self._run(self._create(self._message(GROUP, other, f"<@42> {text}", mentions=[BOT])))

    def new_thread(self):
        self._shared.add(thread := self._snowflake())
        return thread

    def press(self, person, posted, label):
        (data,) = (button.data for button in posted.buttons if button.label == label)
        self.spinning.add(id := self._snowflake())
        chat, user = posted.address.chat, self._user(person)
        press = {
            "id": id,
            "application_id": BOT["id"],
            "type": 3,
            "token": f"press{id}",
            "version": 1,
            "attachment_size_limit": 10 * 2**20,
            "data": {"custom_id": data, "component_type": 2},
            "message": self._history[posted.id],
        }
        if chat in self._shared:
            press |= {"guild_id": GUILD, "member": {"user": user, "roles": [], "flags": 0}}
        else:
            press |= {"user": user, "channel": {"id": chat, "type": 1, "recipients": [user]}}
        self._run(self._dispatch("INTERACTION_CREATE", press))

    def disconnect(self, code):
        self._run(self._socket_now.close(code=code))

    def _snowflake(self):
        return str(10**18 + next(self._numbers))

    def _user(self, person):
        return BOT | {"id": self.account(person), "username": person, "bot": False}

    def _attach(self, file):
        self._files[id := self._snowflake()] = file.content
        url = f"{self.url}/attachments/{id}?hm=signature"
        described = {"id": id, "filename": file.name, "content_type": file.media_type}
        return described | {"size": len(file.content), "url": url, "proxy_url": url}

    def _message(self, chat, author, content, **more):
        message = {
            "id": self._snowflake(),
            "channel_id": chat,
            "author": author,
            "content": content,
            "type": 0,
            "timestamp": "2026-01-01T00:00:00+00:00",
            "edited_timestamp": None,
            **dict.fromkeys(("tts", "pinned", "mention_everyone"), False),
            **{name: [] for name in ("mentions", "mention_roles", "attachments", "embeds")},
            **more,
        }
        # Without the privileged intent, a bot is not shown what is not said to it.
        if chat in self._shared and BOT not in (author, *message["mentions"]):
            message |= {"content": "", "attachments": []}
        return message

    async def _create(self, message):
        self._history[message["id"]] = message
        guild = {"guild_id": GUILD} if message["channel_id"] in self._shared else {}
        await self._dispatch("MESSAGE_CREATE", message | guild)

    async def _dispatch(self, name, data):
        self._events.append(event := {"op": 0, "t": name, "s": len(self._events) + 1, "d": data})
        await self._push(self._socket_now, event)

    def _routes(self):
        messages = "/channels/{chat}/messages"
        routes = [
            ("GET", "/users/@me", lambda request: BOT),
            ("GET", "/oauth2/applications/@me", self._application),
            ("GET", "/gateway/bot", lambda request: {"url": f"ws://{self.host}/gateway"}),
            ("POST", "/users/@me/channels", self._open_direct),
            ("GET", "/channels/{chat}", lambda request: {"id": self._chat(request)}),
            ("POST", "/channels/{chat}/typing", self._show_typing),
            ("GET", messages, self._list),
            ("POST", messages, self._send),
            ("GET", messages + "/{id}", self._existing),
            ("PATCH", messages + "/{id}", self._edit),
            ("DELETE", messages + "/{id}", self._delete),
            ("POST", "/interactions/{id}/{token}/callback", self._callback),
        ]
        return [
            *(web.route(verb, self.api_path + path, self._api(f)) for verb, path, f in routes),
            web.get("/gateway", self._gateway),
            web.get("/attachments/{id}", self._download),
        ]

    def _refusal(self, fault, seconds):
        body = {"message": "You are being rate limited.", "retry_after": seconds, "global": False}
        return Refusal(429, body)

    def _api(self, handle):
        async def answer(request):
            self.calls.append(f"{request.method} {request.path.removeprefix(self.api_path)}")
            if self.revoked or request.headers.get("Authorization") != f"Bot {TOKEN}":
                raise _error(401, 0, "401: Unauthorized")
            if not request.headers.get("User-Agent", "").startswith("DiscordBot ("):
                raise _error(403, 40333, "internal network error")
            given = {}
            if request.content_type == "multipart/form-data":
                form = await request.post()
                sent = form["files[0]"]
                given["file"] = OutboundFile(sent.filename, sent.content_type, sent.file.read())
                given["body"] = json.loads(form["payload_json"])
            elif request.content_type == "application/json" and request.can_read_body:
                given["body"] = await request.json()

            def carry_out():
                if (result := handle(request, **given)) is None:
                    return web.Response(status=204)
                # The library reads JSON only under exactly this type.
                return web.Response(
                    body=json.dumps(result).encode(), content_type="application/json"
                )

            if request.method == "GET" or "/messages" not in request.path:
                return carry_out()
            before = set(self._history)
            response = await self._write(request, carry_out)
            for new in [m for id, m in self._history.items() if id not in before]:
                if new["author"] == BOT:
                    await self._create(new)
            return response

        return answer

    async def _gateway(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
        async for frame in socket:
            op, data = frame.json()["op"], frame.json()["d"]
            if op == 1:
                await socket.send_json({"op": 11})
            elif self.revoked or data["token"] != TOKEN:
                await socket.close(code=4004)
            elif op == 2 and data["intents"] & _MESSAGE_CONTENT:
                await socket.close(code=4014)
            elif op == 2:
                self.sessions += 1
                self._socket_now, self._events = socket, []
                ready = {"user": BOT, "guilds": [], "session_id": str(self.sessions)}
                ready |= {"resume_gateway_url": f"ws://{self.host}/gateway"}
                await self._dispatch("READY", ready)
            elif op == 6:
                for event in self._events[data["seq"] :]:
                    await socket.send_json(event)
                self._socket_now = socket
                await self._dispatch("RESUMED", {})
        return socket

    async def _download(self, request):
        assert "Authorization" not in request.headers
        return web.Response(body=self._files[request.match_info["id"]])

    def _application(self, request):
        about = {"id": BOT["id"], "name": "Perdure", "description": "", "icon": None, "owner": BOT}
        return about | {"bot_public": False, "bot_require_code_grant": False, "verify_key": ""}

    def _chat(self, request):
        chat = request.match_info["chat"]
        if chat not in (*self._shared, *(self.direct(each).chat for each in self._people)):
            raise _error(404, 10003, "Unknown Channel")
        return chat

    def _open_direct(self, request, body):
        if body["recipient_id"] not in map(self.account, self._people):
            raise _error(400, 50033, "Invalid Recipient(s)")
        return {"id": f"7{body['recipient_id']}", "type": 1}

    def _show_typing(self, request):
        self._typing.add(ChatAddress(self._chat(request)))

    def _list(self, request):
        chat, before = self._chat(request), int(request.query.get("before", 2**63))
        found = [m for m in self._history.values() if m["channel_id"] == chat]
        found = [m for m in reversed(found) if int(m["id"]) < before]
        return found[: min(100, int(request.query["limit"]))]

    def _existing(self, request):
        if request.match_info["id"] not in self._history:
            raise _error(404, 10008, "Unknown Message")
        return self._history[request.match_info["id"]]

    def _send(self, request, body, file=None):
        chat, content, nonce = self._chat(request), _read(body), body.get("nonce", "")
        if not (content["text"] or file):
            raise _error(400, 50006, "Cannot send an empty message")
        if body["flags"] & 1 << 13:
            (about,) = body["attachments"]
            if content["text"] or not about.get("waveform"):
                raise _error(400, 50035, "Invalid Form Body")
            file = replace(file, is_voice=True, seconds=about["duration_secs"])
        if len(nonce) > 25:
            raise _error(400, 50035, "Invalid Form Body")
        if body.get("enforce_nonce") and nonce in self._nonces:
            return self._nonces[nonce]
        message = self._message(chat, BOT, content["raw"])
        self._nonces[nonce] = self._history[message["id"]] = message
        self._posted.append(Posted(message["id"], ChatAddress(chat), file=file, **content))
        return message

    def _edit(self, request, body):
        message = self._existing(request)
        posted = self._find(self._chat(request), message["id"])
        posted.earlier.append(posted.text)
        vars(posted).update(_read(body))
        return message

    def _delete(self, request):
        id = self._existing(request)["id"]
        self._posted.remove(self._find(self._chat(request), id))
        del self._history[id]

    def _callback(self, request, body):
        if request.match_info["id"] not in self.spinning or body["type"] != 6:
            raise _error(404, 10062, "Unknown interaction")
        self.spinning.remove(request.match_info["id"])


def _read(body):
    raw, rows = body.get("content", ""), [row["components"] for row in body.get("components", ())]
    buttons = tuple(Button(key["label"], key["custom_id"]) for row in rows for key in row)
    if (
        units(raw) > 2000
        or max(len(rows), 0, *map(len, rows)) > 5
        or any(len(button.label) > 80 or len(button.data) > 100 for button in buttons)
    ):
        raise _error(400, 50035, "Invalid Form Body")
    return {
        "text": re.sub(r"\\([^\w\s]|_)", r"\1", raw),
        "raw": raw,
        "buttons": buttons,
        "notifies": "@" in raw and body.get("allowed_mentions") != {"parse": []},
        "previews": "://" in raw and not body.get("flags", 0) & 4,
    }


def _error(status, code, message):
    return Refusal(status, {"code": code, "message": message})
