"""Repairs what a crash can leave inconsistent between the store and Temporal.

Each worker runs it.

It is a loop and not a Temporal Schedule, since a sweep every 5 seconds would bury the runs in the
Web UI under 17,000 workflows a day. It keeps no state, so it needs no durability.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from sqlmodel import Session
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.errors import Layer, PerdureError
from perdure.core.ids import short
from perdure.core.states import RunCause, RunStatus
from perdure.effects import lifecycle
from perdure.maintenance import retention
from perdure.schedules import slots
from perdure.service import dead_workers, idle_connections, outage_notices
from perdure.service.heartbeat_url import HeartbeatSender
from perdure.service.lapsed_connections import LapsedConnections
from perdure.service.supervisor import gateway_settings
from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import cluster, history_expiry
from perdure.service.temporal import schedules as temporal_schedules
from perdure.service.temporal.dispatch import Dispatch, workflow_id
from perdure.service.uptime import UptimeRecorder
from perdure.store import batches, effects, runs, schedules
from perdure.store.tables import RunRow, ScheduleRow
from perdure.store.tables.batches import BatchRow
from perdure.tools.shell.process import reap_orphans
from perdure.workflows import names
from perdure.workflows.delivery import STALE_AFTER

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SWEEPS = 5
_SECONDS_BETWEEN_COMPARISONS = 300
_ALIVE = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_JUST_SENT = timedelta(seconds=3)
_JUST_RULED = timedelta(minutes=1)
"""The wait before a resend.

Whoever ruled may be starting the service, to pass it a needed secret.
"""
_TERMINATED = WorkflowExecutionStatus.TERMINATED


async def keep_sweeping(dispatch: Dispatch, uptime: UptimeRecorder, host: str) -> None:
    await asyncio.gather(
        _sweeps(dispatch, host),
        _comparisons(dispatch, uptime),
        _sign_ins(dispatch),
        _idle_connections(dispatch),
        retention.keep_pruning(dispatch.settings, dispatch.store),
        history_expiry.keep_expiring(dispatch),
        HeartbeatSender(dispatch.settings, dispatch.store, uptime, host).keep_sending(),
    )


async def after_dead_workers(dispatch: Dispatch) -> None:
    """A worker calls this before it takes any work."""
    # First, or a dead worker's program could act after a check has found nothing.
    await reap(dispatch.settings)
    with _logging_errors():
        await dead_workers.retry_their_activities(dispatch)


async def _sweeps(dispatch: Dispatch, host: str) -> None:
    while True:
        with _logging_errors():
            await sweep(dispatch)
            await outage_notices.send(dispatch, host)
        await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)


async def _sign_ins(dispatch: Dispatch) -> None:
    """Apart from the sweeps, since it may wait for a sign-in server."""
    lapsed = LapsedConnections(dispatch)
    try:
        while True:
            is_waited_for = False
            with _logging_errors():
                is_waited_for = await lapsed.sweep()
            await asyncio.sleep(1 if is_waited_for else _SECONDS_BETWEEN_SWEEPS)
    finally:
        await lapsed.close()


async def _idle_connections(dispatch: Dispatch) -> None:
    while True:
        with _logging_errors():
            await idle_connections.refresh(dispatch.settings, dispatch.store)
        await asyncio.sleep(idle_connections.SECONDS_BETWEEN_LOOKS)


async def _comparisons(dispatch: Dispatch, uptime: UptimeRecorder) -> None:
    """Compares the store with Temporal, periodically and after each outage or restart.

    Temporal may come back with no database, or with an older one.
    """
    folder, compared, due = ServiceFolder(dispatch.settings.home), None, 0.0
    while True:
        with _logging_errors():
            server = folder.read_state().server.process
            current = uptime.since, server
            if current != compared or time.monotonic() >= due:
                if server and not cluster.is_external(dispatch.settings):
                    await cluster.connect(dispatch.settings)  # This sets a new database up.
                if current != compared:
                    await repeat_signals(dispatch)
                await compare_schedules(dispatch)
                compared, due = current, time.monotonic() + _SECONDS_BETWEEN_COMPARISONS
        await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)


async def repeat_signals(dispatch: Dispatch) -> None:
    """Signals open runs again, as an older Temporal database lacks the latest signals."""
    for run in await dispatch.store.read(runs.still_open):
        was_signalled = run.decisions or run.session_id or run.outcome is RunStatus.CANCELLED
        if was_signalled and await dispatch.status_of(workflow_id(run)) in _ALIVE:
            await dispatch.wake(run)


async def compare_schedules(dispatch: Dispatch) -> None:
    for schedule in await dispatch.store.read(schedules.timed):
        with _logging_errors():
            await dispatch.reconcile(schedule)
    await temporal_schedules.remove_unwanted(dispatch.temporal, dispatch.store)


async def sweep(dispatch: Dispatch) -> None:
    await reap(dispatch.settings)
    await asyncio.to_thread(gateway_settings.renew, dispatch.settings)
    for run in await dispatch.store.read(runs.still_open):
        with _logging_errors():
            await _repair_run(dispatch, run)
    ruled = now() - STALE_AFTER, now() - _JUST_RULED
    for send in await dispatch.store.read(effects.ruled_unsent, *ruled):
        with _logging_errors():
            await dispatch.send_again(send)
    for batch in await dispatch.store.read(batches.running):
        with _logging_errors():
            await _repair_batch(dispatch, batch)
    for schedule in await dispatch.store.read(schedules.overdue_or_unsynced, now() - slots.GRACE):
        with _logging_errors():
            await dispatch.store.write(_record_missed, await dispatch.reconcile(schedule))


async def reap(settings: Settings) -> None:
    with _logging_errors():
        await asyncio.to_thread(reap_orphans, settings)


async def _repair_run(dispatch: Dispatch, run: RunRow) -> None:
    status = await dispatch.status_of(workflow_id(run))
    if run.session_id and status not in _ALIVE:
        if status and status is not WorkflowExecutionStatus.COMPLETED:
            await dispatch.store.write(_fail_turn, run, status)
        await dispatch.signal_with_start(run)
    elif status is None:
        # The process that was starting it died after the row was written, or Temporal's database
        # was lost.
        is_for_its_parent = run.parent_id and not (run.admitted_at or run.outcome)
        if not (is_for_its_parent or await _is_handled_by_slot_workflow(dispatch, run)):
            await dispatch.start(run)
    elif status not in _ALIVE:
        await _close_abandoned(dispatch, run, status)
    elif run.decisions > run.decisions_signalled:
        await dispatch.wake(run)


async def _is_handled_by_slot_workflow(dispatch: Dispatch, run: RunRow) -> bool:
    """Whether the slot's workflow is still handling the run, or has closed it.

    That workflow reads the sources itself, and may close the run without starting the run's own.
    """
    if run.cause is not RunCause.SCHEDULE or run.outcome is RunStatus.CANCELLED:
        return False
    if await dispatch.status_of(temporal_schedules.slot_workflow_id(dispatch.store, run)) in _ALIVE:
        return True
    return not (await dispatch.store.read(runs.get, run.id)).status.is_open


async def _repair_batch(dispatch: Dispatch, batch: BatchRow) -> None:
    status = await dispatch.status_of(names.batch(batch.id, batch.resumes))
    if status is None:
        await dispatch.start_batch(batch)
    elif status not in _ALIVE:
        reason = f"Its workflow ended as {status.name.lower().replace('_', ' ')}."
        await dispatch.store.write(batches.stop, batch.id, batch.resumes, reason)


async def _close_abandoned(
    dispatch: Dispatch, run: RunRow, status: WorkflowExecutionStatus
) -> None:
    """Fails and closes a run whose workflow has ended.

    Nothing is undone, since whoever terminates a workflow wants it to stop.
    """
    if await dispatch.status_of(names.turn(workflow_id(run))) is _TERMINATED:
        status = _TERMINATED
    ended = status.name.lower().replace("_", " ")
    reason = f"Its workflow ended as {ended}. To undo its work: perdure compensate {short(run.id)}"
    run = await dispatch.store.write(
        lifecycle.seal, run.id, RunStatus.FAILED, layer=Layer.RUNTIME, reason=reason
    )
    if run.ended_at:
        return
    closing = await dispatch.status_of(names.closing(workflow_id(run)))
    if closing is None:
        await dispatch.start(run, only_to_close=True)
    elif closing not in _ALIVE:
        await dispatch.store.write(lifecycle.close, run.id)


def _fail_turn(db: Session, run: RunRow, status: WorkflowExecutionStatus) -> None:
    """Fails a turn that was running when its session's workflow ended.

    If the workflow failed on a bug, queued turns fail too, since they would meet the same bug.
    """
    is_bug = status is WorkflowExecutionStatus.FAILED
    reason = f"Its session's workflow ended as {status.name.lower().replace('_', ' ')}."
    if not run.admitted_at and now() - run.created_at < _JUST_SENT:
        return  # That workflow is an earlier one, and the sender is about to start the next.
    if run.admitted_at or is_bug:
        lifecycle.seal(db, run.id, RunStatus.FAILED, layer=Layer.RUNTIME, reason=reason)
    if is_bug:
        lifecycle.close(db, run.id)


def _record_missed(db: Session, seen: ScheduleRow) -> None:
    """Records a schedule's missed slots. After a long outage, Temporal sends no tick for them."""
    schedule = schedules.lock(db, seen.principal, seen.contract)
    if schedule and not schedule.deleted:
        slots.Slots(db, schedule).on_no_tick()


@contextmanager
def _logging_errors() -> Iterator[None]:
    """Logs and suppresses an error, so that one failed repair does not delay the others."""
    try:
        yield
    except (RPCError, PerdureError) as error:
        log.warning("The janitor will try again: %s", error)
    except Exception:
        log.exception("The janitor will try again.")
