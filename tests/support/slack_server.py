"""A stand-in for Slack's Web API and Socket Mode. `chat_rig` shows how to use it."""

import html
import re

from aiohttp import web

from perdure.channels.chat.base import ChatAddress
from perdure.channels.chat.outbound import Button, OutboundFile
from tests.support.chat_rig import Fault, Posted
from tests.support.chat_server import ChatServer, Refusal

BOT = "U0BOT"
BOT_TOKEN = "xoxb-stand-in-for-the-bot"
APP_TOKEN = "xapp-stand-in-for-the-app"
GROUP = "C0GROUP"

_WRITES = {"chat.postMessage", "chat.update", "chat.delete", "files.completeUploadExternal"}


class SlackServer(ChatServer):
    name = "slack"
    api_path = "/api"
    lacks = frozenset({"keys", "locations", "typing"})

    def __init__(self):
        super().__init__()
        self.env = {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_APP_TOKEN": APP_TOKEN}
        self.group = ChatAddress(GROUP)
        self.unacknowledged = {}
        """Envelopes by id. Each is sent again on the next connection."""
        self.files_at = self.url
        """Where it says that files can be downloaded."""
        self._socket_now = None
        self._shares = {}
        self._history = []

    @property
    def spinning(self):
        return {id for id, e in list(self.unacknowledged.items()) if e["type"] == "interactive"}

    def account(self, person):
        return f"U{self._number_of(person)}"

    def direct(self, person):
        return ChatAddress(f"D{self._number_of(person)}")

    def say(
        self, person, text, *, group=False, mention=False, thread=None, reply_to=None, file=None
    ):
        address = ChatAddress(GROUP, thread) if group or thread else self.direct(person)
        more = {}
        if reply_to:
            address = ChatAddress(reply_to.address.chat, reply_to.address.thread or reply_to.id)
        if address.thread and self._find(address.chat, address.thread):
            more["parent_user_id"] = BOT
        if file:
            self._files[id := f"F{next(self._numbers)}"] = file
            described = {"id": id, "name": file.name, "mimetype": file.media_type}
            if file.is_voice:
                described |= {"subtype": "slack_audio", "user": self.account(person)}
            more |= {"subtype": "file_share", "files": [described | {"size": len(file.content)}]}
        text = re.sub(r"https?://\S+", r"<\g<0>>", html.escape(text, quote=False))
        text = f"<@{BOT}> {text}" if mention else text
        event = self._event(address, self._ts(), user=self.account(person), text=text, **more)
        self._run(self._tell("events_api", {"event": event}))
        if mention and address.chat == GROUP:
            self._run(self._tell("events_api", {"event": event | {"type": "app_mention"}}))

    def quote(self, person, text, author, quoted):
        first = self._event(self.group, self._ts(), user=self.account(author), text=quoted)
        self._history.append(first)
        self.say(person, text, mention=True, thread=first["ts"])

    def forward(self, person, text, author):
        more = {"attachments": [{"is_share": True, "author_name": author, "text": text}]}
        event = self._event(self.direct(person), self._ts(), user=self.account(person), **more)
        self._run(self._tell("events_api", {"event": event | {"text": ""}}))

    def say_automatically(self, text):
        event = self._event(self.group, self._ts(), subtype="bot_message", bot_id="B7", text=text)
        self._run(self._tell("events_api", {"event": event}))

    def new_thread(self):
        return self._ts()

    def press(self, person, posted, label):
        (data,) = (button.data for button in posted.buttons if button.label == label)
        payload = {
            "type": "block_actions",
            "user": {"id": self.account(person), "username": person},
            "channel": {"id": posted.address.chat},
            "message": self._event(posted.address, posted.id),
            "actions": [{"type": "button", "value": data, "action_ts": self._ts()}],
        }
        self._run(self._tell("interactive", payload))

    def disconnect(self, reason):
        self._run(self._socket_now.send_json({"type": "disconnect", "reason": reason}))

    def _ts(self):
        return f"1700000000.{next(self._numbers):06}"

    def _event(self, address, ts, **more):
        kind = "channel" if address.chat == GROUP else "im"
        event = {"type": "message", "channel": address.chat, "channel_type": kind, "ts": ts}
        return event | more | ({"thread_ts": address.thread} if address.thread else {})

    async def _tell(self, kind, payload):
        if payload.get("event", {}).get("type") == "message":
            self._history.append(payload["event"])
        if self._socket_now is None:  # Slack does not promise to keep it.
            return
        id = f"envelope{next(self._numbers)}"
        self.unacknowledged[id] = {"envelope_id": id, "type": kind, "payload": payload}
        await self._push(self._socket_now, self.unacknowledged[id])

    def _routes(self):
        return [
            web.post("/api/{method}", self._call),
            web.get("/link", self._link),
            web.get("/files/{id}", self._download),
            web.post("/upload/{id}", self._upload),
        ]

    def _refusal(self, fault, seconds):
        if fault == Fault.MARKUP:
            return _error("invalid_blocks")
        return Refusal(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": str(seconds)})

    async def _link(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self._socket_now = socket
        for envelope in [{"type": "hello"}, *self.unacknowledged.values()]:
            await self._push(socket, envelope)
        try:
            async for frame in socket:
                self.unacknowledged.pop(frame.json()["envelope_id"], None)
        finally:
            if self._socket_now is socket:
                self._socket_now = None
        return socket

    async def _download(self, request):
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            raise web.HTTPFound("/sign-in")
        return web.Response(body=self._files[request.match_info["id"]].content)

    async def _upload(self, request):
        id = request.match_info["id"]
        self._files[id] = OutboundFile(self._files[id].name, "", await request.read())
        return web.Response(text="OK")

    async def _call(self, request):
        self.calls.append(method := request.match_info["method"])
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if self.revoked or request.headers.get("Authorization") != f"Bearer {token}":
            raise _error("invalid_auth")
        is_json = request.content_type == "application/json"
        fields = await request.json() if is_json else {**request.query, **await request.post()}
        if (handle := getattr(self, f"_on_{method.replace('.', '_')}", None)) is None:
            raise _error("unknown_method")

        def carry_out():
            return web.json_response({"ok": True, **handle(fields)})

        if method not in _WRITES:
            return carry_out()
        before = {each.id for each in self._posted}
        response = await self._write(request, carry_out)
        for new in [each for each in self._posted if each.id not in before]:
            event = self._event(new.address, new.id, user=BOT, bot_id="B0BOT", text=new.raw)
            await self._tell("events_api", {"event": event})
        return response

    def _on_auth_test(self, fields):
        return {"user": "perdure", "user_id": BOT, "team": "Example", "bot_id": "B0BOT"}

    def _on_apps_connections_open(self, fields):
        return {"url": f"ws://{self.host}/link?ticket=1"}

    def _on_users_info(self, fields):
        (name,) = (each for each in self._people if self.account(each) == fields["user"])
        return {"user": {"name": name, "real_name": name.title()}}

    def _on_users_conversations(self, fields):
        if not fields.get("cursor"):
            return {"channels": [], "response_metadata": {"next_cursor": "more"}}
        return {"channels": [{"id": GROUP, "name": "the-group"}]}

    def _on_conversations_history(self, fields):
        found = [
            {name: value for name, value in event.items() if not name.startswith("channel")}
            for event in reversed(self._history)
            if event["channel"] == fields["channel"]
            and event["ts"] > fields["oldest"]
            and "thread_ts" not in event
        ]
        return {"messages": found[: int(fields["limit"])]}

    def _on_conversations_replies(self, fields):
        if not (found := [event for event in self._history if event["ts"] == fields["ts"]]):
            raise _error("thread_not_found")
        return {"messages": found}

    def _on_conversations_open(self, fields):
        if fields["users"] not in map(self.account, self._people):
            raise _error("user_not_found")
        return {"channel": {"id": f"D{fields['users'][1:]}"}}

    def _on_chat_postMessage(self, fields):
        content = _read(fields)
        if not content["text"]:
            raise _error("no_text")
        unfurls = fields.get("unfurl_links", True) or fields.get("unfurl_media", True)
        content["previews"] = unfurls and "://" in content["raw"]
        return {"ts": self._post(fields["channel"], fields, content)}

    def _on_chat_update(self, fields):
        posted = self._existing(fields)
        if len(fields["text"]) > 4000:
            raise _error("msg_too_long")
        posted.earlier.append(posted.text)
        vars(posted).update(_read(fields))
        return {"ts": posted.id}

    def _on_chat_delete(self, fields):
        self._posted.remove(self._existing(fields))
        return {}

    def _on_files_getUploadURLExternal(self, fields):
        self._files[id := f"F{next(self._numbers)}"] = OutboundFile(fields["filename"], "", b"")
        return {"file_id": id, "upload_url": f"{self.url}/upload/{id}"}

    def _on_files_completeUploadExternal(self, fields):
        id, chat = fields["files"][0]["id"], fields["channel_id"]
        ts = self._post(chat, fields, _read(fields) | {"file": self._files[id]})
        self._shares[id] = {"private": {chat: [{"ts": ts}]}}
        return {"files": [{"id": id}]}

    def _on_files_info(self, fields):
        if (id := fields["file"]) not in self._files:
            raise _error("file_not_found")
        url = f"{self.files_at}/files/{id}"
        return {"file": {"id": id, "url_private": url, "shares": self._shares.get(id, {})}}

    def _post(self, chat, fields, content):
        if chat not in (GROUP, *(self.direct(each).chat for each in self._people)):
            raise _error("channel_not_found")
        self._posted.append(
            Posted(self._ts(), ChatAddress(chat, fields.get("thread_ts")), **content)
        )
        return self._posted[-1].id

    def _existing(self, fields):
        if not (posted := self._find(fields["channel"], fields["ts"])):
            raise _error("message_not_found")
        return posted


def _read(fields):
    blocks = fields.get("blocks") or []
    texts = [block["text"] for block in blocks if block["type"] == "section"]
    keys = [key for block in blocks if block["type"] == "actions" for key in block["elements"]]
    if (
        len(blocks) > 50
        or any(not 1 <= len(text["text"]) <= 3000 for text in texts)
        or any(len(key["text"]["text"]) > 75 for key in keys)
        or len({key["action_id"] for key in keys}) < len(keys)
    ):
        raise _error("invalid_blocks")
    pieces = [text["text"] for text in texts] or [fields.get("text", "")]
    raw = "".join(pieces)
    finds_names = fields.get("link_names") or any(
        text["type"] == "mrkdwn" and not text.get("verbatim") for text in texts
    )
    return {
        "text": "".join(map(html.unescape, pieces)),
        "raw": raw,
        "buttons": tuple(Button(key["text"]["text"], key["value"]) for key in keys),
        "notifies": bool(re.search("@" if finds_names else "<[!@]", raw + fields.get("text", ""))),
    }


def _error(code):
    return Refusal(200, {"ok": False, "error": code})
