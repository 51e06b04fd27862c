"""Starting and stopping a home's service, from any number of commands at once."""

from __future__ import annotations

import asyncio
import json
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.core.errors import PerdureError
from perdure.service.conda import OnProgress
from perdure.service.supervisor import fingerprints, gateway_settings, logs
from perdure.service.supervisor.child import GATEWAY_GRACE, SERVER_GRACE, WORKER_GRACE
from perdure.service.supervisor.locks import locked
from perdure.service.supervisor.processes import POLL
from perdure.service.supervisor.state import ServiceFolder, ServiceState
from perdure.service.temporal import cluster, server

if TYPE_CHECKING:
    from perdure.config.settings import Settings

_START_TIMEOUT = 120
_LINES_OF_LOG = 12
_FIXES = {
    "server": "If its database is damaged, run `perdure down` and move service/temporal.db* out "
    "of the home. If PERDURE_TEMPORAL_BIN is set, check it.",
    "worker": "Fix that and try again. `perdure logs worker` shows more.",
    "supervisor": "Fix that and try again. `perdure logs supervisor` shows more.",
}


def starts_by_itself(settings: Settings) -> bool:
    """Whether commands start the service. False where an operator runs the workers."""
    return _is_on(settings, "PERDURE_AUTOSTART")


def _is_on(settings: Settings, name: str) -> bool:
    return (settings.get(name) or "").lower() not in ("false", "no", "off", "0")


async def ensure(settings: Settings, on_progress: OnProgress | None = None) -> None:
    """Starts what is not running, and returns when the server and a worker are ready."""
    folder = ServiceFolder(settings.home)
    state = folder.read_state()
    _refuse_other_backends(settings, state)
    await _end_frozen_supervisor(folder)
    gateway_settings.renew(settings)
    if state.code == fingerprints.code() and _ready(settings, folder, state):
        return
    if state.code != fingerprints.code() and not state.stopping and (old := state.worker.live()):
        from perdure.service import upgrade

        await upgrade.wait_for_effects(settings, old)
    temporal = None
    if cluster.is_external(settings):
        await cluster.has_search_attributes(settings, await cluster.connect(settings))
    else:
        temporal = await server.program(settings, on_progress)
    async with _start_stop_lock(folder):
        if (state := folder.read_state()).stopping:
            await _stop(folder)
        _refuse_other_backends(settings, state)
        was_down = not state.anything_alive()
        try:
            await _start(settings, folder, temporal)
        except PerdureError:
            # A service that was already running goes on retrying, but a failed first start is
            # stopped.
            if was_down:
                await _stop(folder)
            raise


async def stop(settings: Settings) -> None:
    """Lets the background worker drain, then ends the server. Open runs resume at next start."""
    folder = ServiceFolder(settings.home)
    if folder.path.is_dir():
        async with _start_stop_lock(folder):
            folder.http_request.unlink(missing_ok=True)
            await _stop(folder)


@asynccontextmanager
async def _start_stop_lock(folder: ServiceFolder) -> AsyncIterator[None]:
    """Holds the lock that lets one command at a time start or stop the service."""
    async with AsyncExitStack() as stack:
        try:
            folder.create()
            await stack.enter_async_context(locked(folder.lock("start"), 2 * _START_TIMEOUT))
        except OSError as error:
            raise PerdureError(
                f"Cannot use the home folder {folder.home}: {error.strerror or error}.",
                "PERDURE_HOME must be a folder that you can write to.",
            ) from error
        yield


async def _end_frozen_supervisor(folder: ServiceFolder) -> None:
    """The next supervisor takes over its children, so no run is disturbed."""
    if supervisor := await asyncio.to_thread(folder.frozen_supervisor):
        await supervisor.kill()
        if supervisor.alive():
            raise PerdureError(
                f"The supervisor, pid {supervisor.pid}, does not respond and cannot be killed.",
                "Check the disk that holds the home, or restart the machine.",
            )


def _refuse_other_backends(settings: Settings, state: ServiceState) -> None:
    """Raises an error if the running service uses another cluster or store than the settings name.

    Moving the worker would leave the open runs behind in the first one.
    """
    wanted = fingerprints.backends(settings)
    if state.backends != wanted and not state.stopping and state.anything_alive():
        names = sorted({name for name, _ in state.backends.items() ^ wanted.items()})
        raise PerdureError(
            f"The service was started with another value of {' and '.join(names)}.",
            "Use the same value as then, or run `perdure down` and try again.",
        )


def _ready(settings: Settings, folder: ServiceFolder, state: ServiceState) -> bool:
    if state.stopping or not state.supervised():
        return False
    if not cluster.is_external(settings):
        temporal = state.server.live()
        if not (temporal and state.server.build == server.BUILD and folder.is_prepared(temporal)):
            return False
    worker = state.worker.live()
    return bool(worker and state.worker.build == state.worker_build() and folder.is_present(worker))


async def _start(settings: Settings, folder: ServiceFolder, temporal: Path | None) -> None:
    offsets = {name: logs.size(folder.log(name)) for name in _FIXES}

    def failure(name: str, what: str = "could not start") -> PerdureError:
        lines = logs.tail_since(folder.log(name), offsets[name], _LINES_OF_LOG)
        log_tail = settings.masker().text("".join(f"\n  {line[:500]}" for line in lines))
        cause = f"The {name} {what}. " + (
            f"Its log ends:{log_tail}" if log_tail else "It logged nothing."
        )
        return PerdureError(cause, _FIXES[name])

    state, code = folder.read_state(), fingerprints.code()
    # A new supervisor tries at once, with this command's environment, which may fix the failure.
    failing = state.server.failed_starts or state.worker.failed_starts
    if state.supervisor and (failing or state.code != code):
        await state.supervisor.kill()
    waiting_for = "supervisor"
    try:
        async with asyncio.timeout(_START_TIMEOUT):
            while not _ready(settings, folder, state := folder.read_state()):
                if not state.supervised():
                    if not await _launch(settings, folder, temporal, code):
                        raise failure("supervisor")
                    continue
                # The server gets a second try, because it can lose a race for a port.
                if state.server.failed_starts > 1:
                    raise failure("server")
                waiting_for = "server"
                if temporal is None or await _server_prepared(folder, state):
                    waiting_for = "worker"
                    if state.worker.failed_starts:
                        raise failure("worker")
                await asyncio.sleep(POLL)
    except TimeoutError:
        raise failure(waiting_for, f"was not ready within {_START_TIMEOUT} s") from None


async def _server_prepared(folder: ServiceFolder, state: ServiceState) -> bool:
    if (process := state.server.live()) is None:
        return False
    return folder.is_prepared(process) or await cluster.try_embedded(folder) is not None


async def _launch(
    settings: Settings, folder: ServiceFolder, temporal: Path | None, code: str
) -> bool:
    """Starts a supervisor, and says whether it has taken over."""
    arguments = {
        "temporal": str(temporal or ""),
        "code": code,
        "backends": fingerprints.backends(settings),
        "serves_commands": sys.platform == "linux" and _is_on(settings, "PERDURE_COMMAND_SERVER"),
    }
    from perdure.config.settings import CERTIFICATE_VARIABLES

    # What `.env` holds is left out, so that a change there still reaches the worker.
    paths = {k: v for k, v in cluster.variables(settings).items() if settings.environ.get(k)}
    certificates = ((name, settings.environ.get(name)) for name in CERTIFICATE_VARIABLES)
    paths |= {name: str(Path(value).absolute()) for name, value in certificates if value}
    with folder.log("supervisor").open("ab") as output:
        launched = await asyncio.to_thread(
            subprocess.run,
            [sys.executable, "-P", "-m", "perdure.service.supervisor.main"],
            input=json.dumps(arguments).encode(),
            stdout=output,
            stderr=output,
            env={**settings.environ, **paths, "PERDURE_HOME": str(folder.home)},
            cwd="/",
            start_new_session=True,
        )
    return launched.returncode == 0


async def _stop(folder: ServiceFolder) -> None:
    if supervisor := folder.read_state().supervisor:
        await supervisor.end(WORKER_GRACE + SERVER_GRACE + 5)
    # These are left only if the supervisor was killed.
    state = folder.read_state()
    if gateway := state.gateway.process:
        await gateway.end(GATEWAY_GRACE)
    if worker := state.worker.process:
        await worker.end(WORKER_GRACE)
    if temporal := state.server.process:
        await temporal.end(SERVER_GRACE)
