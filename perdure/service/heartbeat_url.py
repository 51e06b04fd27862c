"""Requests `heartbeat_url` each minute in which work can be done, for an outside monitor."""

import asyncio
import logging
import time

from sqlmodel import Session

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.network import http
from perdure.schedules.slots import Slots
from perdure.service.uptime import UptimeRecorder
from perdure.store import runs, schedules
from perdure.store.database import Store

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REQUESTS = 60
_POLL_SECONDS = 5
_TIMEOUT = 10


class HeartbeatSender:
    def __init__(self, settings: Settings, store: Store, uptime: UptimeRecorder, host: str) -> None:
        self._settings = settings
        self._store = store
        self._uptime = uptime
        self._host = host
        self._last_url: str | None = None
        self._next_request = 0.0
        self._last_problem: str | None = None

    async def keep_sending(self) -> None:
        while True:
            try:
                await self.send_if_due()
            except PerdureError as error:
                self._note(error.cause)
            except Exception:
                log.exception("No heartbeat was sent.")
            await asyncio.sleep(_POLL_SECONDS)

    async def send_if_due(self) -> None:
        url = (await asyncio.to_thread(self._settings.config)).heartbeat_url
        if not url or (url == self._last_url and time.monotonic() < self._next_request):
            return
        if not self._uptime.is_current():
            self._note("Temporal or the store does not answer.")
        elif overdue := await self._store.read(self._overdue):
            self._note(f"These are overdue: {', '.join(overdue)}.")
        else:
            self._last_url, self._next_request = url, time.monotonic() + _SECONDS_BETWEEN_REQUESTS
            self._note(await _request(url))

    def _overdue(self, db: Session) -> list[str]:
        """The contracts with an overdue slot.

        A live worker may be stuck, as when it is at capacity.
        """
        return [
            schedule.contract
            for schedule in schedules.timed(db)
            if Slots(db, schedule).is_overdue()
            and (not self._store.has_hosts or runs.host_of(db, schedule.version_id) == self._host)
        ]

    def _note(self, problem: str | None) -> None:
        if problem and problem != self._last_problem:
            log.warning("The monitor gets no heartbeat. %s", problem)
        self._last_problem = problem


async def _request(url: str) -> str | None:
    """Requests the URL, and returns the problem if there is one.

    The text leaves the URL out, since anybody who has it can silence the monitor.
    """
    try:
        answer = await http.send(
            "GET", url, headers={}, timeout=_TIMEOUT, limit=1000, follow_redirects=True
        )
    except (http.NotSent, http.NoAnswer) as error:
        return str(error).replace(http.describe(url), "`heartbeat_url`")
    return None if answer.ok else f"`heartbeat_url` answered with status {answer.status}."
