"""The command server: imports Perdure once, and forks for each client of the home's socket.

    python -m perdure.cli.command_server.main HOME SUPERVISOR_PID

It ends with the supervisor, and when the code on disk has changed. Running commands go on.
"""

import os
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from perdure.cli.command_server import fork, preload
from perdure.cli.command_server.client import SOCKET_NAME

_RENEWAL_SECONDS = 10


def _listen(folder: Path) -> socket.socket:
    listener, opened = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
    (folder / SOCKET_NAME).unlink(missing_ok=True)
    os.umask(0o077)
    listener.bind(f"/proc/self/fd/{opened}/{SOCKET_NAME}")
    os.close(opened)
    listener.listen(128)
    return listener


def _next_client(folder: Path, supervisor: int) -> socket.socket:
    """Returns only in a fork."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the forks.
    with _listen(folder) as listener:
        watched = listener.fileno(), supervisor
        while supervisor not in (ready := select.select(watched, [], [], _RENEWAL_SECONDS)[0]):
            with suppress(OSError):  # If the fork fails, the client runs the command itself.
                os.utime(folder / SOCKET_NAME)  # It tells the supervisor that this responds.
                if not ready:
                    continue
                with listener.accept()[0] as connection:
                    if not os.fork():
                        os.close(supervisor)
                        return socket.socket(fileno=connection.detach())
    os._exit(0)


def main() -> None:
    supervisor = os.pidfd_open(int(sys.argv[2]))
    server, fingerprint = os.getpid(), fork.code_fingerprint()
    preload.load()
    fork.serve(_next_client(Path(sys.argv[1], "service"), supervisor), server, fingerprint)


if __name__ == "__main__":
    fork.prepare_exit()
    main()
