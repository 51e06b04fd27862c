"""One fork of the server: runs a command with its client's files, folder and environment."""

import atexit
import fcntl
import gc
import io
import locale
import marshal
import os
import resource
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from perdure.cli import process
from perdure.cli.command_server import client

_RUN_BY_THE_CLIENT = (
    "up",
    "down",
    "worker",
    "serve",
    "open",
    "acp",
    "mcp serve",
    "restore",
    "demo",
    "doctor",
    "install",
)
"""These manage or examine processes, or are servers themselves."""
_CREDENTIAL_FIELDS = (b"Uid", b"Gid", b"Groups", b"CapEff", b"NoNewPrivs", b"Seccomp")
_NAMESPACES = ("mnt", "net", "pid", "user", "uts", "ipc")
_FLUSH_FAILED = 120
"""Python's own exit code for that."""


class _Client(process.UserProcess):
    """The process that waits for this command."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.pid = client.peer_of(connection)[0]
        self.exit_code = 1

    def send(self, kind: bytes, number: int = 0) -> None:
        self.connection.sendall(kind + number.to_bytes(4))

    def parent_pid(self) -> int:
        return self._status()[0]

    def is_in_foreground(self, terminal: int) -> bool:
        _, group, _, device, foreground_group = self._status()
        return device == os.fstat(terminal).st_rdev and group == foreground_group

    @contextmanager
    def reading_terminal(self) -> Iterator[None]:
        self._request(client.NEEDS_TERMINAL)
        try:
            yield
        finally:
            self._request(client.DONE_WITH_TERMINAL)

    def suspend(self) -> None:
        self._request(client.SUSPEND)

    def _request(self, kind: bytes) -> None:
        self.send(kind)
        self.connection.recv(1)

    def _status(self) -> list[int]:
        """Its parent, process group, session and terminal, and that terminal's foreground group."""
        fields = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()
        return [int(field) for field in fields[1:6]]


def code_fingerprint() -> object:
    """A value that changes when Perdure is edited, or any package is installed or removed."""
    from perdure.service.supervisor import fingerprints

    folders = (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    return fingerprints.code(), [each.stat().st_mtime_ns for each in folders if each.exists()]


def prepare_exit() -> None:
    """Call this before any library is imported, so that their exit handlers run first."""
    atexit.register(_report_exit)


def serve(connection: socket.socket, server: int, fingerprint: object) -> None:
    """Runs the client's command. To decline it, the fork exits before it has sent ACCEPTED."""
    from perdure.cli import main
    from perdure.cli.render import output

    caller = _Client(connection)
    try:
        os.setsid()
        if _confinement(caller.pid) != _confinement(os.getpid()):
            raise ValueError("it has other rights or namespaces")
        caller.send(client.GREETING, os.getpid())
        request, (folder, exit_pipe, *files) = _receive(connection)
        if code_fingerprint() != fingerprint:
            if os.getppid() == server:
                os.kill(server, signal.SIGTERM)
            raise ValueError("the code on disk has changed")
        if not _is_served(request["argv"][1:], main.command().commands):
            os._exit(0)
        if request["interpreter"] != client.interpreter():
            raise ValueError("it has another installation of Python, or other variables for it")
        _copy_limits(caller.pid)
        os.fchdir(folder)
        os.close(folder)
    except (OSError, ValueError, EOFError) as why:
        cause = "it did not wait" if isinstance(why, ConnectionError) else why
        print(time.strftime("%F %T"), f"Declined process {caller.pid}: {cause}.", flush=True)
        os._exit(0)
    try:
        _take_files(caller, exit_pipe, dict(zip(request["files"], files, strict=True)))
        _take_settings(request)
        output.open_consoles()
        caller.send(client.ACCEPTED)
    except (OSError, ValueError):
        os._exit(0)  # Nothing has run, so the client can run it.
    process.started = caller
    try:
        main.main()
    except SystemExit as ended:
        if ended.code is None or isinstance(ended.code, int):
            caller.exit_code = (ended.code or 0) % 256
        raise
    finally:
        atexit.unregister(gc.freeze)  # It would hide the open files from `_report_exit`.


def _receive(connection: socket.socket) -> tuple[dict[str, Any], list[int]]:
    size, files, _, _ = socket.recv_fds(connection, 4, client.MOST_DESCRIPTORS + 2)
    return marshal.loads(connection.recv(int.from_bytes(size), socket.MSG_WAITALL)), files


def _is_served(words: list[str], built_in: Container[str]) -> bool:
    """A plugin's command is not, since it may need the terminal or Python's whole clean-up."""
    while words and words[0].partition("=")[0] in ("--as", "--profile"):
        words = words[1 if "=" in words[0] else 2 :]
    is_excluded = any(words[: len(each)] == each for each in map(str.split, _RUN_BY_THE_CLIENT))
    names_terminal = any(word.endswith(("/dev/tty", "/dev/stdin")) for word in words)
    return bool(words) and words[0] in built_in and not (is_excluded or names_terminal)


def _confinement(pid: int) -> list[object]:
    """A process's user, capabilities and namespaces.

    A client in a container or a sandbox would otherwise get the server's rights.
    """
    folder = Path(f"/proc/{pid}")
    lines = (folder / "status").read_bytes().splitlines()
    found: list[object] = [line for line in lines if line.startswith(_CREDENTIAL_FIELDS)]
    found += [(folder / "ns" / name).readlink() for name in _NAMESPACES]
    found.append((folder / "root").readlink())
    with suppress(OSError):  # There is none without AppArmor or SELinux.
        found.append((folder / "attr/current").read_bytes())
    return found


def _copy_limits(pid: int) -> None:
    for name in dir(resource):
        if name.startswith("RLIMIT_"):
            resource.setrlimit(limit := getattr(resource, name), resource.prlimit(pid, limit))
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, os.getpriority(os.PRIO_PROCESS, pid))


def _take_files(caller: _Client, exit_pipe: int, files: dict[int, int]) -> None:
    """Gives each of the client's files the number that it has there."""
    first_free = max(*files, *files.values(), exit_pipe, caller.connection.fileno()) + 1

    def moved(descriptor: int) -> int:
        copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, first_free)
        os.close(descriptor)
        return copy

    caller.connection, exit_pipe = (
        socket.socket(fileno=moved(caller.connection.detach())),
        moved(exit_pipe),
    )
    for number, descriptor in [(number, moved(each)) for number, each in files.items()]:
        os.dup2(descriptor, number)
        os.close(descriptor)
    # If the client is killed, its end of this pipe closes, and the kernel kills this process.
    fcntl.fcntl(exit_pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(exit_pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(exit_pipe, fcntl.F_SETFL, os.O_ASYNC)


def _take_settings(request: dict[str, Any]) -> None:
    os.environb.clear()
    os.environb.update(request["environ"])
    os.umask(request["umask"])
    sys.argv, sys.path[:] = request["argv"], request["path"]
    tempfile.tempdir = None
    time.tzset()
    with suppress(locale.Error):  # Python starts with a locale that is not installed, too.
        locale.setlocale(locale.LC_CTYPE, "")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        options = request["streams"][number]
        buffering = 0 if number and options["write_through"] else -1
        file = open(number, "wb" if number else "rb", buffering, closefd=False)  # noqa: SIM115
        stream = io.TextIOWrapper(file, newline="\n", **options)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    sys.dont_write_bytecode = request["writes_no_bytecode"]
    for number in (signal.SIGCHLD, *client.FORWARDED):
        default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
        signal.signal(number, signal.SIG_IGN if number in request["ignored"] else default)


def _report_exit() -> None:
    """Ends a fork without Python's clean-up of modules, which would copy most of its memory."""
    if isinstance(caller := process.started, _Client):
        # A user's tool may have left a file open. Frozen objects are not listed, so this is quick.
        for file in gc.get_objects():
            if issubclass(type(file), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
                with suppress(OSError, ValueError):
                    file.flush()
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except (OSError, ValueError):
                caller.exit_code = _FLUSH_FAILED
        # Whoever reads the output sees its end now, and not when the kernel has freed the memory.
        os.closerange(0, 3)
        with suppress(OSError):
            caller.send(client.EXITED, caller.exit_code)
        os._exit(0)
