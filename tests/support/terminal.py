"""A person who answers a command's questions on a real terminal."""

import os
import pty
import select
import signal
from contextlib import suppress
from functools import cache

import psutil

from perdure.providers.profiles import FREE_OF_CHARGE
from perdure.registry.built_in import built_in
from tests.support.ports import reserved_port
from tests.support.waiting import wait_for

CTRL_C = "\x03"


@cache
def no_local_servers():
    """Points each local provider at a closed port of this test's, and away from its usual one."""
    url = f"http://127.0.0.1:{reserved_port()}/v1"
    local = (each for each in built_in("provider").values() if each.prices == FREE_OF_CHARGE)
    return {each.url_variable: url for each in local}


def on_a_terminal(home, args, *dialogue, code=0):
    """Answers each question once it is asked, and returns all that was shown.

    An answer may be a function, which is called then.
    """
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = home.spawn(*args, env=no_local_servers() | home.env, **streams)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "r+b", buffering=0) as person:

        def read():
            assert select.select([person], [], [], 100)[0], shown.decode()
            with suppress(OSError):  # The command has ended.
                return person.read(4096)

        for question, answer in dialogue:
            start = len(shown)
            while question.encode() not in shown[start:]:
                more = read()
                assert more, shown.decode()
                shown += more
            if answer == CTRL_C:
                # Python would notice a signal that comes just before the read only after that.
                wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
                process.send_signal(signal.SIGINT)
            else:
                person.write(f"{answer() if callable(answer) else answer}\n".encode())
        while more := read():
            shown += more
    assert process.wait(60) == code, shown.decode()
    return shown.decode()
