"""`python -m perdure.relay GRPC_PORT UI_PORT SERVER_COMMAND...`, in the server's folder.

To the supervisor this process is the server: it listens once the server does, passes on a request
to stop, and ends with it.
"""

import os
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread

from perdure.relay import EXPOSED_FILE, LOOPBACK, UI_ADDRESS_FILE, launch, web_requests
from perdure.relay.callers import PeerKind, identify

_CHUNK = 64 * 1024
_POLL_SECONDS = 0.02
_SECONDS_FOR_A_HEAD = 10
_SECONDS_BETWEEN_LOG_LINES = 10

Handler = Callable[[socket.socket, PeerKind], None]


class Relay:
    def __init__(self, server: launch.Server, secret_host: str) -> None:
        self._server = server
        self._secret_host = secret_host
        self._next_log_line = 0.0

    def open(self, grpc: socket.socket, ui: socket.socket) -> None:
        """Starts to listen, once the server does."""
        while True:
            with suppress(OSError), self._server.connect(self._server.grpc):
                break
            time.sleep(_POLL_SECONDS)
        try:
            for listener, handler in ((ui, self._pass_request), (grpc, self._pass_connection)):
                listener.listen(socket.SOMAXCONN)
                _in_background(self._accept, listener, handler)
        except OSError as error:  # Another program has taken the port meanwhile.
            print(f"Cannot listen: {error.strerror}.", flush=True)
            self._server.process.kill()

    def _accept(self, listener: socket.socket, handler: Handler) -> None:
        while True:
            try:
                _in_background(self._serve, listener.accept()[0], handler)
            except (OSError, RuntimeError):  # Out of descriptors or threads, for now.
                time.sleep(_POLL_SECONDS)

    def _serve(self, client: socket.socket, handler: Handler) -> None:
        with client, suppress(OSError):
            handler(client, identify(client))

    def _pass_connection(self, client: socket.socket, caller: PeerKind) -> None:
        if caller is not PeerKind.OWNER:
            self._log(f"Refused a connection from {caller.value}.")
            return
        with self._server.connect(self._server.grpc) as upstream:
            _join(client, upstream)

    def _pass_request(self, client: socket.socket, caller: PeerKind) -> None:
        client.settimeout(_SECONDS_FOR_A_HEAD)
        try:
            head, rest = web_requests.read_head(client)
            web_requests.check(head, caller, self._secret_host)
            if self._server.ui is None:
                raise web_requests.RefusedRequest(
                    "The Web UI is off: other homes hold all of its ports."
                )
        except web_requests.RefusedRequest as refusal:
            self._log(f"Refused a request from {caller.value}: {refusal}")
            client.sendall(refusal.response())
            return
        client.settimeout(None)
        with self._server.connect(self._server.ui) as upstream:
            upstream.sendall(web_requests.as_last_request(head) + rest)
            _join(client, upstream)

    def _log(self, line: str) -> None:
        if time.monotonic() >= self._next_log_line:
            self._next_log_line = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
            print(line, flush=True)


def _join(client: socket.socket, upstream: socket.socket) -> None:
    """Copies data both ways, until the server closes its side."""
    for each in (client, upstream):
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sending = _in_background(_copy, client, upstream)
    _copy(upstream, client)
    for each in (client, upstream):
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
    sending.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    buffer = memoryview(bytearray(_CHUNK))
    with suppress(OSError):
        while size := source.recv_into(buffer):
            target.sendall(buffer[:size])
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _in_background(work: Callable[..., None], *arguments: object) -> Thread:
    thread = Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _bound(port: int) -> socket.socket:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind((LOOPBACK, port))
    return listener


def _main(grpc_port: int, ui_port: int, command: list[str]) -> int:
    secret_host = f"{secrets.token_hex(16)}.localhost"
    try:
        listeners = _bound(grpc_port), _bound(ui_port)
        server, why_exposed = launch.start(command, grpc_port, ui_port)
        Path(EXPOSED_FILE).write_text(why_exposed)
        Path(UI_ADDRESS_FILE).write_text(f"http://{secret_host}:{ui_port}\n")
    except (OSError, launch.NotStarted) as error:
        sys.exit(f"The server cannot start: {error}")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: server.send(received))
    _in_background(Relay(server, secret_host).open, *listeners)
    return server.process.wait()


if __name__ == "__main__":
    _status = _main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
    # The supervisor counts no failed start for a server that was killed. bubblewrap adds 128.
    if (_status - 128 if _status > 0 else -_status) in (signal.SIGKILL, signal.SIGTERM):
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(abs(_status))
