"""Finds and ends everything that a program started, also after its worker was killed."""

import fcntl
import json
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from perdure.config.settings import Settings
from perdure.core import machine
from perdure.core.ids import random_id

TRACKING_VARIABLE = "PERDURE_PROCESS"
"""The tracking variable. Descendants inherit it, which identifies those that left the session."""

GRACE = 2.0
"""Seconds between SIGTERM and SIGKILL."""

_FOLDER = "processes"
_CLEAN_UP_TIME = 20


class ProcessRecord:
    """A file in the home for one running program.

    The owner holds a lock on it, which the kernel drops when the owner dies. A process id could
    have been given to someone else by then.
    """

    def __init__(
        self, settings: Settings, clean_up: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        self.tracking_id = random_id()
        self._clean_up, self._env = list(clean_up), env or {}
        self._path = settings.folder(_FOLDER) / self.tracking_id
        self._file = self._path.open("xb", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        if clean_up:  # This is written before the program starts, since its worker may then die.
            self._write({"pid": None})

    def note(self, pid: int) -> None:
        self._write({"pid": pid, "started": _start_time(pid), "owner": os.getpid()})

    def clean_up(self) -> None:
        _run(self._clean_up, self._env)

    def _write(self, entry: Mapping[str, object]) -> None:
        with suppress(OSError):  # On a full disk, the tracking id still identifies the program.
            self._file.seek(0)
            whole = {**entry, "clean_up": self._clean_up, "space": machine.space()}
            self._file.write(json.dumps(whole).encode())

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()


def reap_orphans(settings: Settings) -> int:
    """Ends the programs whose owner is dead, and returns how many there were.

    This does blocking I/O.
    """
    return sum(_reap(path, settings) for path in settings.folder(_FOLDER).iterdir())


def _reap(path: Path, settings: Settings) -> bool:
    with suppress(FileNotFoundError, BlockingIOError), path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not path.exists():
            return False  # Its owner has just finished with it.
        try:
            entry = json.load(file)
        except ValueError:
            if time.time() - path.stat().st_mtime < 60:
                return False  # Its owner may be about to lock it.
            session, entry = None, {}
        else:
            started = entry["pid"] and _start_time(entry["pid"])
            same = started and entry["started"] and abs(started - entry["started"]) < 1
            is_ours = entry.get("space", machine.space()) == machine.space()
            session = entry["pid"] if same and is_ours else None
        found = end_tree(session, path.name)
        if clean_up := entry.get("clean_up"):
            _run(clean_up, {**settings.dotenv(), **settings.environ})
        path.unlink()
        return found
    return False


def _run(argv: Sequence[str], env: Mapping[str, str]) -> None:
    if argv:
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            subprocess.run(
                argv, env=env, input=b"", capture_output=True, timeout=_CLEAN_UP_TIME, check=False
            )


def end_tree(session: int | None, tracking_id: str | None) -> bool:
    """Ends a session, the processes with this tracking id, and the descendants of both.

    This blocks until they have ended.
    """
    members = _members(session, tracking_id, set())
    if not members:
        return False
    for process in members:
        with suppress(psutil.Error):
            process.terminate()
    _wait(members, GRACE)
    deadline = time.monotonic() + GRACE
    # The members are listed again each time, since a process may fork while it is being ended.
    while (members := _members(session, tracking_id, members)) and time.monotonic() < deadline:
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        _wait(members, 0.2)
    return True


def _members(
    session: int | None, tracking_id: str | None, known: set[psutil.Process]
) -> set[psutil.Process]:
    children: dict[int, list[psutil.Process]] = {}
    pending = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
            if (
                process in known
                or os.getsid(pid) == session
                or (tracking_id and process.environ().get(TRACKING_VARIABLE) == tracking_id)
            ):
                pending.append(process)
    members = set()
    while pending:
        members.add(process := pending.pop())
        pending += children.pop(process.pid, [])
    return set(filter(_is_alive, members))


def _wait(processes: set[psutil.Process], seconds: float) -> None:
    # psutil.wait_procs would collect the exit status that asyncio is waiting for.
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _start_time(pid: int) -> float | None:
    try:
        return psutil.Process(pid).create_time()
    except psutil.Error:
        return None
