"""Identifies processes by pid and start time, because pids are reused."""

import asyncio
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

POLL = 0.02
"""The polling interval, in seconds, for something that is about to happen."""

_PROCESS_GONE = 10.0


@dataclass(frozen=True)
class Process:
    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> Self:
        return cls(pid, _started(pid) or "already gone")

    def alive(self) -> bool:
        return _started(self.pid) == self.started

    def send(self, *signals: signal.Signals) -> None:
        for number in signals:
            if self.alive():
                with suppress(ProcessLookupError):
                    os.kill(self.pid, number)

    def ask_to_end(self) -> None:
        # A suspended process acts on SIGTERM only once it is resumed.
        self.send(signal.SIGTERM, signal.SIGCONT)

    async def end(self, grace: float) -> None:
        """Asks the process to end, and kills it if it is still there after `grace` seconds."""
        self.ask_to_end()
        await self._gone(grace)
        await self.kill()

    async def kill(self) -> None:
        self.send(signal.SIGKILL)
        await self._gone(_PROCESS_GONE)

    def listens_on(self, port: int) -> bool:
        import psutil

        try:
            sockets = psutil.Process(self.pid).net_connections("tcp4")
        except psutil.Error:
            return False
        return any(s.status == psutil.CONN_LISTEN and s.laddr.port == port for s in sockets)

    async def _gone(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.alive() and time.monotonic() < deadline:
            await asyncio.sleep(POLL)


def _started(pid: int) -> str | None:
    """When a process began, or None if it is gone or a zombie."""
    if sys.platform == "linux":
        # psutil's start time moves when the clock is set, and a live server would look dead.
        try:
            state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (OSError, ValueError):
            return None
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return None if state in (b"Z", b"X") else f"{boot}+{int(fields[18])}"

    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except psutil.Error:
        return None
