"""Starts the server in a network namespace, or else as far out of reach as this machine allows."""

import os
import random
import shutil
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from perdure.relay import LOOPBACK

Address = tuple[str, int]

_INSIDE = (sys.executable, "-I", "-S", str(Path(__file__).with_name("inside.py")))
# Ubuntu lets only bubblewrap make a namespace. Elsewhere util-linux can, and is always there.
_NAMESPACE_MAKERS = (
    ("bwrap", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/", "--"),
    ("unshare", "--map-root-user", "--net", "--"),
)
_REFUSED_BY_BROWSERS = (10080, 6697, 6669, 6668, 6667, 6666, 6665, 6566, 4045, 3659)
"""These are from the Fetch standard's list of bad ports."""


class NotStarted(Exception):
    """The program that makes the namespace failed, and the server was not run."""


class Server:
    """The running server. `grpc` and `ui` are its addresses in its own network."""

    def __init__(self, prefix: list[str], command: list[str], grpc: Address, ui: Address | None):
        self.grpc, self.ui = grpc, ui
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair()
        listening = [f"--ip={grpc[0]}", f"--port={grpc[1]}"]
        listening += [f"--ui-ip={ui[0]}", f"--ui-port={ui[1]}"] if ui else ["--headless"]
        with theirs:
            theirs.set_inheritable(True)
            words = [*prefix, *_INSIDE, str(theirs.fileno()), *command, *listening]
            # It inherits the lock on its database as well.
            self.process = subprocess.Popen(words, close_fds=False)
        if not (packed_pid := self._channel.recv(4)):
            raise NotStarted(f"{(prefix or _INSIDE)[0]} exited with status {self.process.wait()}")
        self._pid: int = struct.unpack("i", packed_pid)[0]

    def connect(self, address: Address) -> socket.socket:
        """Connects to an address in the server's network. Raises OSError on failure."""
        with self._lock:
            try:
                self._channel.sendall(b".")
                answer, made, _, _ = socket.recv_fds(self._channel, 1, 1)
            except ConnectionError:
                answer, made = b"", []
        if not answer:
            self.process.kill()  # Nobody can reach it any more. The supervisor starts another.
        if not made:
            raise ConnectionError("No socket could be made in the server's network.")
        connection = socket.socket(fileno=made[0])
        try:
            connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection

    def send(self, signal: int) -> None:
        """Sends a signal to the server process itself, since bubblewrap forwards none."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal)


def start(command: list[str], grpc_port: int, ui_port: int) -> tuple[Server, str]:
    """Starts the server.

    Returns it with the reason why it is not isolated, which is empty if it is.
    """
    if sys.platform != "linux":
        return _start_exposed(command), "this is not Linux"
    failures = []
    for name, *options in _NAMESPACE_MAKERS:
        if not (program := shutil.which(name)):
            failures.append(f"{name} is not installed")
            continue
        try:
            addresses = (LOOPBACK, grpc_port), (LOOPBACK, ui_port)
            return Server([program, *options], command, *addresses), ""
        except NotStarted as error:
            failures.append(str(error))
    return _start_exposed(command), ", and ".join(failures)


def _start_exposed(command: list[str]) -> Server:
    """Starts the server on the machine's network, where other users can find its ports.

    Web pages still cannot reach its Web UI or its HTTP API.
    """
    # All of 127.0.0.0/8 is loopback on Linux, so there each home can have the same port.
    own = "127.{}.{}.{}".format(*random.choices(range(1, 255), k=3))
    host = own if sys.platform == "linux" else LOOPBACK
    ui = next(filter(None, (_free((host, port)) for port in _REFUSED_BY_BROWSERS)), None)
    no_http_api = '--dynamic-config-value=frontend.httpAllowedHosts=["none.invalid"]'
    if not (grpc := _free((LOOPBACK, 0))):
        raise NotStarted(f"no port on {LOOPBACK} can be opened")
    return Server([], [*command, no_http_api], grpc, ui)


def _free(address: Address) -> Address | None:
    with suppress(OSError), socket.create_server(address) as probe:
        return address[0], probe.getsockname()[1]
    return None
