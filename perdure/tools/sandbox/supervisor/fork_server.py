"""Forks a supervisor for each command, so that no command waits for Python to start.

Each message on its input carries a status socket, a file with the request, the current folder and
the descriptors that the command gets. Only the fork reads the request, so no supervisor holds
anything of another command. The fork sends its process id on the status socket and waits for a
byte, so nothing runs that the worker could not stop. This process then sends the exit code.

It ends when the worker does, and each supervisor then stops its command.
"""

import fcntl
import gc
import json
import locale
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from itertools import pairwise
from typing import NoReturn

from perdure.tools.sandbox.supervisor import kernel
from perdure.tools.sandbox.supervisor.main import main

_MOST_DESCRIPTORS = 32


def serve() -> None:
    requests, own_pid = socket.socket(fileno=0), os.getpid()
    # A fork of the worker may keep the input open, so the worker itself is watched too.
    worker, events = kernel.open_process(os.getppid()), select.poll()
    for fd in (requests.fileno(), worker):
        events.register(fd, select.POLLIN)
    running: dict[int, tuple[int, int]] = {}
    gc.freeze()  # A collection in a fork would otherwise copy every page.
    while worker not in (ready := dict(events.poll())):
        for handle in ready.keys() & running.keys():
            events.unregister(handle)
            os.close(handle)
            _report_exit(*running.pop(handle))
        if requests.fileno() in ready:
            message, fds, _, _ = socket.recv_fds(requests, 1, _MOST_DESCRIPTORS)
            if not message:
                return
            with suppress(OSError):  # The worker then finds the status socket closed.
                if (pid := os.fork()) == 0:
                    _supervise(own_pid, fds)
                events.register(handle := kernel.open_process(pid), select.POLLIN)
                running[handle] = pid, fds.pop(0)
            for fd in fds:
                os.close(fd)


def _report_exit(pid: int, status: int) -> None:
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        os.write(status, b"%d" % code)
    os.close(status)


def _supervise(parent: int, fds: list[int]) -> NoReturn:
    try:
        status, file, folder, *given = fds
        request = json.loads(os.pread(file, os.fstat(file).st_size, 0))
        os.setsid()
        # Until there is a handler, this signal ends the process, and the sandbox dies with it.
        kernel.signal_when_parent_dies(signal.SIGTERM)
        os.fchdir(folder)
        status = _keep_only(dict(zip(request["fds"], given, strict=True)), status)
        _set_environment(request["env"])
        if os.getppid() == parent and os.write(status, b"%d" % os.getpid()) and os.read(status, 1):
            main(request["argv"])
    except SystemExit as refusal:
        print(refusal, file=sys.stderr, flush=True)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)


def _keep_only(wanted: dict[int, int], status: int) -> int:
    """Gives each wanted descriptor its number, and closes all others but `status`.

    Returns the new number of `status`, which the sandbox does not inherit.
    """
    status, *copies = (
        fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(wanted) + 1) for fd in (status, *wanted.values())
    )
    for number, copy in zip(wanted, copies, strict=True):
        os.dup2(copy, number)
    for low, high in pairwise([*sorted(wanted), status, os.sysconf("SC_OPEN_MAX")]):
        os.closerange(low + 1, high)
    return status


def _set_environment(env: dict[str, str]) -> None:
    """Sets the variables. As when Python starts, UTF-8 replaces a missing or plain C locale."""
    os.environ.clear()
    os.environ.update(env)
    with suppress(locale.Error):
        if env.get("LC_ALL") or locale.setlocale(locale.LC_CTYPE, "") != "C":
            return
    if not env.get("LC_ALL"):
        os.environ["LC_CTYPE"] = "C.UTF-8"
