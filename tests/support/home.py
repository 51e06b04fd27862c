"""A Perdure home for one test, driven through the real command."""

import asyncio
import json
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psutil

from perdure import service
from perdure.config.settings import Settings
from perdure.service.supervisor import logs
from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import ChildState, Ports, ServiceFolder, ServiceState
from perdure.service.temporal import cluster, server
from tests.support import forking
from tests.support.ports import reserved_port
from tests.support.waiting import eventually, wait_for

# Without -P, a test's own files in the working directory could shadow modules.
PERDURE = (sys.executable, "-P", "-m", "perdure")

_GO_RUNTIME = {"GOMAXPROCS": "1", "GOGC": "400", "GODEBUG": "gcshrinkstackoff=1"}
_ONE_PARTITION = (
    "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
    "--dynamic-config-value=matching.numTaskqueueWritePartitions=1",
)


class Home:
    def __init__(self, root, **env):
        self.path = root / "home"
        self.work = root / "work"
        self.work.mkdir(parents=True, exist_ok=True)
        self.env = {**os.environ, "PERDURE_HOME": str(self.path), "COLUMNS": "200", **env}
        self._spawned, self._forked = [], []

    @property
    def cold(self):
        """Whether commands and services start in new interpreters, and not as forks."""
        return bool(self.env.get(forking.COLD))

    @cold.setter
    def cold(self, wanted):
        self.env.pop(forking.COLD, None)
        if wanted:
            self.env[forking.COLD] = "1"

    @property
    def settings(self):
        return Settings(self.env)

    def cli(self, *args, input=None, check=True, timeout=180):
        """Runs `perdure`. `check` is True for exit code 0, a number for that, False for any."""
        given = {"input": input or "", "cwd": self.work, "env": self.env, "timeout": timeout}
        done = forking.run([*PERDURE, *map(str, args)], capture_output=True, text=True, **given)
        if check is not False:
            said = f"perdure {args} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
            assert done.returncode == (0 if check is True else check), said
        return done

    def json(self, *args, **options):
        return json.loads(self.cli(*args, "--json", **options).stdout)

    def spawn(self, *args, **options):
        """Starts `perdure` in a session of its own, with text pipes. `options` go to Popen."""
        defaults = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "cwd": self.work,
            "env": self.env,
            "start_new_session": True,
        }
        process = subprocess.Popen([*PERDURE, *map(str, args)], **defaults | options)
        self._spawned.append(process)
        return process

    def start_worker(self, *args):
        """Starts `perdure worker` as a fork. Its output is part of `logs()`."""
        (folder := ServiceFolder(self.path)).create()
        with folder.log(f"worker-{len(self._forked)}").open("ab") as log:
            given = {"cwd": self.work, "env": self.env, "stdout": log, "stderr": log}
            command = [*PERDURE, "worker", *map(str, args)]
            self._forked.append(forking.popen(command, start_new_session=True, **given))
        return self._forked[-1]

    def worker_pid(self):
        """The background worker's pid, or None while none is ready."""
        workers = service.status(self.settings).workers
        return next((worker.pid for worker in workers if worker.background), None)

    def freeze_worker(self):
        """Between its transactions, since one that is frozen in a write keeps all others out."""
        worker = psutil.Process(self.worker_pid())
        with closing(sqlite3.connect(self.path / "store.db", timeout=30)) as store:
            store.execute("BEGIN IMMEDIATE")
            worker.suspend()
            wait_for(lambda: worker.status() == psutil.STATUS_STOPPED)

    def server_pid(self):
        return service.status(self.settings).temporal.pid

    def supervisor_pid(self):
        return service.status(self.settings).supervisor_pid

    def logs(self):
        paths = sorted(ServiceFolder(self.path).logs.glob("*.log"))
        return "\n".join(f"{path.stem} | {line}" for path in paths for line in logs.tail(path, 60))

    def close(self):
        """Kills all that runs for this home. SIGKILL is quick, and ends frozen processes too."""
        for process in self._spawned:
            if process.poll() is None:
                _kill_tree(Process.of(process.pid))
            with process:  # closes its pipes, and reaps it
                pass
        for process in self._forked:
            if process.poll() is None:
                _kill_tree(Process.of(process.pid))
            process.wait()
        folder = ServiceFolder(self.settings.home)
        _kill_tree(folder.read_state().supervisor)
        state = folder.read_state()
        children = (state.gateway.process, state.worker.process, state.server.process)
        for process in (*children, *folder.registered_workers()):
            if process and process.pid != os.getpid():
                _kill_tree(process)


@contextmanager
def temporal_server(root):
    """The address of a server that is tuned and prepared as the embedded one is.

    But it does not wait for the disk, since no test opens its database again. And it spends memory
    to save processor time, and does not divide its work, since several such servers run at once.
    """
    folder, ports = ServiceFolder(root), Ports(reserved_port(), reserved_port())
    folder.create()
    temporal = _run(server.program(Settings()))
    command = [*server.command(temporal, folder, ports), *_ONE_PARTITION]
    with folder.log("server").open("ab") as log:
        process = subprocess.Popen(
            [word.replace("synchronous=FULL", "synchronous=OFF") for word in command],
            cwd=folder.path,
            env=server.environment() | _GO_RUNTIME,
            stdout=log,
            stderr=log,
        )
    try:
        started = ChildState(Process.of(process.pid))
        folder.write_state(ServiceState(Process.of(os.getpid()), ports=ports, server=started))
        _run(eventually(lambda: cluster.try_embedded(folder)))
        yield ports.address
    finally:
        process.kill()
        process.wait()


def _run(coroutine):
    """In a thread, because a fixture may be asked for while a test's event loop runs."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def _kill_tree(process):
    if process is None or not process.alive():
        return
    process.send(signal.SIGSTOP)  # so that it starts nothing more
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    process.send(signal.SIGKILL)
