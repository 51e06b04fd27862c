"""The `perdure` program. It hands the command to the server if it can, and else runs it itself.

Every command waits for this file's imports. So it uses the C modules behind `socket` and `signal`,
and `marshal` in place of `json`, since their imports would double its start.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import marshal
import os
import sys
import time

SOCKET_NAME = "commands.sock"
MOST_DESCRIPTORS = 200
"""How many open files a command can inherit. Linux passes up to 253 in one message."""

# The server's messages. Each is one of these letters, and a number of four bytes.
GREETING, ACCEPTED, EXITED = b"G", b"A", b"X"
NEEDS_TERMINAL, DONE_WITH_TERMINAL, SUSPEND = b"T", b"D", b"Z"  # The client answers these.

FORWARDED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH),
)
_STOPPING_SECONDS = 10
_GREETING_SECONDS = 3
_READ_AT_START = (
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONTZPATH"),
    *("PYTHONHASHSEED", "PYTHONPYCACHEPREFIX", "LD_LIBRARY_PATH", "LD_PRELOAD", "OPENSSL_CONF"),
    "TYPER_USE_RICH",
)


def main() -> None:
    if accepted := _hand_over():
        os._exit(_Relay(*accepted).wait())
    from perdure.cli.main import main as run_here

    run_here()


def interpreter() -> tuple[object, ...]:
    """What is fixed when Python starts, and so must be the same in the client and the server."""
    flags = sys.flags.optimize, sys.flags.dev_mode, sys.warnoptions
    variables = {name: os.environ.get(name) for name in _READ_AT_START}
    return sys.prefix, sys.version, __file__, flags, variables


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The pid and the user id at the other end."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, user, _ = memoryview(credentials).cast("I")
    return pid, user


def _hand_over() -> tuple[socket.socket, int] | None:
    """The connection and the pid of the command's process. None if nothing has been run."""
    if sys.platform != "linux" or sys.getfilesystemencoding() != "utf-8":
        return None
    if _is_in_background(0):  # The kernel stops such a job if it reads, and would not stop a fork.
        return None
    opened: list[int] = []
    connection = None
    try:
        inherited = _inherited_files()
        connection = socket.socket(socket.AF_UNIX)
        if pid := _connect(connection):
            # The kernel kills the command when the writing end of this pipe closes.
            opened += os.open(".", os.O_PATH), *os.pipe()
            _send_request(connection, inherited, opened[:2])
            if _receive(connection)[0] == ACCEPTED:
                return connection, pid
    except OSError:
        pass
    for descriptor in opened:
        os.close(descriptor)
    if connection:
        connection.close()
    return None


def _is_in_background(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) != os.getpgrp()
    except OSError:
        return False


def _ignored_signals() -> list[int]:
    """As under `nohup`."""
    return [number for number in FORWARDED if signal.getsignal(number) == signal.SIG_IGN]


def _connect(connection: socket.socket) -> int:
    """Returns the pid of a fork that is ready, or 0.

    No file is sent before that, since a frozen server would hold the user's pipes open.
    """
    home = os.path.expanduser(os.environ.get("PERDURE_HOME") or "~/.perdure")
    folder = os.open(f"{home}/service", os.O_PATH)
    try:
        connection.settimeout(_GREETING_SECONDS)
        connection.connect(f"/proc/self/fd/{folder}/{SOCKET_NAME}")  # Short, for any home.
    finally:
        os.close(folder)
    if peer_of(connection)[1] != os.geteuid():
        return 0
    kind, pid = _receive(connection)
    connection.settimeout(None)
    return pid if kind == GREETING else 0


def _inherited_files() -> list[int]:
    """The standard streams, and such others as the shell's `<(command)` gives."""
    found = [int(name) for name in os.listdir("/proc/self/fd")]
    found = [number for number in found if os.path.lexists(f"/proc/self/fd/{number}")]
    if len(found) > MOST_DESCRIPTORS or not (sys.stdin and sys.stdout and sys.stderr):
        raise OSError("These files cannot be passed on")
    return found


def _send_request(connection: socket.socket, inherited: list[int], own: list[int]) -> None:
    os.umask(umask := os.umask(0))
    request = {
        "interpreter": interpreter(),
        "argv": sys.argv,
        "path": sys.path,
        "environ": dict(os.environb),
        "umask": umask,
        "ignored": _ignored_signals(),
        "writes_no_bytecode": sys.dont_write_bytecode,
        "files": inherited,
        "streams": [
            {
                name: getattr(stream, name)
                for name in ("encoding", "errors", "line_buffering", "write_through")
            }
            for stream in (sys.stdin, sys.stdout, sys.stderr)
        ],
    }
    files = b"".join(number.to_bytes(4, sys.byteorder) for number in (*own, *inherited))
    data = marshal.dumps(request)
    connection.sendmsg([len(data).to_bytes(4)], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, files)])
    connection.sendall(data)


def _receive(connection: socket.socket) -> tuple[bytes, int]:
    message = connection.recv(5, socket.MSG_WAITALL)
    return message[:1], int.from_bytes(message[1:])


class _Relay:
    """Passes signals on to the command's process, and exits with its exit code."""

    def __init__(self, connection: socket.socket, pid: int) -> None:
        self._connection, self._pid = connection, pid
        self._uses_terminal = False
        self._ending = 0
        """The last signal that was passed on, of those that end the command."""
        self._harmless = {signal.SIGINT, signal.SIGWINCH, *_ignored_signals()}
        for number in FORWARDED:
            signal.signal(number, self._forward)
        if signal.getsignal(signal.SIGTSTP) != signal.SIG_IGN:
            signal.signal(signal.SIGTSTP, self._on_ctrl_z)

    def wait(self) -> int:
        try:
            while (message := _receive(self._connection))[0]:
                if message[0] == EXITED:
                    return message[1]
                if message[0] == SUSPEND:
                    os.kill(0, signal.SIGTSTP)
                else:
                    self._uses_terminal = message[0] == NEEDS_TERMINAL
                self._wait_for_foreground()
                self._connection.sendall(b"!")
        except OSError:
            pass
        if self._ending:
            signal.signal(self._ending, signal.SIG_DFL)
            signal.raise_signal(self._ending)
        print("error: The command was killed, perhaps along with the service.", file=sys.stderr)
        print("Runs are not lost. See `perdure status`.", file=sys.stderr, flush=True)
        return 128 + int(signal.SIGKILL)

    def _forward(self, number: int, _frame: object) -> None:
        if number not in self._harmless:
            self._ending = number
        self._signal_command(number)

    def _on_ctrl_z(self, _number: int, _frame: object) -> None:
        self._signal_command(signal.SIGSTOP)
        self._wait_until_stopped()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._on_ctrl_z)
        self._wait_for_foreground()
        self._signal_command(signal.SIGCONT)
        self._signal_command(signal.SIGWINCH)

    def _wait_until_stopped(self) -> None:
        """Until then, its read of the terminal could take what is typed for the shell."""
        deadline = time.monotonic() + _STOPPING_SECONDS
        while time.monotonic() < deadline:
            try:
                with open(f"/proc/{self._pid}/stat", "rb") as status:
                    if status.read().rpartition(b")")[2].split()[0] in b"TtZ":
                        return
            except OSError:
                return
            time.sleep(0.005)

    def _signal_command(self, number: int) -> None:
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.killpg(self._pid, number)
        except ProcessLookupError:
            pass

    def _wait_for_foreground(self) -> None:
        """Stops a background job, as the kernel would, so that it takes no input from the shell."""
        terminal = 0 if os.isatty(0) else 2
        while self._uses_terminal and not self._ending and _is_in_background(terminal):
            signal.raise_signal(signal.SIGSTOP)
