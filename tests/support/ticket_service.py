"""A loopback stand-in for a ticket service, at which tests count effects.

    POST /tickets           Creates one. Honours Idempotency-Key as the IETF draft describes.
    POST /plain/tickets     Creates one each time, and only notes the key for look-ups.
    GET /by-key/KEY         The open ticket that was made under this key, or 404.
    GET /tickets[/ID]       The open tickets, or one.
    DELETE /tickets/ID      204, or 404 if it is not open.
    POST /tickets/ID/close  Counts as an undo every time.

with TicketService() as service:
    gate = service.hold("POST /tickets", after=True)
    ...
    gate.reached.wait()

Faults and holds are for one request: the nth, from now on, whose "METHOD /path" matches a glob.
"""

import json
import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support.model_replies import Gate
from tests.support.socket_server import Accepting

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class TicketRequest:
    method: str
    path: str
    """As it was sent, without the query."""
    query: str
    headers: Message
    body: bytes

    @property
    def key(self):
        return self.headers.get("Idempotency-Key")

    @property
    def json(self):
        return json.loads(self.body)


class Hold(Gate):
    def __init__(self):
        super().__init__()
        self.dropped = False
        self.finished = threading.Event()
        """The held request has been applied or dropped, and its key is no longer in progress."""

    def drop(self):
        """Lets go with no answer. A request that has not taken effect yet never will."""
        self.dropped = True
        self.release()


@dataclass
class _Fault:
    pattern: str
    countdown: int
    after: bool
    hold: Hold | None = None
    answer: tuple | None = None
    headers: dict = field(default_factory=dict)


class TicketService:
    def __init__(self, *, honours_keys=True, token=None):
        self.honours_keys = honours_keys
        self.token = token
        self.created = []
        """Every ticket ever made, in order: the fields of its JSON body, `id` and `key`."""
        self.undone = []
        """The ticket of each delete or close that took effect, in order."""
        self.requests = []
        self._first_use = {}
        self._in_progress = set()
        self._faults = []
        self._holds = []
        self._lock = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        self._accepting = Accepting(self._server)
        return self

    def __exit__(self, *error):
        for hold in self._holds:
            hold.drop()
        self._accepting.stop()
        self._server.server_close()

    @property
    def open(self):
        with self._lock:
            return [ticket for ticket in self.created if ticket not in self.undone]

    def fail(self, pattern, status, *, nth=1, after=False, body=None, headers=None):
        """Answers `status` in place of applying the request, or `after` applying it.

        `body` is JSON or bytes. A Content-Length in `headers` above its size cuts the answer off.
        """
        answer = status, {"title": "A planned fault"} if body is None else body
        self._faults.append(_Fault(pattern, nth, after, answer=answer, headers=headers or {}))

    def drop(self, pattern, *, nth=1, after=False):
        """Closes the connection with no answer, in place of applying the request or `after`."""
        self._faults.append(_Fault(pattern, nth, after))

    def hold(self, pattern, *, nth=1, after=False):
        """Holds the request before it takes effect, or `after` that and before the answer.

        `release()` lets it go on, even if its sender has died. `drop()` ends it where it is.
        While a creation is held before taking effect, its key is in progress.
        """
        self._holds.append(hold := Hold())
        self._faults.append(_Fault(pattern, nth, after, hold=hold))
        return hold

    def _handle(self, request, wait):
        """The status, body and headers to answer with, or None to hang up."""
        with self._lock:
            self.requests.append(request)
            fault = self._fault_for(request)
            if fault is None:
                return *self._apply(request), {}
            claims = fault.hold and not fault.after and self._is_new_key(request)
            if claims:
                self._in_progress.add(request.key)
            answer = self._apply(request) if fault.after else None
        if fault.hold is None:
            return fault.answer and (*fault.answer, fault.headers)
        wait(fault.hold)
        with self._lock:
            if claims:
                self._in_progress.remove(request.key)
            answer = None if fault.hold.dropped else (*(answer or self._apply(request)), {})
        fault.hold.finished.set()
        return answer

    def _fault_for(self, request):
        due = None
        for fault in self._faults:
            if fnmatchcase(f"{request.method} {request.path}", fault.pattern):
                fault.countdown -= 1
                if fault.countdown <= 0 and due is None:
                    due = fault
        self._faults = [fault for fault in self._faults if fault is not due]
        return due

    def _is_keyed(self, request):
        creates = (request.method, request.path) == ("POST", "/tickets")
        return self.honours_keys and creates and bool(request.key)

    def _is_new_key(self, request):
        return self._is_keyed(request) and request.key not in {*self._first_use, *self._in_progress}

    def _apply(self, request):
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return 401, {"title": "A bearer token is required"}
        match request.method, *map(unquote, request.path.split("/")[1:]):
            case ("POST", "tickets") | ("POST", "plain", "tickets"):
                return self._create(request)
            case "GET", "tickets":
                return 200, self.open
            case "GET", "tickets", number if ticket := _find(self.open, "id", number):
                return 200, ticket
            case "GET", "by-key", key if ticket := _find(self.open, "key", key):
                return 200, ticket
            case "DELETE", "tickets", number if ticket := _find(self.open, "id", number):
                self.undone.append(ticket)
                return 204, b""
            case "POST", "tickets", number, "close" if ticket := _find(self.created, "id", number):
                self.undone.append(ticket)
                return 200, ticket
        return 404, {"title": "Not found"}

    def _create(self, request):
        keyed = self._is_keyed(request)
        if keyed and request.key in self._in_progress:
            return 409, {"title": "A request is outstanding for this Idempotency-Key"}
        if keyed and request.key in self._first_use:
            body, ticket = self._first_use[request.key]
            if body != request.body:
                return 422, {"title": "Idempotency-Key is already used"}
            return 201, ticket
        fields = {}
        with suppress(ValueError, TypeError):
            fields = {**request.json}
        ticket = {**fields, "id": len(self.created) + 1, "key": request.key}
        self.created.append(ticket)
        if keyed:
            self._first_use[request.key] = request.body, ticket
        return 201, ticket


def _find(tickets, name, value):
    return next((ticket for ticket in tickets if str(ticket[name]) == value), None)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:  # Its sender died in mid-request.
            return
        url = urlsplit(self.path)
        request = TicketRequest(self.command, url.path, url.query, self.headers, body)
        if answer := self.server.service._handle(request, self._wait):
            self._answer(*answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _answer(self, status, body, headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        self.send_response(status)
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _wait(self, hold):
        hold.reached.set()
        while not hold.released.wait(_POLL_SECONDS):
            if self._hung_up():
                hold.abandoned.set()

    def _hung_up(self):
        try:
            readable = select.select([self.connection], [], [], 0)[0]
            return bool(readable) and not self.connection.recv(1, socket.MSG_PEEK)
        except OSError:
            return True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass
