"""Keeps an applied contract's row and its Temporal Schedule in step.

The row is the truth. A change is first a row with a new revision, and then a call to Temporal. A
Schedule that is missing, is of another revision or has other times is written again. Only a pause
in the Web UI is taken over into the row, and so is a resume where nobody but an operator can reach
Temporal.
"""

import asyncio
from datetime import UTC, timedelta

from sqlmodel import Session, col, select
from temporalio import client
from temporalio.common import TypedSearchAttributes

from perdure.activities.payloads import ScheduleRef
from perdure.contracts.slots import Timetable
from perdure.core.clock import now
from perdure.core.ids import derived_id, short
from perdure.schedules import slots
from perdure.service.temporal.calendars import spec_for
from perdure.service.temporal.rpc import unless_gone
from perdure.store import runs, schedules
from perdure.store.database import Store
from perdure.store.tables import RunRow, ScheduleRow
from perdure.workflows.slot import SlotWorkflow

_REVISION = "revision "


def schedule_id(store: Store, schedule: ScheduleRow | RunRow) -> str:
    """The id of a contract's Schedule. It is unique among homes and principals in one namespace."""
    return f"{schedule.contract}-{short(derived_id(store.uuid, schedule.principal))}"


def slot_workflow_id(store: Store, run: RunRow) -> str:
    """The id of the slot's workflow. Temporal appends the slot's time to the id in the Schedule."""
    slot = (run.slot or run.created_at).astimezone(UTC)
    return f"{schedule_id(store, run)}/slot-{slot:%Y-%m-%dT%H:%M:%SZ}"


async def reconcile(
    temporal: client.Client,
    store: Store,
    schedule: ScheduleRow,
    tags: TypedSearchAttributes | None,
    *,
    may_resume: bool,
) -> ScheduleRow:
    handle = temporal.get_schedule_handle(schedule_id(store, schedule))
    timetable = await store.read(lambda db: slots.Slots(db, schedule).timetable)
    is_timed = timetable.trigger.is_timed and not schedule.deleted
    if schedule.told != schedule.revision:
        if is_timed:
            wanted = await asyncio.to_thread(_definition, store, schedule, timetable, tags)
            await _create_or_update(temporal, handle, wanted)
            await _fire_due_slots(handle, schedule, timetable)
            return await store.write(_record_synced, schedule, _digest(await handle.describe()))
        await unless_gone(handle.delete())
        return await store.write(_record_synced, schedule, None)
    if not is_timed:
        return schedule
    found = await unless_gone(handle.describe())
    if found is None and schedule.next_slot is None:
        return schedule  # Temporal deletes a schedule that has no slot left.
    temporal_revision = found and _revision_of(found)
    state = found.schedule.state if found else None
    is_current = (
        found and temporal_revision == schedule.told and _digest(found) == schedule.spec_digest
    )
    if is_current and state and state.paused == bool(schedule.paused):
        return schedule
    # The state of another revision is from an older database, and is not a person's doing.
    adopts_pause = state and state.paused and temporal_revision in (schedule.told, None)
    adopts_any_state = may_resume and temporal_revision == schedule.told
    changed = await store.write(
        _revise, schedule, state if adopts_pause or adopts_any_state else None
    )
    if changed.told == changed.revision:
        return changed
    return await reconcile(temporal, store, changed, tags, may_resume=may_resume)


async def remove_unwanted(temporal: client.Client, store: Store) -> None:
    """Deletes this store's Schedules whose contract is removed, erased or no longer timed."""
    listed = [each async for each in await temporal.list_schedules()]
    # Read after the list, because a new contract has its row before it has its Schedule.
    wanted = {schedule_id(store, each) for each in await store.read(_with_a_schedule)}
    for each in listed:
        if each.id in wanted:
            continue
        handle = temporal.get_schedule_handle(each.id)
        is_slot = each.schedule and getattr(each.schedule.action, "workflow", "") == "Slot"
        if is_slot and (found := await unless_gone(handle.describe())):
            queue = found.raw_description.schedule.action.start_workflow.task_queue.name
            if store.uuid in queue:
                await unless_gone(handle.delete())


def _with_a_schedule(db: Session) -> list[ScheduleRow]:
    applied = db.exec(select(ScheduleRow).where(~col(ScheduleRow.deleted)))
    return [each for each in applied if each.spec_digest or each.told != each.revision]


async def _fire_due_slots(
    handle: client.ScheduleHandle, schedule: ScheduleRow, timetable: Timetable
) -> None:
    """Backfills the slots that are already due, since Temporal catches up only on those it knew.

    A slot that fires twice still runs once.
    """
    due = schedule.next_slot
    if due and due < now() and not (schedule.paused or timetable.trigger.at):
        start = max(due, now() - timetable.catch_up_window) - timedelta(seconds=1)
        await handle.backfill(
            client.ScheduleBackfill(start, now(), client.ScheduleOverlapPolicy.ALLOW_ALL)
        )


def _revision_of(found: client.ScheduleDescription) -> int | None:
    keys = found.raw_description.schedule.action.start_workflow.memo.fields
    numbers = (key.removeprefix(_REVISION) for key in keys)
    return next((int(number) for number in numbers if number.isdecimal()), None)


def _digest(found: client.ScheduleDescription) -> str:
    return derived_id(found.raw_description.schedule.spec.SerializeToString(deterministic=True))


def _definition(
    store: Store, schedule: ScheduleRow, timetable: Timetable, tags: TypedSearchAttributes | None
) -> client.Schedule:
    return client.Schedule(
        action=client.ScheduleActionStartWorkflow(
            SlotWorkflow.run,
            ScheduleRef(schedule.principal, schedule.contract, schedule.anchor.timestamp()),
            id=f"{schedule_id(store, schedule)}/slot",
            # The revision goes in the memo's key, since a value is a payload, which may be
            # encrypted.
            memo={f"{_REVISION}{schedule.revision}": None},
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


def _record_synced(db: Session, sent: ScheduleRow, spec_digest: str | None) -> ScheduleRow:
    """Records which revision Temporal has.

    If an older one was sent last, the newer is sent again.
    """
    schedule = schedules.lock(db, sent.principal, sent.contract) or sent
    schedule.told, schedule.spec_digest = sent.revision, spec_digest
    return schedule


def _revise(db: Session, seen: ScheduleRow, state: client.ScheduleState | None) -> ScheduleRow:
    """Copies Temporal's paused state to the row, if one is given, and starts a new revision to
    send.
    """
    schedule = schedules.lock(db, seen.principal, seen.contract) or seen
    if (schedule.revision, schedule.told) != (seen.revision, seen.told):
        return schedule
    if state and state.paused:
        slots.pause(schedule, f"It was paused in Temporal. {state.note or ''}".strip()[:500])
    elif state:
        slots.resume(db, schedule)
    schedule.revision = seen.revision + 1
    return schedule
