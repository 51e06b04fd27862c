"""Reports what is running for a home, without starting or changing anything."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import cluster

if TYPE_CHECKING:
    from perdure.config.settings import Settings


@dataclass(frozen=True)
class TemporalStatus:
    address: str | None
    pid: int | None
    ui_url: str | None
    external: bool


@dataclass(frozen=True)
class WorkerStatus:
    pid: int
    background: bool


@dataclass(frozen=True)
class GatewayStatus:
    pid: int
    background: bool
    url: str | None
    """None if it serves only chat channels."""


@dataclass(frozen=True)
class ServiceStatus:
    running: bool
    """Whether a worker is ready, and the embedded server, if one is used, is alive."""
    home: str
    supervisor_pid: int | None
    temporal: TemporalStatus
    workers: list[WorkerStatus]
    """The workers that are ready, the background worker first."""
    gateways: list[GatewayStatus]
    supervisor_frozen: bool = False
    """Whether the supervisor is alive and does not respond, so that it would restart nothing."""

    @property
    def is_running_or_supervised(self) -> bool:
        """Whether the service is running, or has a supervisor that is about to restart it."""
        return self.running or self.supervisor_pid is not None


def status(settings: Settings, *, ask_supervisor: bool = False) -> ServiceStatus:
    """With `ask_supervisor`, this blocks for some seconds if the supervisor is frozen."""
    folder = ServiceFolder(settings.home)
    state = folder.read_state()
    server = state.server.live()
    workers = [
        WorkerStatus(worker.pid, background=worker == state.worker.process)
        for worker in folder.registered_workers()
        if worker.alive()
    ]
    if server and state.ports:
        temporal = TemporalStatus(state.ports.address, server.pid, state.ports.ui_url, False)
    elif cluster.is_external(settings):
        address = cluster.external_address(settings)
        temporal = TemporalStatus(address, None, cluster.ui_url(settings), True)
    else:
        temporal = TemporalStatus(None, None, None, False)
    return ServiceStatus(
        running=bool(workers and temporal.address),
        home=str(settings.home),
        supervisor_pid=state.supervisor.pid if state.supervisor and state.supervised() else None,
        temporal=temporal,
        workers=sorted(workers, key=lambda worker: not worker.background),
        gateways=[
            GatewayStatus(each.process.pid, each.process == state.gateway.process, each.url)
            for each in folder.registered_gateways()
            if each.process.alive()
        ],
        supervisor_frozen=ask_supervisor and folder.frozen_supervisor() is not None,
    )


def gateway_url(settings: Settings) -> str | None:
    """Where people and programs reach this home by HTTP, if they can."""
    running = (gateway.url for gateway in status(settings).gateways if gateway.url)
    return (settings.config().serve.public_url or next(running, "")).rstrip("/") or None
