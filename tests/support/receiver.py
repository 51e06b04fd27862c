"""A loopback receiver for webhooks, and for apprise URLs such as `json://` and `ntfy://`.

with Receiver() as receiver:
    receiver.fail(502)
    hold = receiver.hold()
    ...
    hold.reached.wait()

Each fault or hold is for one request. They are used up in the order in which they were planned.
"""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_replies import Gate
from tests.support.socket_server import Accepting


@dataclass(frozen=True)
class Post:
    path: str
    headers: dict
    """With names in lower case."""
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def verified(self, secret):
        """The payload, if the Standard Webhooks library accepts its signature."""
        from standardwebhooks import Webhook

        return Webhook(secret).verify(self.body, self.headers)


@dataclass(frozen=True)
class _Answer:
    status: int | None = 200
    body: bytes = b"ok"
    headers: dict | None = None
    gate: Gate | None = None


class Receiver:
    def __init__(self):
        self.requests = []
        """Every request, refused or not."""
        self.received = []
        """Those that it took, whether or not their sender heard so."""
        self._planned = deque()
        self._gates = []
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"

    def __enter__(self):
        self._accepting = Accepting(self._server)
        return self

    def __exit__(self, *error):
        for gate in self._gates:
            gate.release()
        self._accepting.stop()
        self._server.server_close()

    def accept(self, body=b"ok"):
        """Takes a request as usual, so that a fault can be planned for the one after it."""
        self._planned.append(_Answer(body=body))

    def fail(self, status, *, times=1, headers=None):
        self._planned.extend([_Answer(status, b"A planned fault", headers)] * times)

    def drop(self):
        """Takes the request, and hangs up with no answer."""
        self._planned.append(_Answer(None))

    def hold(self):
        """Takes the request, and answers only after `release()`."""
        self._gates.append(gate := Gate())
        self._planned.append(_Answer(gate=gate))
        return gate

    def _take(self, post):
        with self._lock:
            answer = self._planned.popleft() if self._planned else _Answer()
            self.requests.append(post)
            if answer.status in (200, None):
                self.received.append(post)
        if answer.gate:
            answer.gate.reached.set()
            answer.gate.released.wait()
        return answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:  # Its sender died in mid-request.
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.receiver._take(Post(self.path, headers, body))
        if answer.status is not None:
            self.send_response(answer.status)
            for name, value in {
                "Content-Length": len(answer.body),
                **(answer.headers or {}),
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass
