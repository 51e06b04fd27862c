"""The processes that the soak starts, and the ways in which it harms them."""

import asyncio
import os
import pwd
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from perdure.config.settings import Settings
from perdure.service import conda
from perdure.service.supervisor.state import Ports, ServiceFolder
from perdure.service.temporal import server
from tests.support import postgres
from tests.support.home import PERDURE
from tests.support.ports import reserved_port
from tests.support.rig import is_gone
from tests.support.waiting import eventually

PATIENCE = 180


class Program:
    def __init__(self, name, command, logs, ready, stop=signal.SIGTERM, **options):
        self.name, self.log = name, logs / f"{name}.log"
        self.turn = asyncio.Lock()
        """Held for as long as a fault lasts."""
        self.process = self.ready_at = None
        self._command, self._ready, self._stop, self._options = command, ready, stop, options

    async def start(self):
        """Tries again as a process manager would: a worker does not start without its database."""

        def is_ready():
            if self.process is None or self.process.poll() is not None:
                with self.log.open("ab") as log:
                    self._log_start = log.tell()
                    self.process = subprocess.Popen(
                        self._command, stdout=log, stderr=log, **self._options
                    )
            return self._ready.encode() in self.log.read_bytes()[self._log_start :]

        await eventually(is_ready, PATIENCE)
        self.ready_at = time.time()

    def freeze(self):
        """Returns all its processes. The parent stops first, so that it starts no more."""
        self.process.send_signal(signal.SIGSTOP)
        return self._send(signal.SIGSTOP)

    def thaw(self):
        self._send(signal.SIGCONT)

    async def kill(self):
        family, self.ready_at = self.freeze(), None
        self._send(signal.SIGKILL)
        self.process.wait()
        await eventually(lambda: all(map(is_gone, family)), PATIENCE)

    async def stop(self):
        self.ready_at = None
        self.process.send_signal(self._stop)
        await eventually(lambda: self.process.poll() is not None, PATIENCE)

    def close(self):
        if self.process and self.process.poll() is None:
            self.thaw()
            # PostgreSQL frees its shared memory on SIGQUIT, and the others end at once too.
            self.process.send_signal(signal.SIGQUIT if self.name == "database" else signal.SIGKILL)
            self.process.wait()

    def _send(self, number):
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        family = [*parent.children(recursive=True), parent]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return family


def worker(name, home, logs):
    # PostgreSQL shows this name beside each of the worker's sessions.
    env = home.env | {"PGAPPNAME": name}
    return Program(name, [*PERDURE, "worker"], logs, "The worker is ready", cwd=home.work, env=env)


async def temporal(root, logs):
    """The program, and its address."""
    folder, ports = ServiceFolder(root / "temporal"), Ports(reserved_port(), reserved_port())
    folder.create()
    command = server.command(await server.program(Settings()), folder, ports)
    options = {"cwd": folder.path, "env": server.environment()}
    return Program("server", command, logs, ports.address.split(":")[1], **options), ports.address


@contextmanager
def database(logs):
    """The program, and its URL. Unlike the tests' server, it writes each commit through to disk."""
    prefix = conda.prefix_of(postgres.PACKAGE, postgres.folder())
    if not (prefix / "bin" / "postgres").exists():
        raise SystemExit("PostgreSQL is not installed. Run scripts/install-postgres.")
    with tempfile.TemporaryDirectory(prefix="perdure-postgres-") as name:
        options = {"cwd": name, "env": {"PATH": os.defpath}}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(name, nobody.pw_uid, nobody.pw_gid)
        postgres._create_cluster(prefix, Path(name), options)
        port = reserved_port()
        settings = postgres._OPTIONS | {"port": port, "fsync": "on"}
        command = [prefix / "bin" / "postgres", "-D", "data"]
        command += [f"--{key}={value}" for key, value in settings.items()]
        ready = "ready to accept connections"
        program = Program("database", command, logs, ready, signal.SIGINT, **options)
        try:
            yield program, postgres.Server(port).url("postgres")
        finally:
            program.close()
