"""A loopback stand-in for Chat Completions, Responses, Anthropic Messages and Ollama's own API.

with ModelServer() as server:
    server.script(
        attempts(error(429, retry_after=1), call("read_file", path="a.txt")),
        say("Done.").held(gate),
    )
    run_perdure(env=server.env("anthropic"))
    assert server.requests[-1].tool_results == ["hello"]

A reply is made by a builder, or is a plain string, or is a function from the request to a reply.
`Answer` lists the ways to spoil one.
"""

import json
import select
import socket
import threading
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

from tests.support.model_local import LocalServer
from tests.support.model_replies import (
    Answer,
    Failure,
    Gate,
    Raw,
    attempts,
    call,
    calls,
    error,
    hang_up,
    model_gone,
    overflow,
    raw,
    raw_call,
    say,
    spend_limit,
)
from tests.support.model_requests import Invalid, ModelRequest
from tests.support.model_wires import MIDDLE, error_document, error_event, frame, render
from tests.support.socket_server import Accepting

__all__ = [
    "KEY",
    "WIRES",
    "Answer",
    "Gate",
    "LocalServer",
    "ModelServer",
    "attempts",
    "call",
    "calls",
    "error",
    "hang_up",
    "model_gone",
    "overflow",
    "raw",
    "raw_call",
    "say",
    "spend_limit",
]

KEY = "sk-stand-in-0123456789"
WIRES = ("chat", "responses", "anthropic")

_PATHS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}
_PATHS["/api/chat"] = "ollama"
_NEEDS_WORKSPACE = (
    "anthropic-workspace-id is required when authenticating with an identity-linked API key; "
    "send the id of the workspace this request acts in."
)
_MODELS = {"chat": "gpt-4.1", "responses": "gpt-5", "anthropic": "claude-sonnet-4-6"}
_POLL_SECONDS = 0.02


class ModelServer:
    """Benchmarks turn off `validate` and `record`, whose cost grows with the history."""

    def __init__(self, *, validate=True, record=True):
        self.validate = validate
        self.record = record
        self.requests = []
        """Every request, the rejected ones too."""
        self.busy = 0.0
        """Seconds spent reading requests and writing out answers, which benchmarks leave out."""
        self.key = None
        """When set, any other key is answered with 401."""
        self.routes = dict(_PATHS)
        """The wire format at each path."""
        self.offered = []
        """What it lists at `/v1/models`: ids, or whole entries."""
        self.listing_gate = None
        """When set, that list waits at this gate."""
        self.workspace = None
        """When set, the key spans workspaces, and a request must name this one."""
        self.local = None
        """A `LocalServer`, for a window beyond which prompts are shortened."""
        self.respond = lambda request: error(400, "The stand-in has no script.")
        self.closing = threading.Event()
        self.connections = set()
        self._listener = _Listener(("127.0.0.1", 0), _Connection)
        self._listener.stand_in = self
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}"

    def __enter__(self):
        self._accepting = Accepting(self._listener)
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._accepting.stop()
        self._listener.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def env(self, wire="chat", model=None):
        """The variables that point Perdure here. The default models have known prices."""
        provider, prefix, path = {
            "ollama": ("ollama", "OLLAMA", "/v1"),
            "chat": ("openai", "OPENAI", "/v1"),
            "responses": ("openai-responses", "OPENAI", "/v1"),
            "anthropic": ("anthropic", "ANTHROPIC", ""),
        }[wire]
        return {
            "PERDURE_MODEL": f"{provider}/{model or _MODELS.get(wire, 'qwen3')}",
            f"{prefix}_BASE_URL": self.url + path,
            f"{prefix}_API_KEY": self.key or KEY,
        }

    def script(self, *replies, judge=None):
        """Answers by the request's step, so that a repeated request gets the same reply."""

        def respond(request):
            if judge is not None and request.is_judge:
                return judge
            if request.step < len(replies):
                return replies[request.step]
            return error(400, f"The stand-in's script has no reply for step {request.step}.")

        self.respond = respond

    def refusal_of(self, headers):
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            return error(401, "Incorrect API key provided.")
        if self.workspace and headers.get("anthropic-workspace-id") != self.workspace:
            return error(400, _NEEDS_WORKSPACE)
        return None

    def reply_to(self, request):
        if self.record:
            self.requests.append(request)
        if refusal := self.refusal_of(request.headers):
            return refusal
        if self.validate:
            try:
                request.validate()
            except (Invalid, KeyError, TypeError, ValueError) as problem:
                return error(400, str(problem))
        if self.local and (refusal := self.local.fit(request)):
            return refusal
        reply = self.respond
        while callable(reply):
            reply = reply(request)
        return say(reply) if isinstance(reply, str) else reply


class _Listener(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


class _Connection(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.stand_in = self.server.stand_in
        self.stand_in.connections.add(self.connection)
        with suppress(ConnectionError):
            while line := self.rfile.readline():
                self._serve(line.split()[1].decode().partition("?")[0])
        self.stand_in.connections.discard(self.connection)

    def _serve(self, path):
        headers = {}
        while line := self.rfile.readline().strip():
            name, _, value = line.decode().partition(":")
            headers[name.lower()] = value.strip()
        size = int(headers.get("content-length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionResetError
        if path == "/v1/models":
            self._list(headers)
            return
        if self.stand_in.local and (loaded := self.stand_in.local.loaded(path)):
            self._send(200, "application/json", json.dumps(loaded).encode())
            return
        if path not in self.stand_in.routes:
            self._send(404, "text/plain", b"Not Found")
            return
        wire = self.stand_in.routes[path]
        began = time.perf_counter()
        request = ModelRequest(wire, headers, json.loads(body), size, self.client_address[1])
        self.stand_in.busy += time.perf_counter() - began
        match reply := self.stand_in.reply_to(request):
            case Raw():
                self._send(reply.status, reply.content_type, reply.body)
            case Failure():
                document = json.dumps(error_document(wire, reply)).encode()
                self._send(reply.status, "application/json", document, reply.headers)
            case _:
                self._answer(request, reply)

    def _list(self, headers):
        if self.stand_in.listing_gate:
            self._wait(self.stand_in.listing_gate)
        offered = self.stand_in.offered
        listed = {"data": [{"id": each} if isinstance(each, str) else each for each in offered]}
        refusal = self.stand_in.refusal_of(headers)
        document = {"error": refusal.message} if refusal else listed
        status = refusal.status if refusal else 200
        self._send(status, "application/json", json.dumps(document).encode())

    def _answer(self, request, answer):
        if answer.gate and not answer.gate_mid_stream:
            self._wait(answer.gate)
        began = time.perf_counter()
        document, events = render(request, answer)
        self.stand_in.busy += time.perf_counter() - began
        if not (answer.streamed and request.body.get("stream")):
            self._send(200, "application/json", json.dumps(document).encode())
            return
        middle = max((n for n, event in enumerate(events) if event is MIDDLE), default=1)
        kind = "application/x-ndjson" if request.wire == "ollama" else "text/event-stream"
        pending = _head(200, kind, {"Transfer-Encoding": "chunked"})
        pending += _chunk(request.wire, events[:middle])
        if answer.gate and answer.gate_mid_stream:
            self.wfile.write(pending)
            pending = b""
            self._wait(answer.gate)
        while answer.is_endless and not self.stand_in.closing.wait(_POLL_SECONDS):
            self.wfile.write(pending + _chunk(request.wire, [events[middle + 1]]))
            pending = b""
        if answer.end_gate:
            self.wfile.write(pending + _chunk(request.wire, [events[middle + 1]]))
            pending, middle = b"", middle + 2
            self._wait(answer.end_gate)
        if answer.cut == "hang up":
            self.wfile.write(pending)
            raise ConnectionAbortedError
        if answer.failure:
            pending += _chunk(request.wire, [error_event(request.wire, answer.failure)])
        elif not answer.cut:
            pending += _chunk(request.wire, events[middle:])
        self.wfile.write(pending + b"0\r\n\r\n")

    def _wait(self, gate):
        gate.reached.set()
        while not gate.released.wait(_POLL_SECONDS):
            if self.stand_in.closing.is_set():
                raise ConnectionAbortedError
            if select.select([self.connection], [], [], 0)[0]:
                gate.abandoned.set()
                raise ConnectionResetError

    def _send(self, status, content_type, body, headers=None):
        head = _head(status, content_type, {"Content-Length": len(body), **(headers or {})})
        self.wfile.write(head + body)


def _head(status, content_type, headers):
    lines = [f"HTTP/1.1 {status} Stand-in", f"Content-Type: {content_type}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode()


def _chunk(wire, events):
    data = "".join(frame(wire, event) for event in events if event is not MIDDLE).encode()
    return b"%x\r\n%s\r\n" % (len(data), data)
