"""Records when this worker could work, so that time limits can leave outages out.

It can work while it is awake, Temporal answers it and the store takes its writes. A stop, a crash,
a freeze and a machine's sleep all show in the same way: as a gap between two checks.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from datetime import datetime, timedelta
from typing import Any

from sqlmodel import Session, select
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from perdure.core.clock import now
from perdure.core.errors import PerdureError
from perdure.core.states import RunStatus
from perdure.effects import deadlines
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import outages
from perdure.store.tables import RunRow

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHECKS = 2
_SHORTEST_OUTAGE = timedelta(seconds=15)
"""This is longer than a slow check, or a busy machine's time would not count against any budget."""
_WRITE_INTERVAL_WITHOUT_RUNS = timedelta(seconds=30)
"""How often uptime is written while no run is running, when an outage's exact start does not
matter.
"""


class UptimeRecorder(Interceptor):
    """Records uptime. As an interceptor, it delays activities until the last outage is recorded."""

    def __init__(self, dispatch: Dispatch, host: str) -> None:
        self._dispatch = dispatch
        self._store = dispatch.store
        self._host = host
        self.since: datetime | None = None
        """When the worker's last outage ended."""
        self._seen = self._written = now()
        self._recording: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.record()
        checking = asyncio.create_task(self._keep_checking())
        try:
            yield
        finally:
            checking.cancel()
            with suppress(PerdureError):
                since = self.since or self._seen
                await self._store.write(outages.record_uptime, self._host, since, self._seen)

    def is_current(self) -> bool:
        """Whether its last check passed, and was only moments ago."""
        return self.since is not None and timedelta() <= now() - self._seen <= _SHORTEST_OUTAGE

    async def record(self) -> None:
        """Records that the worker can work at this moment. Concurrent callers share one write."""
        if self._recording is None or self._recording.done():
            self._recording = asyncio.create_task(self._record(), context=Context())
        await asyncio.shield(self._recording)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _AfterRecording(next, self)

    async def _keep_checking(self) -> None:
        has_failed = False
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
            try:
                await self._dispatch.probe()
                await self.record()
                has_failed = False
            except Exception as error:
                if not has_failed:
                    is_bug = not isinstance(error, RPCError | PerdureError)
                    log.warning("The worker cannot work for now: %s", error, exc_info=is_bug)
                has_failed = True

    async def _record(self) -> None:
        moment, store = now(), self._store
        if self.since is None or not self.is_current():
            earlier = (self.since, self._seen) if self.since else None
            if outage := await store.write(_resume, self._host, earlier, moment):
                log.info("No work could be done for %d s.", outage.length.total_seconds())
            self.since = self._written = moment
        elif moment - self._written > _WRITE_INTERVAL_WITHOUT_RUNS or await store.read(
            _has_running_run
        ):
            await store.write(outages.record_uptime, self._host, self.since, moment)
            self._written = moment
        self._seen = moment


class _AfterRecording(ActivityInboundInterceptor):
    def __init__(self, inner: ActivityInboundInterceptor, recorder: UptimeRecorder) -> None:
        super().__init__(inner)
        self._recorder = recorder

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if not self._recorder.is_current():
            await self._recorder.record()
        return await self.next.execute_activity(input)


def _has_running_run(db: Session) -> bool:
    query = select(RunRow.id).where(RunRow.status == RunStatus.RUNNING)
    return db.exec(query.limit(1)).first() is not None


def _resume(
    db: Session, host: str, earlier: tuple[datetime, datetime] | None, moment: datetime
) -> outages.Outage | None:
    """Starts a new period of uptime, and postpones deadlines by the outage before it.

    `earlier` is this process's previous period, if the process survived the outage.
    """
    if earlier:
        outages.record_uptime(db, host, *earlier)
    if outage := outages.record_uptime(db, host, moment, moment):
        deadlines.postpone(db, outage, was_suspended=earlier is not None)
    return outage
