"""People on the real Synapse. The bot reaches it through a relay that can spoil a send."""

import json
import re
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from perdure.channels.chat.base import ChatAddress
from perdure.channels.chat.outbound import OutboundFile
from tests.peers.synapse import Person, homeserver
from tests.support.chat_rig import Fault, Posted, Rig
from tests.support.model_replies import Gate


class MatrixRig(Rig):
    name = "matrix"
    lacks = frozenset({"buttons", Fault.MARKUP})

    def __init__(self):
        self.bot = Person("perdure")
        self._people, self._rooms = {}, {}
        self._relay = ThreadingHTTPServer(("127.0.0.1", 0), _Relay)
        self._relay.faults, self._relay.gates = [], []
        self.paths = self._relay.paths = []
        """Of the bot's requests."""
        self.config = self.config_at(f"127.0.0.1:{self._relay.server_port}")
        self.env = {"MATRIX_ACCESS_TOKEN": self.bot.token}

    def __enter__(self):
        threading.Thread(target=self._relay.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._relay.shutdown()
        self._relay.server_close()
        for each in (self.bot, *self._people.values()):
            each.close()

    def config_at(self, host):
        return {"homeserver": f"http://{host}"}

    def person(self, name):
        if name not in self._people:
            self._people[name] = Person(name)
        return self._people[name]

    def account(self, person):
        return self.person(person).id

    def room(self, person=None):
        """That person's room with the bot, or the group. The bot is only invited."""
        if person not in self._rooms:
            others = [] if person else [self.person("bob")]
            self._rooms[person] = self.person(person or "ann").create_room(self.bot, *others)
            for each in others:
                each.join(self._rooms[person])
        return self._rooms[person]

    def say(
        self, person, text, *, group=False, mention=False, thread=None, reply_to=None, file=None
    ):
        who, more = self.person(person), {"m.mentions": {}}
        room = reply_to.address.chat if reply_to else self.room(None if group else person)
        if mention:
            pill = f'<a href="https://matrix.to/#/{self.bot.id}">Perdure</a>'
            more = {"m.mentions": {"user_ids": [self.bot.id]}, "formatted_body": f"{pill}: {text}"}
            text = f"Perdure: {text}"
        if thread:
            more["m.relates_to"] = {"rel_type": "m.thread", "event_id": thread}
        if reply_to:
            who.join(room)
            more["m.relates_to"] = {"m.in_reply_to": {"event_id": reply_to.id}}
            quote = reply_to.text.replace("\n", "\n> ")
            text = f"> <{self.bot.id}> {quote}\n\n{text}"
        if file:
            more |= {"msgtype": "m.file", "filename": file.name, "url": who.upload(file.content)}
            more["info"] = {"mimetype": file.media_type}
            if file.is_voice:
                more |= {"msgtype": "m.audio", "org.matrix.msc3245.voice": {}}
        return who.say(room, text, **more)

    def quote(self, person, text, author, quoted):
        relation = {"m.in_reply_to": {"event_id": self.say(author, quoted, group=True)}}
        more = {"m.relates_to": relation, "m.mentions": {"user_ids": [self.bot.id]}}
        self.person(person).say(self.room(), f"Perdure: {text}", **more)

    def share_location(self, person, latitude, longitude):
        place = {"msgtype": "m.location", "geo_uri": f"geo:{latitude},{longitude};u=20"}
        self.person(person).say(self.room(person), "Location", **place)

    def say_automatically(self, text):
        self.person("ann").say(self.room("ann"), text, msgtype="m.notice")

    def new_thread(self):
        return self.say("ann", "A topic", group=True)

    def posted(self):
        rooms = self.bot.call("GET", "joined_rooms")["joined_rooms"]
        shown = [(room, event) for room in rooms for event in self.bot.own_messages(room)]
        shown.sort(key=lambda each: each[1]["origin_server_ts"])
        return [self._posted(room, event["event_id"], event["content"]) for room, event in shown]

    def is_typing(self, address):
        news = self.bot.call("GET", "sync")["rooms"]["join"][address.chat]["ephemeral"]["events"]
        return any(self.bot.id in each["content"].get("user_ids", ()) for each in news)

    def fail(self, fault, *, times=1, seconds=1):
        self._relay.faults += [(fault, seconds)] * times

    def hold_file(self):
        """The next message with a file is carried out, and answered only after `release()`."""
        self._relay.gates.append(gate := Gate())
        return gate

    def _posted(self, room, event_id, content):
        address = ChatAddress(room, content.get("m.relates_to", {}).get("event_id"))
        raw = content.get("formatted_body", content["body"])
        posted = Posted(event_id, address, content["body"], raw)
        posted.notifies = content.get("m.mentions") != {}
        if url := content.get("url"):
            posted.file = OutboundFile(
                content["filename"],
                content["info"]["mimetype"],
                self.bot.download(url),
                content["msgtype"] == "m.audio" and "org.matrix.msc3245.voice" in content,
                content["info"].get("duration", 0) / 1000,
            )
        return posted


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        self.server.paths.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_due = self.server.faults and re.search("/(send|redact)/", self.path)
        fault, seconds = self.server.faults.pop(0) if is_due else (None, 0)
        if fault is Fault.RATE_LIMIT:
            said = {"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": seconds * 1000}
            self._answer(429, json.dumps(said).encode())
            return
        synapse = HTTPConnection(homeserver().removeprefix("http://"))
        with suppress(OSError), closing(synapse):
            synapse.request(self.command, self.path, body, self.headers)
            answer = synapse.getresponse()
            if self.server.gates and b"mxc://" in body:
                (gate := self.server.gates.pop()).reached.set()
                gate.released.wait(120)
            if fault is Fault.BAD_GATEWAY:
                self._answer(502, b"<h1>Bad Gateway</h1>")
            elif fault is None:
                self._answer(answer.status, answer.read())

    do_GET = do_PUT = do_POST = relay

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
