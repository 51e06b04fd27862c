"""Background commands, which keep running after their call has returned.

The worker that started one holds a lock and keeps its files up to date. All others, and later
workers, go by those files. So a command with no ending and no lock was lost with its worker.
"""

import asyncio
import fcntl
import json
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import BinaryIO

from perdure.core import disk
from perdure.core.ids import derived_id, random_id
from perdure.core.labels import one_line
from perdure.tools import shutdown
from perdure.tools.base import OutcomeUnknown, ToolEnvironment, ToolError
from perdure.tools.sandbox import scratch
from perdure.tools.sensitive import git_output
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.capture import Capture
from perdure.tools.shell.launch import OUTPUT_LIMIT, CommandLaunch
from perdure.tools.shell.process import LiveProcess
from perdure.tools.shell.process_tree import reap_orphans

MOST_RUNNING = 8
LOST = "was lost when its worker stopped, and no longer runs"

_TICK = 0.2
_STOPPING = 45
_OUTPUT_KEPT = 24 * 3600

_monitors: dict[asyncio.Task[None], asyncio.Event] = {}


@dataclass(frozen=True)
class ProcessState:
    id: str
    command: str
    run_id: str
    started: float
    ended: float | None = None
    ending: str | None = None
    """How the command ended, as a clause that completes "It …". None while it runs."""
    failed: bool = False
    after: str | None = None
    """In store format 1, the checkpoint at its end."""
    network: str = ""
    """While it runs: where its servers are, and which hosts it was refused."""

    def __str__(self) -> str:
        status = self.ending or f"has been running for {time.time() - self.started:.0f} s"
        more = "" if self.ending else self.network
        return f"Process {self.id} (`{self.command}`) {status}. {more}".rstrip()


class Processes:
    """The background commands of one session, or else of one run.

    The synchronous methods do brief blocking I/O.
    """

    def __init__(self, tool_env: ToolEnvironment) -> None:
        self._tool_env = tool_env
        owner = derived_id(tool_env.principal, tool_env.session_id or tool_env.run_id)
        self._folder = tool_env.settings.home / "background" / owner

    def all(self) -> list[ProcessState]:
        states = (self.get(path.stem) for path in self._folder.glob("*.json"))
        return sorted(filter(None, states), key=lambda state: state.started)

    def get(self, name: str) -> ProcessState | None:
        if not name.isalnum():
            return None
        # The lock is tested first, because the monitor writes the ending before it releases it.
        is_monitored = self._is_monitored(name)
        try:
            state = ProcessState(**json.loads(disk.peek(self._file(name, "json"), OUTPUT_LIMIT)))
        except ValueError:
            return None
        return state if state.ending or is_monitored else replace(state, ending=LOST, failed=True)

    def output(self, name: str) -> str:
        return disk.peek(self._file(name, "log"), 10 * OUTPUT_LIMIT).decode(errors="replace")

    def report_losses(self) -> str:
        """Reports the commands that were lost with their worker, each only once."""
        lost = [s for s in self.all() if s.ending == LOST and not self._file(s.id, "told").exists()]
        for state in lost:
            with suppress(OSError):
                self._file(state.id, "told").touch()
        return " ".join(map(str, lost))

    async def start(self, name: str, command: str, launch: CommandLaunch) -> None:
        """Starts a command, and returns once it runs.

        Raises ToolError if it could not be started.
        """
        label = one_line(run_masker(self._tool_env).text(command))
        state = ProcessState(name, label, self._tool_env.run_id, time.time())
        try:
            lock = await asyncio.to_thread(self._admit, state)
        except OSError as error:
            raise ToolError(f"{self._folder} cannot be written: {error.strerror}.") from None
        watch, stop = LiveProcess(Capture(OUTPUT_LIMIT)), asyncio.Event()
        monitor = asyncio.create_task(self._monitor(state, lock, launch, watch, stop))
        _monitors[monitor] = stop
        monitor.add_done_callback(_monitors.pop)
        started = asyncio.ensure_future(watch.started.wait())
        await asyncio.wait([monitor, started], return_when=asyncio.FIRST_COMPLETED)
        started.cancel()
        if monitor.done():
            monitor.result()

    async def wait(
        self, name: str, seconds: float, interrupt: asyncio.Event | None = None
    ) -> ProcessState:
        """Waits until the command ends, for at most `seconds`."""
        deadline = time.monotonic() + seconds
        while state := await asyncio.to_thread(self.get, name):
            if state.ending or time.monotonic() >= deadline or (interrupt and interrupt.is_set()):
                return state
            await asyncio.sleep(_TICK / 4)
        raise ToolError(f"There is no process `{one_line(name)}`. List them with action `list`.")

    async def stop(self, name: str) -> ProcessState:
        if not (await self.wait(name, 0)).ending:
            await asyncio.to_thread(self._file(name, "stop").touch)
        state = await self.wait(name, _STOPPING)
        if state.ending == LOST:
            await asyncio.to_thread(reap_orphans, self._tool_env.settings)
        return state

    async def stop_all(self) -> None:
        await asyncio.gather(*(self.stop(s.id) for s in await asyncio.to_thread(self.all)))

    async def erase(self) -> None:
        """Ends them all, and removes their commands, their output and their /tmp."""
        await self.stop_all()
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)
        await asyncio.to_thread(scratch.remove, self._tool_env)

    def _admit(self, state: ProcessState) -> BinaryIO:
        top = self._tool_env.settings.folder("background")
        self._folder.mkdir(exist_ok=True)
        with (top / "lock").open("wb") as admission_lock:
            fcntl.flock(admission_lock, fcntl.LOCK_EX)
            if sum(not other.ending for other in self.all()) >= MOST_RUNNING:
                raise ToolError(
                    f"{MOST_RUNNING} background commands are running, which is the limit. "
                    "Kill one with `process`, or wait for one to end."
                )
            for log in top.glob("*/*.log"):
                if time.time() - log.stat().st_mtime > _OUTPUT_KEPT:
                    log.unlink()
            lock = self._file(state.id, "lock").open("wb")
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._save(state)
        return lock

    async def _monitor(
        self,
        state: ProcessState,
        lock: BinaryIO,
        launch: CommandLaunch,
        watch: LiveProcess,
        stop: asyncio.Event,
    ) -> None:
        running, shown = asyncio.create_task(launch.run(stop, watch)), 0
        exposed = ""
        with lock:
            while not (await asyncio.wait([running], timeout=_TICK))[0]:
                exposed = exposed or await asyncio.to_thread(launch.exposed)
                if exposed or self._file(state.id, "stop").exists():
                    stop.set()
                # The output is copied first, so that a reader who sees "listening" in it also finds
                # the address.
                output = watch.output.copy() if shown != watch.output.size else None
                state = await self._with_network_status(state, launch)
                if output is not None:
                    shown = output.size
                    await asyncio.to_thread(self._show, state.id, launch, output)
            try:
                finished = running.result()
            except (OutcomeUnknown, ToolError) as error:
                if not watch.started.is_set():
                    self._file(state.id, "json").unlink()
                    raise
                ending, failed = f"ended in an unknown way. {str(error).rstrip('.')}", True
            else:
                ending, failed = finished.ending, not (finished.succeeded or finished.interrupted)
                if finished.interrupted and exposed:
                    ending = f"was ended because {exposed} was replaced. Start it again"
                elif finished.interrupted:
                    ending = "was killed" if self._file(state.id, "stop").exists() else LOST
            await asyncio.to_thread(self._show, state.id, launch, watch.output)
            await launch.audit(notes := await asyncio.to_thread(launch.settle))
            note = " ".join(each.text for each in notes)
            ending = f"{ending}. {note.rstrip('.')}" if note else ending
            failed = failed or launch.is_rolled_back
            ended = replace(state, ended=time.time(), ending=ending, failed=failed)
            with suppress(OSError):
                await asyncio.to_thread(self._save, ended)

    async def _with_network_status(
        self, state: ProcessState, launch: CommandLaunch
    ) -> ProcessState:
        status = await launch.network_status()
        await launch.audit()
        status = status and run_masker(self._tool_env).text(status)
        if status != state.network:
            with suppress(OSError):
                await asyncio.to_thread(self._save, replace(state, network=status))
        return replace(state, network=status)

    def _show(self, name: str, launch: CommandLaunch, output: Capture) -> None:
        text = launch.own_output(output.text(self._tool_env.settings))
        text = run_masker(self._tool_env).text(git_output.masked("", text))
        with suppress(OSError):  # A full disk must not end the command's monitor.
            self._write(self._file(name, "log"), text, durable=False)

    def _save(self, state: ProcessState) -> None:
        self._write(self._file(state.id, "json"), json.dumps(asdict(state)), durable=True)

    def _write(self, path: Path, text: str, *, durable: bool) -> None:
        with disk.parent_of(self._folder, path) as folder:
            data = text.encode(errors="replace")
            disk.write_in(folder, path.name, data, mode=0o600, durable=durable)

    def _is_monitored(self, name: str) -> bool:
        try:
            with self._file(name, "lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _file(self, name: str, kind: str) -> Path:
        return self._folder / f"{name}.{kind}"


def new_name() -> str:
    return derived_id(random_id())[:8]


@shutdown.at_shutdown
async def _stop_monitors() -> None:
    for stop in _monitors.values():
        stop.set()
    await asyncio.gather(*_monitors, return_exceptions=True)
