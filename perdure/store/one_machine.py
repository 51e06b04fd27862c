"""Keeps a SQLite store to one machine. Its locks use shared memory, so a second would damage it."""

import fcntl
import os
import socket
from pathlib import Path

from perdure.core import machine
from perdure.core.errors import PerdureError


def claim(folder: Path) -> int:
    """Returns a descriptor that keeps other machines out until it is closed.

    The caller holds the store's file lock.
    """
    # The file is not named after the host name, since a machine may be renamed while its worker
    # runs.
    own, name = folder / f"machine-{machine.space('uts')}.lock", socket.gethostname()
    for lock_file in set(folder.glob("machine-*.lock")) - {own}:
        with lock_file.open("r+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock_file.unlink()
            except BlockingIOError:
                if (other := file.read().strip()) != name:
                    raise PerdureError(
                        f"This home's SQLite store is in use on {other}, and serves one machine.",
                        "Stop Perdure there, or set PERDURE_DATABASE_URL to a PostgreSQL database.",
                    ) from None
    held = os.open(own, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(held, fcntl.LOCK_SH)
    os.write(held, name.ljust(255).encode())
    return held
