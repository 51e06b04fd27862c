"""What each part of the client shares: the settings, the principal, the store and Temporal."""

import asyncio
import shlex
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from sqlmodel import Session
from temporalio.service import RPCError

from perdure import service
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, StoredOnly, UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER, PrincipalId, RunId
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import runs
from perdure.store.database import Store
from perdure.store.tables import RunRow

_LONGEST_NAME = 200


def principal_named(name: str) -> PrincipalId:
    if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise UsageError(f"A principal's name is 1 to {_LONGEST_NAME} printable characters.")
    return PrincipalId(name)


@contextmanager
def once_stored(what: str = "That") -> Iterator[None]:
    """Turns a failure to reach Temporal into StoredOnly, so that the caller does not retry."""
    try:
        yield
    except (PerdureError, RPCError) as error:
        why = error.cause if isinstance(error, PerdureError) else error.message
        raise StoredOnly(
            f"{what} is stored, but Temporal could not be told: {why}",
            "Do not send it again. It goes on once `perdure status` shows the service up.",
        ) from error


@dataclass
class _Connections:
    """The connections, which the clients of one process share."""

    starts_service: bool = True
    store: Store | None = None
    dispatch: Dispatch | None = None
    server_pid: int | None = None
    opening: threading.Lock = field(default_factory=threading.Lock)


class BaseClient:
    def __init__(
        self,
        settings: Settings | None = None,
        principal: str = OWNER,
        on_progress: service.OnProgress | None = None,
    ) -> None:
        self.settings = settings or Settings()
        self.principal = principal_named(principal)
        self._on_progress = on_progress
        self._connections = _Connections()
        self.surface = "a program"
        """Where the person writes from, which the model is told."""
        self.message_sent = asyncio.Event()
        """Set when this client sends a message, so that a follower polls at once."""

    @classmethod
    def in_worker(cls, dispatch: Dispatch, settings: Settings, principal: str) -> Self:
        """A client for a tool that acts as a person would. It uses the worker's own connections."""
        client = cls(settings, principal)
        client._connections = _Connections(
            False, dispatch.store, dispatch, service.status(settings).temporal.pid
        )
        return client

    @classmethod
    def in_service(cls, settings: Settings) -> Self:
        """A client that never starts the service, so that it cannot undo `perdure down`."""
        client = cls(settings)
        client._connections.starts_service = False
        return client

    def acting_as(self, principal: str, profile: str | None = None) -> Self:
        """Another person's client on the same connections. The caller has checked who they are."""
        client = type(self)(self.settings.for_profile(profile or self.settings.profile), principal)
        client._connections = self._connections
        return client

    @property
    def command_line(self) -> str:
        """The start of a command line with this client's principal and profile."""
        who = ["--as", self.principal] * (self.principal != OWNER)
        profile = ["--profile", self.settings.profile] * (self.settings.profile != DEFAULT_PROFILE)
        return shlex.join(["perdure", *who, *profile])

    @property
    def store(self) -> Store:
        with self._connections.opening:
            self._connections.store = self._connections.store or Store.open(self.settings)
        return self._connections.store

    async def dispatch(self) -> Dispatch:
        """Starts the service if it is not running. Reconnects if the server has restarted."""
        found, connections = service.status(self.settings), self._connections
        may_start = connections.starts_service and service.starts_by_itself(self.settings)
        if (
            connections.dispatch
            and found.temporal.pid == connections.server_pid
            and (found.running or not may_start)
        ):
            return connections.dispatch
        # The store is opened first, so that one which is refused starts no service.
        store = await asyncio.to_thread(lambda: self.store)
        if may_start:
            await service.ensure(self.settings, self._on_progress)
        connections.dispatch = Dispatch(self.settings, store, await service.connect(self.settings))
        connections.server_pid = service.status(self.settings).temporal.pid
        return connections.dispatch

    async def share(self, variables: Mapping[str, str | None]) -> None:
        """Hands exported keys and secrets to the background worker."""
        may_start = self._connections.starts_service and service.starts_by_itself(self.settings)
        await service.share(self.settings, variables, may_start=may_start)

    async def wake(self, run_id: RunId) -> None:
        """Signals an open run. Call this after storing a decision that it waits for."""
        with once_stored():
            run = await self.store.read(runs.get, run_id)
            if run.status.is_open:
                await (await self.dispatch()).wake(run)


class Resource:
    """The base class of each group of methods, such as `client.runs`."""

    def __init__(self, client: BaseClient) -> None:
        self.client = client
        self.settings = client.settings
        self.principal = client.principal

    @property
    def store(self) -> Store:
        return self.client.store

    def find_run(self, db: Session, prefix: str) -> RunRow:
        return runs.find(db, self.principal, prefix, self.settings.profile)
