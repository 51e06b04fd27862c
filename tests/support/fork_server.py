"""Imports Perdure once, and then runs `python -m MODULE` in a fork for each request.

    python fork_server.py FILE_DESCRIPTOR

That is a listening socket, and `forking.py` is the client. It ends when its standard input closes.
"""

import gc
import json
import os
import runpy
import select
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

_IMPORTED = (
    *("perdure.worker", "perdure.gateway.serving", "perdure.gateway.http.app", "uvicorn"),
    *("perdure.providers.openai_client", "openai.resources.chat", "alembic.command"),
    *("httpcore2", "h2.connection", "socksio", "truststore", "anyio._backends._asyncio"),
)


def _preload():
    from perdure.cli.command_server import preload

    gc.disable()
    for module in _IMPORTED:
        import_module(module)
    import_module("openai.types.chat").ChatCompletionChunk.model_rebuild()
    store_template = _sibling("store_template")
    store_template.copied().start()
    store_template.template()
    preload.load()


def _sibling(name):
    """By its path, because the checkout is not on this process's import path."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name(f"{name}.py"))))


def _fork_for_each(listener):
    """Returns only in a fork, with its client's connection."""
    with listener:
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            connection, _ = listener.accept()
            if not os.fork():
                return connection
            connection.close()
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    os._exit(0)


def _become_the_program(connection):
    """Forks once more, so that a process is left to report the exit code. Returns the request."""
    with connection, connection.makefile("rw") as line:
        streams = socket.recv_fds(connection, 1, 3)[1]
        request = json.loads(line.readline())
        if pid := os.fork():
            try:
                for stream in streams:
                    os.close(stream)
                print(pid, file=line, flush=True)
                print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=line, flush=True)
            finally:
                os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if request["new_session"]:
        os.setsid()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    return request


def _run(request):
    if request["gated"]:  # What the shell in `keeper._GATE` does.
        if not os.read(0, 1):
            os._exit(1)
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), 0)
    import_module("perdure.cli.render.output").open_consoles()
    if "-u" in request["flags"]:
        sys.stdout.reconfigure(line_buffering=True)
    if "-P" not in request["flags"]:
        sys.path.insert(0, request["cwd"])
    sys.argv = request["argv"]
    if sys.argv[0] != "perdure":
        sys.modules.pop(sys.argv[0], None)  # It runs as `__main__`, and runpy warns of a copy.
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _preload()
    _listener = socket.socket(fileno=int(sys.argv[1]))
    _sibling("forking").use_for_services(_listener.getsockname())
    _run(_become_the_program(_fork_for_each(_listener)))
