"""Starts commands, workers and gateways in `fork_server.py`, which saves seconds of imports each.

Each is still a process of its own, with its own environment, folder, streams and exit code. But it
is not a child of whoever started it, and /proc shows the command line and environment of the fork
server. A test that looks at those, or at a start itself, sets `home.cold`.
"""

import atexit
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from types import SimpleNamespace

from perdure.service import lifecycle
from perdure.service.supervisor import child

COLD = "TEST_COLD_START"
"""With this variable, every program starts in a new interpreter."""

_READ_AT_START = re.compile(rf"PYTHON.*|LANG|LC_.*|TZ|{COLD}")


def _read_at_start(env):
    return frozenset(item for item in env.items() if _READ_AT_START.fullmatch(item[0]))


_SERVED = {_read_at_start(os.environ)}


def serve(env):
    """Gives programs with this PYTHONPATH, and the like, a fork server of their own.

    It does its imports when the first of them starts.
    """
    _SERVED.add(_read_at_start(env))


def use_for_services(address=None):
    """Has Perdure, in this process, start its supervisor, worker and gateway as forks."""
    run_there, popen_there = partial(run, address=address), partial(popen, address=address)
    forks = SimpleNamespace(**vars(subprocess) | {"run": run_there, "Popen": popen_there})
    lifecycle.subprocess = child.subprocess = forks


def popen(command, *, address=None, **options):
    """Like `subprocess.Popen`, with files for the output."""
    if request := _request(command, options["env"]):
        return _Fork(address or _server(_read_at_start(options["env"])), request, **options)
    return subprocess.Popen(command, **options)


def run(command, *, address=None, **options):
    """Like `subprocess.run`."""
    if request := _request(command, options["env"]):
        return _run(address or _server(_read_at_start(options["env"])), request, command, **options)
    return subprocess.run(command, **options)


def _request(command, env):
    """None for all but `python -m`, and for an environment that only a new interpreter heeds."""
    words = [*map(os.fspath, command)]
    if gated := tuple(words[: len(child._GATE)]) == child._GATE:
        del words[: len(child._GATE)]
    if words[0] != sys.executable or "-m" not in words or _read_at_start(env) not in _SERVED:
        return None
    flags, argv = words[1 : words.index("-m")], words[words.index("-m") + 1 :]
    return {"gated": gated, "flags": flags, "argv": argv} if {*flags} <= {"-P", "-u"} else None


def _run(
    address, request, command, *, input, timeout=None, text=False, capture_output=False, **options
):
    with ExitStack() as stack:
        stdin = stack.enter_context(TemporaryFile("w+" if text else "w+b"))
        stdin.write(input)
        stdin.seek(0)
        captured = {
            name: stack.enter_context(TemporaryFile("a+" if text else "a+b"))
            for name in (("stdout", "stderr") if capture_output else ())
        }
        process = _Fork(address, request, stdin=stdin, **captured, **options)
        stack.callback(process.kill)
        code = process.wait(timeout)
        for file in captured.values():
            file.seek(0)
        return subprocess.CompletedProcess(command, code, *(f.read() for f in captured.values()))


class _Fork:
    """As much of `subprocess.Popen` as the supervisor and the tests use."""

    def __init__(
        self,
        address,
        request,
        *,
        cwd,
        env,
        stdout,
        stderr,
        stdin=None,
        start_new_session=False,
        pass_fds=(),
    ):
        assert not pass_fds
        self.returncode = None
        self._argv = request["argv"]
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        with ExitStack() as stack:
            if stdin in (None, subprocess.PIPE):
                theirs, ours = os.pipe()
                stdin, self.stdin = stack.enter_context(os.fdopen(theirs)), os.fdopen(ours, "wb")
            socket.send_fds(self._socket, [b"!"], [f.fileno() for f in (stdin, stdout, stderr)])
        request |= {"cwd": cwd, "env": dict(env), "new_session": start_new_session}
        self._socket.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        self.pid = self._read_number()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            ended = select.poll()
            ended.register(self._socket, select.POLLIN)
            if not ended.poll(timeout and timeout * 1000):
                raise subprocess.TimeoutExpired(self._argv, timeout)
            with self._socket:
                self.returncode = self._read_number()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _read_number(self):
        with self._socket.makefile("rb", buffering=0) as line:
            return int(line.readline())


@cache
def _server(variables):
    """Starts a fork server, which lives as long as this process, and returns its address."""
    folder = mkdtemp(dir="/tmp")  # The path of a socket must be short.
    with socket.create_server(address := f"{folder}/fork", family=socket.AF_UNIX) as listener:
        program = Path(__file__).with_name("fork_server.py")
        process = subprocess.Popen(
            [sys.executable, "-P", program, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=dict(variables),
            pass_fds=[listener.fileno()],
        )
    atexit.register(shutil.rmtree, folder)
    atexit.register(process.communicate)
    return address
