"""Runs a program so that, however it behaves, nothing hangs and its result is not lost."""

import asyncio
import os
import re
import shutil
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

from perdure.config import outbound
from perdure.config.settings import Settings
from perdure.registry.built_in import built_in
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.shell.capture import Capture
from perdure.tools.shell.process_tree import (
    GRACE,
    TRACKING_VARIABLE,
    ProcessRecord,
    end_tree,
    reap_orphans,
)

__all__ = [
    "OUTPUT_LIMIT",
    "STOPPING_TIME",
    "LiveProcess",
    "ProcessResult",
    "owner_environment",
    "reap_orphans",
    "run_program",
    "shell_argv",
    "why_not_started",
]

OUTPUT_LIMIT = 1_000_000

_DRAIN = 0.5
"""Seconds to wait for the end of the output, which a background child may be holding open."""

_UNTETHERING = 10

STOPPING_TIME = 2 * (GRACE + _DRAIN)
"""Seconds by which `run_program` may outlast its `timeout`, without `tethered` or `clean_up`."""


@dataclass(frozen=True)
class ProcessResult:
    exit_code: int
    """Negative if a signal ended the program."""
    output: str
    errors: str
    """Standard error, unless it was merged into `output`."""
    truncated: bool
    timed_out: bool
    interrupted: bool
    last_line: str = ""
    """The last line of the raw output, even if the rest is binary."""
    exceeded: str = ""
    """The limit of the sandbox that the program passed, as a clause that completes "It …"."""

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not (self.timed_out or self.interrupted or self.exceeded)

    @property
    def ending(self) -> str:
        """How the program ended, as a clause that completes "The command …"."""
        if self.exceeded:
            return f"was ended because it {self.exceeded}"
        if self.timed_out:
            return "was stopped at its time limit"
        if self.interrupted:
            return "was stopped because the run was cancelled"
        if self.exit_code < 0:
            names = {known.value: known.name for known in signal.Signals}
            return f"was killed by {names.get(-self.exit_code, f'signal {-self.exit_code}')}"
        return f"exited with code {self.exit_code}"


@dataclass(frozen=True)
class LiveProcess:
    """A view of a program while it runs."""

    output: Capture
    started: asyncio.Event = field(default_factory=asyncio.Event)


def shell_argv(script: str) -> list[str]:
    return [shutil.which("bash") or "/bin/sh", "-c", "--", script]


def owner_environment(tool_env: ToolEnvironment) -> dict[str, str]:
    """Returns the owner's variables, and those of `.env`, less Perdure's own credentials."""
    exported = {name: value for name, value in tool_env.settings.environ.items() if value}
    merged = {**tool_env.settings.environ, **tool_env.settings.dotenv(), **exported}
    merged |= outbound.variables(tool_env.settings, passwords=True)
    merged["PATH"] = tool_env.search_path or merged.get("PATH", os.defpath)
    return {k: v for k, v in merged.items() if not _own_credentials().fullmatch(k)}


@cache
def _own_credentials() -> re.Pattern[str]:
    """Matches their names, also under the alias that a run gives to an exported key."""
    providers = built_in("provider").values()
    keys = "|".join(re.escape(name) for each in providers for name in each.key_variables)
    prefixes = "|".join(prefix for each in providers for prefix in each.key_prefixes)
    return re.compile(
        rf"({prefixes}|TOGETHER|PERDURE|TEMPORAL)_(\w+_)?(KEY|TOKEN|SECRET|PASSWORD|HEADERS)"
        rf"|(PERDURE_\w+_)?({keys})|PERDURE_\w+_KEY_ID"
        r"|PERDURE_DATABASE_URL|TEMPORAL_(TLS|CODEC|GRPC_META)_\w+|OTEL_\w+_HEADERS"
    )


async def run_program(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    interrupt: asyncio.Event | None = None,
    settings: Settings,
    stdin: bytes | None = None,
    limit: int = OUTPUT_LIMIT,
    merge_stderr: bool = True,
    tethered: bool = False,
    clean_up: Sequence[str] = (),
    watch: LiveProcess | None = None,
    pass_fds: Sequence[int] = (),
    spawn: Callable[..., Awaitable[tuple[asyncio.SubprocessTransport, object]]] | None = None,
) -> ProcessResult:
    """Runs `argv` with no terminal. Raises ToolError only if it was not started.

    A time-out, an interrupt or cancellation ends every process that it started. When it exits by
    itself, its background jobs are ended and a daemon in a session of its own is left running.
    A `tethered` program's input stays open, and closing it asks the program to end. `clean_up` is
    run afterwards, by another worker if this one is killed. `spawn` replaces the event loop's
    `subprocess_exec`, for a sandbox whose `argv` names no program.
    """
    interrupt = interrupt or asyncio.Event()
    if interrupt.is_set():
        raise ToolError("The run was cancelled before the command started.")
    listener = _Listener(watch.output if watch else Capture(limit), Capture(limit))
    record = await asyncio.to_thread(ProcessRecord, settings, clean_up, env)
    try:
        transport, _ = await (spawn or asyncio.get_running_loop().subprocess_exec)(
            lambda: listener,
            *argv,
            cwd=cwd,
            env={**env, "PWD": str(cwd), TRACKING_VARIABLE: record.tracking_id},
            stdin=DEVNULL if stdin is None else PIPE,
            stdout=PIPE,
            stderr=STDOUT if merge_stderr else PIPE,
            start_new_session=True,
            pass_fds=pass_fds,
        )
    except (OSError, ValueError) as error:
        record.close()
        raise ToolError(why_not_started("bwrap" if spawn else argv[0], cwd, error)) from None
    except asyncio.CancelledError:
        await asyncio.shield(asyncio.to_thread(_clean_up, None, record, whole_tree=True))
        raise

    exited = False
    cancelled = asyncio.ensure_future(interrupt.wait())
    try:
        record.note(transport.get_pid())
        if watch:
            watch.started.set()
        pipe = transport.get_pipe_transport(0)
        if stdin is not None and isinstance(pipe, asyncio.WriteTransport):
            pipe.write(stdin)
            if not tethered:
                pipe.close()
        endings: list[asyncio.Future[Any]] = [listener.exited, cancelled]
        await asyncio.wait(endings, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if exited := listener.exited.done():
            await asyncio.wait([listener.drained], timeout=_DRAIN)
        elif tethered and pipe:
            pipe.close()
            await asyncio.wait([listener.drained], timeout=_UNTETHERING)
    finally:
        interrupted = not exited and interrupt.is_set()
        cancelled.cancel()
        await asyncio.shield(_finish(transport, listener, record, whole_tree=not exited))

    output, errors = await asyncio.to_thread(
        lambda: (listener.output.text(settings), listener.errors.text(settings))
    )
    exit_code = transport.get_returncode()
    return ProcessResult(
        exit_code=-signal.SIGKILL if exit_code is None else exit_code,
        output=output,
        errors=errors,
        truncated=listener.output.truncated or listener.errors.truncated,
        timed_out=not exited and not interrupted,
        interrupted=interrupted,
        last_line=listener.output.last_line(),
    )


class _Listener(asyncio.SubprocessProtocol):
    """Tells the program's exit apart from the end of its output. Either may come first."""

    def __init__(self, output: Capture, errors: Capture) -> None:
        self.output = output
        self.errors = errors
        self.exited: asyncio.Future[None] = asyncio.Future()
        self.drained: asyncio.Future[None] = asyncio.Future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        (self.output if fd == 1 else self.errors).add(data)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)


async def _finish(
    transport: asyncio.SubprocessTransport,
    listener: _Listener,
    record: ProcessRecord,
    *,
    whole_tree: bool,
) -> None:
    try:
        await asyncio.to_thread(_clean_up, transport.get_pid(), record, whole_tree=whole_tree)
        if not listener.drained.done():
            await asyncio.wait([listener.drained], timeout=_DRAIN)
    finally:
        transport.close()


def _clean_up(pid: int | None, record: ProcessRecord, *, whole_tree: bool) -> None:
    if whole_tree:
        end_tree(pid, record.tracking_id)
    elif pid and _group_exists(pid):
        end_tree(pid, None)
    record.clean_up()
    record.close()


def _group_exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def why_not_started(program: str, cwd: Path, error: OSError | ValueError) -> str:
    if not cwd.is_dir():
        return f"`{program}` could not be started: the folder {cwd} does not exist."
    if isinstance(error, FileNotFoundError):
        return f"`{program}` was not found. Install it, or check PATH and a script's #! line."
    if isinstance(error, PermissionError):
        return f"`{program}` is not executable. Run `chmod +x` on it, or name its interpreter."
    reason = error.strerror if isinstance(error, OSError) else error
    return f"`{program}` could not be started: {reason}."
