"""Keeps one child of the supervisor running: notices an exit or a freeze, and replaces it."""

import logging
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import ChildState

log = logging.getLogger(__name__)

WORKER_GRACE = 20.0
SERVER_GRACE = 5.0
GATEWAY_GRACE = 8.0
COMMANDS_GRACE = 1.0
"""Seconds between SIGTERM and SIGKILL."""

LONGEST_SILENCE = 60.0
"""Seconds without a sign of life, after which a process counts as frozen."""

_LONGEST_START = 900.0  # A large store takes minutes to migrate.
_LONGEST_TICK = 2.0
_GRACE_WHILE_STARTING = 1.0
_STEADY_AFTER = 10.0
_LONGEST_PAUSE = 60.0

# The child waits until its pid is on record. If the supervisor dies first, the child exits, and
# so there is never a server or a worker that no command can find.
_GATE = ("/bin/sh", "-c", 'read -r go && exec "$@" </dev/null', "perdure")


def pause_after(failed_starts: int, short_lives: int) -> float:
    """The seconds to wait before a restart: none after a single crash, and more in a crash loop."""
    excess = max(failed_starts - 1, short_lives - 3)
    return min(_LONGEST_PAUSE, 0.25 * 2.0 ** min(excess, 10)) if excess > 0 else 0.0


class ChildMonitor:
    def __init__(
        self,
        child: ChildState,
        output: Path,
        grace: float,
        is_ready: Callable[[Process], bool],
        sign_of_life: Callable[[Process], object],
        save: Callable[[], None],
        name: str = "",
    ) -> None:
        """`sign_of_life` gives a value that keeps changing for as long as the child responds."""
        self._child = child
        self._name = name or output.stem
        self._output = output
        self._grace = grace
        self._is_ready = is_ready
        self._sign_of_life = sign_of_life
        self._last_sign: object = None
        self._silence, self._checked_at = 0.0, time.monotonic()
        self._save = save
        self._spawned: subprocess.Popen[bytes] | None = None  # None for an inherited child
        self._started_at = self._next_start = 0.0
        self._kill_at: float | None = None
        self._was_ready = False
        self._short_lives = 0

    def needs_start(self, build: str) -> bool:
        """Checks the running child, and returns whether it is time to start another."""
        if process := self._child.process:
            if process.alive():
                self._watch(process, build)
                return False
            self._note_exit(process)
        return time.monotonic() >= self._next_start

    def start(
        self,
        command: Sequence[str],
        build: str,
        env: Mapping[str, str],
        cwd: Path,
        pass_fds: Sequence[int] = (),
    ) -> None:
        with self._output.open("ab") as output:
            self._spawned = subprocess.Popen(
                [*_GATE, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=env,
                cwd=cwd,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        assert self._spawned.stdin is not None
        with self._spawned.stdin as gate:
            self._child.process, self._child.build = Process.of(self._spawned.pid), build
            self._started_at, self._kill_at, self._was_ready = time.monotonic(), None, False
            self._silence = 0.0
            self._save()
            gate.write(b"\n")
        log.info("Started the %s, pid %d.", self._name, self._spawned.pid)

    def note_failed_start(self, reason: str) -> None:
        with self._output.open("a") as output:
            print(reason, file=output)
        self._child.failed_starts += 1
        self._back_off()

    async def end(self) -> None:
        if process := self._child.live():
            await process.end(self._grace_for(process))

    def _grace_for(self, process: Process) -> float:
        """The wait after SIGTERM. A child that is starting has no work, and may ignore it."""
        return self._grace if self._was_ready or self._is_ready(process) else _GRACE_WHILE_STARTING

    def _watch(self, process: Process, build: str) -> None:
        if not self._was_ready and self._is_ready(process):
            self._was_ready, self._child.failed_starts = True, 0
            self._save()
        if self._kill_at is not None:
            if time.monotonic() > self._kill_at:
                process.send(signal.SIGKILL)
        elif self._child.build != build:
            self._replace(process, "is out of date")
        elif self._is_frozen(process):
            self._replace(process, f"has not responded for {self._silence:.0f} s")

    def _replace(self, process: Process, why: str) -> None:
        log.info("Replacing the %s, pid %d, which %s.", self._name, process.pid, why)
        self._kill_at = time.monotonic() + self._grace_for(process)
        process.ask_to_end()

    def _is_frozen(self, process: Process) -> bool:
        """Whether the child has stopped responding.

        Time in which the machine slept does not count.
        """
        moment, sign = time.monotonic(), self._sign_of_life(process)
        watched = min(moment - self._checked_at, _LONGEST_TICK)
        self._silence = self._silence + watched if sign == self._last_sign else 0.0
        self._last_sign, self._checked_at = sign, moment
        return self._silence > (LONGEST_SILENCE if self._was_ready else _LONGEST_START)

    def _note_exit(self, process: Process) -> None:
        code = self._spawned.wait() if self._spawned else None
        how = "is gone" if code is None else f"exited with status {code}"
        log.info("The %s, pid %d, %s.", self._name, process.pid, how)
        self._child.process = self._spawned = None
        if self._kill_at is None:
            short = time.monotonic() - self._started_at < _STEADY_AFTER
            self._short_lives = self._short_lives + 1 if short else 0
            by_itself = code not in (None, -signal.SIGKILL, -signal.SIGTERM)
            if by_itself and not self._was_ready:
                self._child.failed_starts += 1
        self._back_off()

    def _back_off(self) -> None:
        if pause := pause_after(self._child.failed_starts, self._short_lives):
            log.info("The %s keeps failing. Next try in %g s.", self._name, pause)
        self._next_start = time.monotonic() + pause
        self._save()
