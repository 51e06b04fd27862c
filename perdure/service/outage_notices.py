"""Tells each consumer, once, of the slots that an outage made their jobs miss."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import PurePath

from sqlmodel import Session

from perdure import channels
from perdure.activities.payloads import DeliveryRequest
from perdure.channels import NotificationKind
from perdure.contracts.model import Contract
from perdure.core.durations import format_duration
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import outages, runs, schedules
from perdure.store.tables import ContractVersionRow, RunRow

_MOST_RECORDED = 1000


@dataclass(frozen=True)
class _Missed:
    contract: Contract
    runs: list[RunRow]
    """The missed runs, oldest first."""


async def send(dispatch: Dispatch, host: str) -> None:
    """Sends the notices of new outages.

    Each step is safe to repeat, and `is_announced` is set last.
    """
    store = dispatch.store
    for outage in await store.read(outages.unannounced, host):
        if not await store.read(_has_caught_up, outage):
            return
        for run in await store.write(_write_notices, outage):
            await dispatch.post(run, DeliveryRequest(run.id, [NotificationKind.MISSED]))
        await store.write(outages.mark_announced, outage)


def _has_caught_up(db: Session, outage: outages.Outage) -> bool:
    """Whether each slot of the outage has its record by now."""
    return not any(
        outages.affects(db, outage, schedule.version_id)
        for schedule in schedules.timed(db)
        if not schedule.paused and schedule.next_slot and schedule.next_slot < outage.ended_at
    )


def _write_notices(db: Session, outage: outages.Outage) -> list[RunRow]:
    """Stores each consumer's notice on the newest run that they missed, and returns those runs."""
    of_consumer: dict[object, list[_Missed]] = defaultdict(list)
    for principal in sorted({schedule.principal for schedule in schedules.timed(db)}):
        of_contract: dict[str, list[RunRow]] = defaultdict(list)
        for run in outages.missed_in(db, outage, principal):
            of_contract[run.contract].append(run)
        for _, missed in sorted(of_contract.items()):
            version = db.get_one(ContractVersionRow, missed[-1].version_id)
            contract = Contract.model_validate(version.body)
            # A slot that was recorded within `catch_up` was only replaced by a newer one, which
            # needs no notice.
            if missed[0].created_at - _slot(missed[0]) > contract.trigger.catch_up:
                key = _consumer_key(missed[-1], contract, version)
                of_consumer[key].append(_Missed(contract, missed))
    return [_write_notice(db, outage, jobs) for jobs in of_consumer.values()]


def _consumer_key(run: RunRow, contract: Contract, version: ContractVersionRow) -> object:
    """A key that is equal for jobs whose notices go to the same consumer and the same targets."""
    targets = tuple(contract.consumer.deliver)
    folder = any(map(channels.is_file, targets)) and PurePath(version.path).parent
    return run.principal, run.profile, contract.consumer.name, targets, folder


def _write_notice(db: Session, outage: outages.Outage, jobs: list[_Missed]) -> RunRow:
    newest = max(jobs, key=lambda job: _slot(job.runs[-1]))
    run = runs.lock(db, newest.runs[-1].id)
    if not run.news:
        start, end = (_local(newest.contract, at) for at in (outage.started_at, outage.ended_at))
        unit = timedelta(minutes=1) if outage.length > timedelta(hours=1) else timedelta(seconds=1)
        length = format_duration(outage.length // unit * unit)
        down = f"Perdure was stopped, asleep or unable to work for {length}, from {start} to {end}."
        run.reason = "\n\n".join([down, *map(_about, jobs)])
        run.news, run.in_inbox, run.reader = (
            [str(NotificationKind.MISSED)],
            True,
            newest.contract.consumer.name,
        )
    return run


def _about(job: _Missed) -> str:
    name, count = job.contract.name, len(job.runs)
    first, last = _slot(job.runs[0]), _slot(job.runs[-1])
    start, end = (job.contract.trigger.localize(slot).isoformat() for slot in (first, last))
    command = f"perdure schedules backfill {name} --from {start} --to {end}"
    if count == 1:
        return f"{name} missed its run of {_local(job.contract, first)}. To run it now: {command}"
    many = f"{count:,}" + " or more" * (count >= _MOST_RECORDED)
    latest = _local(job.contract, last)
    return f"{name} missed {many} runs, the last of {latest}. To run them now: {command}"


def _slot(run: RunRow) -> datetime:
    return run.slot or run.created_at


def _local(contract: Contract, moment: datetime) -> str:
    return f"{contract.trigger.localize(moment):%a %Y-%m-%d %H:%M %Z}"
