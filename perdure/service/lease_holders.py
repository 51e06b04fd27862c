"""Names the holder of a lease, such that others on its machine can tell at once that it died."""

import os
import socket

from perdure.core import machine
from perdure.core.ids import random_id
from perdure.service.supervisor.processes import Process


def new_holder() -> str:
    me = Process.of(os.getpid())
    return " ".join([random_id(), str(me.pid), me.started, _machine()])


def is_gone(holder: str) -> bool:
    _, pid, started, machine = holder.split(" ", 3)
    return machine == _machine() and not Process(int(pid), started).alive()


def _machine() -> str:
    # Two containers may share a host name, and still not see each other's processes.
    return f"{socket.gethostname()} {machine.space()}"
