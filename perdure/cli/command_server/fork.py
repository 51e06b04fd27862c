"""One fork of the server: runs a command with its client's files, folder and environment."""

import atexit
import fcntl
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
    "acp",
    "restore",
    "demo",
    "doctor",
    "install",
)
"""These manage or examine processes, or are servers themselves."""
_RIGHTS = (b"Uid", b"Gid", b"Groups", b"CapEff", b"NoNewPrivs", b"Seccomp")
_NAMESPACES = ("mnt", "net", "pid", "user", "uts", "ipc")
_FLUSH_FAILED = 120
"""Python's own exit code for that."""


class _Client(process.ShellJob):
    """The process that waits for this command."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.pid = client.peer_of(connection)[0]
        self.exit_code = 1

    def tell(self, kind: bytes, number: int = 0) -> None:
        self.connection.sendall(kind + number.to_bytes(4))

    def parent_pid(self) -> int:
        return self._status()[0]

    def is_in_foreground(self, terminal: int) -> bool:
        _, group, _, device, foreground_group = self._status()
        return device == os.fstat(terminal).st_rdev and group == foreground_group

    @contextmanager
    def reading_terminal(self) -> Iterator[None]:
        self.tell(client.NEEDS_TERMINAL)
        self.connection.recv(1)
        try:
            yield
        finally:
            self.tell(client.DONE_WITH_TERMINAL)
            self.connection.recv(1)

    def _status(self) -> list[int]:
        """Its parent, process group, session and terminal, and that terminal's foreground group."""
        fields = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()
        return [int(field) for field in fields[1:6]]


def installed_code() -> object:
    """A value that changes when Perdure is edited, or any package is installed or removed."""
    from perdure.service.supervisor import fingerprints

    folders = (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    return fingerprints.code(), [each.stat().st_mtime_ns for each in folders if each.exists()]


def prepare_exit() -> None:
    """Call this before any library is imported, so that their exit handlers run first."""
    atexit.register(_report_exit)


def serve(connection: socket.socket, code: object) -> None:
    from perdure.cli import main
    from perdure.cli.render import output

    server, caller = os.getppid(), _Client(connection)
    try:
        os.setsid()
        caller.tell(client.GREETING, os.getpid())
        request, (folder, lifeline, *files) = _receive(connection)
        if installed_code() != code:
            if os.getppid() == server != 1:
                os.kill(server, signal.SIGTERM)
            raise ValueError("the code on disk has changed")
        if not _is_served(request["argv"][1:], main.command().commands):
            os._exit(0)
        if request["interpreter"] != client.interpreter():
            raise ValueError("it has another installation of Python, or other variables for it")
        if _confinement(caller.pid) != _confinement(os.getpid()):
            raise ValueError("it has other rights or namespaces")
        _copy_limits(caller.pid)
        os.fchdir(folder)
        os.close(folder)
    except (OSError, ValueError, EOFError) as why:
        print(
            f"{time.strftime('%F %T')} Process {caller.pid} runs its own command: {why}.",
            flush=True,
        )
        os._exit(0)
    try:
        _take_files(caller, lifeline, dict(zip(request["files"], files, strict=True)))
        _take_settings(request)
        output.open_consoles()
        caller.tell(client.ACCEPTED)
    except (OSError, ValueError):
        os._exit(0)  # Nothing has run, so the client can run it.
    process.job = caller
    try:
        main.main()
    except SystemExit as ended:
        if ended.code is None or isinstance(ended.code, int):
            caller.exit_code = (ended.code or 0) % 256
        raise


def _receive(connection: socket.socket) -> tuple[dict[str, Any], list[int]]:
    size, files, _, _ = socket.recv_fds(connection, 4, client.MOST_FILES + 2)
    return marshal.loads(connection.recv(int.from_bytes(size), socket.MSG_WAITALL)), files


def _is_served(words: list[str], built_in: Container[str]) -> bool:
    """A plugin's command is not, since it may need the terminal or Python's whole clean-up."""
    while words and words[0].partition("=")[0] in ("--as", "--profile"):
        words = words[1 if "=" in words[0] else 2 :]
    name = words[0] if words else ""
    names_terminal = any(word.endswith("/dev/tty") for word in words)  # A fork cannot open it.
    return name in built_in and name not in _RUN_BY_THE_CLIENT and not names_terminal


def _confinement(pid: int) -> list[object]:
    """What a process may see and do. A client in a sandbox must not act outside it through us."""
    folder = Path(f"/proc/{pid}")
    lines = (folder / "status").read_bytes().splitlines()
    found: list[object] = [line for line in lines if line.startswith(_RIGHTS)]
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


def _take_files(caller: _Client, lifeline: int, files: dict[int, int]) -> None:
    """Gives each of the client's files the number that it has there."""
    first_free = max(*files, *files.values(), lifeline, caller.connection.fileno()) + 1

    def moved(descriptor: int) -> int:
        copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, first_free)
        os.close(descriptor)
        return copy

    caller.connection, lifeline = (
        socket.socket(fileno=moved(caller.connection.detach())),
        moved(lifeline),
    )
    for number, descriptor in [(number, moved(each)) for number, each in files.items()]:
        os.dup2(descriptor, number)
        os.close(descriptor)
    # If the client is killed, its end of this pipe closes, and the kernel kills this process.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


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
    # The server may have been started with some of these ignored, as by `nohup`.
    for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _report_exit() -> None:
    """Ends a fork without Python's clean-up of modules, which would copy most of its memory."""
    if isinstance(caller := process.job, _Client):
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except (OSError, ValueError):
                caller.exit_code = _FLUSH_FAILED
        # Whoever reads the output sees its end now, and not when the kernel has freed the memory.
        os.closerange(0, 3)
        with suppress(OSError):
            caller.tell(client.EXITED, caller.exit_code)
        os._exit(0)
