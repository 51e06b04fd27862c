"""Keeps an applied contract's row and its Temporal Schedule in step.

A change is first a row with a new revision, and then a call to Temporal. Otherwise Temporal has the
last word, because a person can pause, resume or delete a schedule in the Web UI. Its times
are the exception: they are the contract's, and an edit is put back. So is a resume, where others
than an operator can reach Temporal.
"""

import asyncio
from datetime import UTC

from sqlmodel import Session
from temporalio import client
from temporalio.common import TypedSearchAttributes

from perdure.activities.payloads import ScheduleRef
from perdure.contracts.slots import Timetable
from perdure.core.ids import derived_id, short
from perdure.schedules import slots
from perdure.service.calendars import spec_for
from perdure.service.rpc import unless_gone
from perdure.store import runs, schedules
from perdure.store.database import Store
from perdure.store.tables import Run, Schedule
from perdure.workflows.slot import Slot


def schedule_id(store: Store, schedule: Schedule | Run) -> str:
    """Several homes and principals can share a namespace."""
    return f"{schedule.contract}-{short(derived_id(store.uuid, schedule.principal))}"


def slot_workflow_id(store: Store, run: Run) -> str:
    """Temporal adds the slot's time to the id that the Schedule names."""
    slot = (run.slot or run.created_at).astimezone(UTC)
    return f"{schedule_id(store, run)}/slot-{slot:%Y-%m-%dT%H:%M:%SZ}"


async def reconcile(
    temporal: client.Client,
    store: Store,
    schedule: Schedule,
    tags: TypedSearchAttributes | None,
    *,
    may_resume: bool,
) -> Schedule:
    handle = temporal.get_schedule_handle(schedule_id(store, schedule))
    timetable = await store.read(lambda db: slots.Slots(db, schedule).timetable)
    is_timed = timetable.trigger.is_timed and not schedule.deleted
    if schedule.told != schedule.revision:
        if is_timed:
            wanted = await asyncio.to_thread(_definition, store, schedule, timetable, tags)
            await _create_or_update(temporal, handle, wanted)
            return await store.write(_told, schedule, _digest(await handle.describe()))
        await unless_gone(handle.delete())
        return await store.write(_told, schedule, None)
    if not is_timed:
        return schedule
    found = await unless_gone(handle.describe())
    state = found.schedule.state if found else None
    is_edited = found is not None and _digest(found) != schedule.spec_digest
    if state and state.paused == bool(schedule.paused) and not (schedule.missing or is_edited):
        return schedule
    if state and schedule.paused and not state.paused and not may_resume:
        state, is_edited = client.ScheduleState(paused=True), True
    schedule = await store.write(_mirror, schedule, state, is_edited)
    if is_edited:
        return await reconcile(temporal, store, schedule, tags, may_resume=may_resume)
    return schedule


def _digest(found: client.ScheduleDescription) -> str:
    return derived_id(found.raw_description.schedule.spec.SerializeToString(deterministic=True))


def _definition(
    store: Store, schedule: Schedule, timetable: Timetable, tags: TypedSearchAttributes | None
) -> client.Schedule:
    return client.Schedule(
        action=client.ScheduleActionStartWorkflow(
            Slot.run,
            ScheduleRef(schedule.principal, schedule.contract, schedule.anchor.timestamp()),
            id=f"{schedule_id(store, schedule)}/slot",
            task_queue=store.task_queue(store.read_now(runs.host_of, schedule.version_id)),
            typed_search_attributes=tags or TypedSearchAttributes.empty,
        ),
        spec=spec_for(timetable),
        # Under SKIP, an outage would run the oldest slot, and a run that waits would swallow
        # later slots with no record. So every tick starts, and the rows decide.
        policy=client.SchedulePolicy(
            overlap=client.ScheduleOverlapPolicy.ALLOW_ALL, catchup_window=timetable.catch_up_window
        ),
        state=client.ScheduleState(note=schedule.paused, paused=bool(schedule.paused)),
    )


async def _create_or_update(
    temporal: client.Client, handle: client.ScheduleHandle, wanted: client.Schedule
) -> None:
    try:
        await temporal.create_schedule(handle.id, wanted)
    except client.ScheduleAlreadyRunningError:
        await handle.update(lambda _: client.ScheduleUpdate(wanted))


def _told(db: Session, sent: Schedule, spec_digest: str | None) -> Schedule:
    """Whoever sent an older revision last lowers `told`, so that the newer is sent again."""
    schedule = schedules.lock(db, sent.principal, sent.contract) or sent
    schedule.told, schedule.spec_digest, schedule.missing = sent.revision, spec_digest, False
    return schedule


def _mirror(
    db: Session, seen: Schedule, state: client.ScheduleState | None, is_edited: bool
) -> Schedule:
    schedule = schedules.lock(db, seen.principal, seen.contract) or seen
    if (schedule.revision, schedule.told) != (seen.revision, seen.told):
        return schedule
    # Temporal deletes a schedule that has no slot left.
    schedule.missing = state is None and schedule.next_slot is not None
    if state and state.paused:
        slots.pause(schedule, f"It was paused in Temporal. {state.note or ''}".strip()[:500])
    elif state:
        slots.resume(db, schedule)
    schedule.told = schedule.revision
    schedule.revision += is_edited
    return schedule
