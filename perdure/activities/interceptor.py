"""Wraps every activity: keeps its heartbeat going, and decides which errors are tried again."""

import asyncio
import logging
from datetime import timedelta
from traceback import format_exception
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from perdure.activities import payload_digests
from perdure.activities.payloads import SIGN_IN_NEEDED
from perdure.activities.run import closing_limits
from perdure.config.settings import Settings
from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.ids import RunId
from perdure.effects import sign_in_waits
from perdure.store.database import Store, StoreUnavailable
from perdure.telemetry.logs import current_run, masker_of

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
"""Each heartbeat of each running activity is a write to Temporal's database."""

_LONGEST_MESSAGE = 8000
_TRIES_FOR_A_TOKEN = 6


class TryAgain(Exception):
    """Makes Temporal retry the activity after the delay. The raiser must limit the retries."""

    def __init__(self, message: str, delay: float) -> None:
        super().__init__(message)
        self.delay = delay


class UnsupportedRequest(Exception):
    """The rows do not support what a workflow asks for. The message says which is missing."""


def back_off(failures: int) -> float:
    return float(min(2 ** (failures - 1), 60))


class HeartbeatInterceptor(Interceptor):
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Guarded(next, self._settings, self._store)


class _Guarded(ActivityInboundInterceptor):
    def __init__(self, inner: ActivityInboundInterceptor, settings: Settings, store: Store) -> None:
        super().__init__(inner)
        self._settings = settings
        self._store = store

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        current_run.set(run_id := _run_in(input.args[0]))
        heartbeats = asyncio.create_task(_send_heartbeats())
        try:
            work = self.next.execute_activity(input)
            if activity.info().activity_type in closing_limits.LIMITED_ACTIVITIES:
                work = closing_limits.within(
                    closing_limits.SECONDS_FOR_AN_ACTIVITY, "Closing", work
                )
            return await work
        except Exception as error:
            # With no cause attached, because Temporal would store the cause's text unmasked.
            raise await self._recorded(run_id, error) from None
        finally:
            heartbeats.cancel()

    async def _recorded(self, run_id: str | None, error: Exception) -> ApplicationError:
        if run_id and isinstance(error, SignInNeeded):
            try:
                parked = await self._store.write(sign_in_waits.park, RunId(run_id), error)
            except StoreUnavailable as outage:
                return self._for_temporal(outage)
            if not isinstance(parked, RunFailure):
                why = f"a sign-in to {error.name}"
                return ApplicationError(why, parked, type=SIGN_IN_NEEDED, non_retryable=True)
            error = parked
        failure = self._for_temporal(error)
        if run_id and failure.non_retryable:
            digest = payload_digests.of_error(failure.message)
            if isinstance(error, RunFailure | PerdureError):
                digest = payload_digests.of_failure(failure.type or "", failure.message)
            try:
                await self._store.write(payload_digests.add, RunId(run_id), digest)
            except StoreUnavailable as outage:
                return self._for_temporal(outage)
        return failure

    def _for_temporal(self, error: Exception) -> ApplicationError:
        masker = masker_of(self._settings)
        message = masker.text(str(error))[:_LONGEST_MESSAGE]
        match error:
            case TryAgain(delay=seconds):
                delay = timedelta(seconds=seconds)
                return ApplicationError(message, type="retry", next_retry_delay=delay)
            case StoreUnavailable():
                return ApplicationError(message, type="store")
            case TokenUnavailable() if (tries := activity.info().attempt) < _TRIES_FOR_A_TOKEN:
                delay = timedelta(seconds=back_off(tries))
                return ApplicationError(message, type="retry", next_retry_delay=delay)
            case RunFailure(layer=layer):
                return ApplicationError(message, type=layer, non_retryable=True)
            case PerdureError():
                return ApplicationError(message, type=Layer.RUNTIME, non_retryable=True)
            case UnsupportedRequest():
                name = activity.info().activity_type
                refusal = f"Temporal asked for `{name}`, which was refused, because {message}."
                log.warning("%s", refusal)
                return ApplicationError(refusal, type=Layer.RUNTIME, non_retryable=True)
        log.error("%s", masker.text("".join(format_exception(error))))
        bug = f"{type(error).__name__}: {message} (a bug in Perdure; see `perdure logs worker`)"
        return ApplicationError(bug, type=Layer.RUNTIME, non_retryable=True)


def _run_in(payload: object) -> str | None:
    for wrapper in ("call", "round", "step"):
        payload = getattr(payload, wrapper, None) or payload
    found = getattr(payload, "run_id", payload)
    return found if isinstance(found, str) and found.isalnum() else None


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()
