"""What the service keeps in a home's `service` folder, so that any command can find it."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from perdure.core import disk, machine
from perdure.relay import EXPOSED_FILE, LOOPBACK
from perdure.service.supervisor import variable_socket
from perdure.service.supervisor.processes import Process

_LEFTOVER_AFTER = 24 * 3600


@dataclass(frozen=True)
class Ports:
    grpc: int
    ui: int

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.grpc}"

    @property
    def ui_url(self) -> str:
        return f"http://{LOOPBACK}:{self.ui}"


@dataclass(frozen=True)
class GatewayState:
    process: Process
    url: str | None


@dataclass
class ChildState:
    """The server, the background worker or the gateway, as the supervisor last saw it."""

    process: Process | None = None
    build: str = ""
    """A fingerprint of what the child was started with.

    When that changes, the child is replaced.
    """
    failed_starts: int = 0
    """How often in a row it has exited before it was ready."""

    def live(self) -> Process | None:
        return self.process if self.process and self.process.alive() else None


@dataclass
class ServiceState:
    """The contents of `state.json`. Only the supervisor writes it, under a lock."""

    supervisor: Process | None = None
    stopping: bool = False
    code: str = ""
    backends: dict[str, str] = field(default_factory=dict)
    ports: Ports | None = None
    server: ChildState = field(default_factory=ChildState)
    worker: ChildState = field(default_factory=ChildState)
    gateway: ChildState = field(default_factory=ChildState)

    def supervised(self) -> bool:
        return self.supervisor is not None and self.supervisor.alive()

    def anything_alive(self) -> bool:
        return self.supervised() or any(c.live() for c in (self.server, self.worker, self.gateway))

    def worker_build(self) -> str:
        """The worker's fingerprint, which changes with the code and with the server's address."""
        return f"{self.code} {self.ports.address if self.ports else ''}"

    def gateway_build(self, wanted: str) -> str:
        """The gateway's fingerprint. It is empty if no gateway is wanted."""
        return wanted and f"{self.worker_build()} {wanted}"


class ServiceFolder:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = home / "service"
        self.logs = home / "logs"
        self.workers = self.path / "workers"
        self.gateways = self.path / "gateways"
        self.database = self.path / "temporal.db"
        self.unfinished_database = self.path / "temporal.db-unfinished"
        self.supervisor_socket = self.path / "supervisor.sock"
        self.commands_socket = self.path / "commands.sock"
        self.http_request = self.path / "http-requested"
        """It exists from `perdure open` until `perdure down`."""
        self._wanted_gateway = self.path / "gateway-orders"
        self._state = self.path / "state.json"
        self._prepared = self.path / "prepared.json"

    def create(self) -> None:
        for folder in (self.home, self.path, self.logs, self.workers, self.gateways):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def lock(self, name: str) -> Path:
        return self.path / f"{name}.lock"

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def worker_socket(self, worker: Process) -> Path:
        return self.workers / _process_file(worker.pid, "sock")

    def read_state(self) -> ServiceState:
        try:
            saved = self._read(self._state)
            return ServiceState(
                supervisor=Process(**saved["supervisor"]),
                stopping=saved["stopping"],
                code=saved["code"],
                backends=saved["backends"],
                ports=saved["ports"] and Ports(**saved["ports"]),
                server=_child(saved["server"]),
                worker=_child(saved["worker"]),
                gateway=_child(saved["gateway"]) if "gateway" in saved else ChildState(),
            )
        except (KeyError, TypeError):
            return ServiceState()

    def write_state(self, state: ServiceState) -> None:
        self._write(self._state, state)

    def frozen_supervisor(self) -> Process | None:
        """The supervisor, if it is alive and does not answer. That takes seconds to find out."""
        supervisor = self.read_state().supervisor
        if supervisor and supervisor.alive() and variable_socket.is_frozen(self.supervisor_socket):
            return supervisor
        return None

    def is_prepared(self, server: Process) -> bool:
        """Whether this very process has been seen healthy, with its namespace set up."""
        return self._read(self._prepared) == asdict(server)

    def mark_prepared(self, server: Process) -> None:
        self.unfinished_database.unlink(missing_ok=True)
        self._write(self._prepared, server)

    def why_server_is_exposed(self) -> str:
        """Why other users can reach the server that was started last. Empty if they cannot."""
        try:
            return (self.path / EXPOSED_FILE).read_text()
        except FileNotFoundError:
            return "an older version of Perdure started it"

    def is_present(self, worker: Process) -> bool:
        return self._read(self.worker_ready_file(worker)) == asdict(worker)

    def mark_present(self, worker: Process) -> None:
        self._write(self.worker_ready_file(worker), worker)

    def mark_absent(self, worker: Process) -> None:
        self.worker_ready_file(worker).unlink(missing_ok=True)
        self.worker_socket(worker).unlink(missing_ok=True)

    def registered_workers(self) -> list[Process]:
        """Every worker that has a readiness file, including any that was killed."""
        records = (
            self._read(path) for path in sorted(self.workers.glob(_process_file("*", "json")))
        )
        return [Process(**record) for record in records if record]

    def wanted_gateway(self) -> str:
        try:
            return self._wanted_gateway.read_text()
        except FileNotFoundError:
            return ""

    def set_wanted_gateway(self, wanted: str) -> None:
        if wanted != self.wanted_gateway():
            self.create()
            disk.write(self._wanted_gateway, wanted.encode(), mode=None, durable=False)

    def has_gateway(self, process: Process) -> bool:
        return any(gateway.process == process for gateway in self.registered_gateways())

    def register_gateway(self, gateway: GatewayState) -> None:
        self._write(self.gateway_ready_file(gateway.process), gateway)

    def unregister_gateway(self, process: Process) -> None:
        self.gateway_ready_file(process).unlink(missing_ok=True)

    def registered_gateways(self) -> list[GatewayState]:
        records = (
            self._read(path) for path in sorted(self.gateways.glob(_process_file("*", "json")))
        )
        return [
            GatewayState(Process(**record["process"]), record["url"])
            for record in records
            if record
        ]

    def worker_ready_file(self, worker: Process) -> Path:
        return self.workers / _process_file(worker.pid, "json")

    def gateway_ready_file(self, gateway: Process) -> Path:
        return self.gateways / _process_file(gateway.pid, "json")

    def remove_leftovers(self) -> None:
        """Removes old readiness, socket and temporary files of other boots or containers."""
        for path in (*self.workers.iterdir(), *self.gateways.iterdir(), *self.path.glob("*.tmp")):
            with suppress(FileNotFoundError):
                # A socket's mtime never changes, so that of its worker's readiness file is used.
                record = path.with_suffix(".json")
                age = time.time() - (record if record.exists() else path).stat().st_mtime
                if age > _LEFTOVER_AFTER and f"-{machine.space()}." not in path.name:
                    path.unlink()

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            saved = json.loads(path.read_bytes())
        except (OSError, ValueError):
            return {}
        # A copy of a home names the original's processes, which it must neither use nor stop.
        ours = isinstance(saved, dict) and saved.pop("home", None) == str(self.home)
        return dict(saved) if ours else {}

    def _write(self, path: Path, value: ServiceState | Process | GatewayState) -> None:
        text = json.dumps({"home": str(self.home), **asdict(value)})
        disk.write(path, text.encode(), mode=None, durable=False)


def _process_file(pid: int | str, kind: str) -> str:
    """The name of a process's file.

    It includes the container, as containers reuse the same pids.
    """
    return f"{pid}-{machine.space()}.{kind}"


def _child(saved: dict[str, Any]) -> ChildState:
    process = saved["process"] and Process(**saved["process"])
    return ChildState(process, saved["build"], saved["failed_starts"])
