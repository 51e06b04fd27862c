"""Each job, what waits for whom, and disk use. From the store alone, so it needs no service."""

import shutil
import stat
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path

from sqlmodel import Session, case, col, func, literal_column, or_, select

from perdure.client.home import readiness
from perdure.client.schedules.resource import Status, reason_of, status_of
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.ids import OWNER, PrincipalId, RunId, short
from perdure.core.problems import counted
from perdure.core.states import RunStatus
from perdure.effects import rulings
from perdure.effects.incomplete_runs import INCOMPLETE
from perdure.policy.budget import MICRO
from perdure.schedules import lease, outcomes
from perdure.schedules.slots import Slots
from perdure.service.supervisor.state import ServiceFolder
from perdure.store import effects, idle_ticks, outages, posts, runs, schedules
from perdure.store.database import Store
from perdure.store.tables import AttemptRow, RunRow, ScheduleRow

_PROBLEMS_SHOWN_FOR = timedelta(days=7)
_MOST_FILES_COUNTED = 20_000
"""The limit for each part of the home, so that a large workspace does not slow the command."""


@dataclass(frozen=True)
class LastRun:
    run: RunId
    status: RunStatus
    at: datetime
    summary: str
    """What became of it, in one plain sentence."""


@dataclass(frozen=True)
class JobStatus:
    contract: str
    status: Status
    reason: str | None
    """Why it is paused, finished or blocked."""
    trigger: str
    """Its kind: `cron`, `every`, `at`, `after`, `webhook` or `manual`."""
    next: datetime | None
    is_running: bool
    last_result: LastRun | None
    unrun_slot: LastRun | None
    """The newest slot since that result that was skipped or missed."""
    found_no_news: bool
    """That slot read its sources, and had nothing to do."""
    month_usd: float


@dataclass(frozen=True)
class PendingItem:
    who: str
    what: str
    command: str


@dataclass(frozen=True)
class DiskUse:
    bytes: int
    parts: dict[str, int]
    is_complete: bool
    """False if a part has too many files to count, so that its size is a lower bound."""
    free_bytes: int


@dataclass(frozen=True)
class Overview:
    jobs: list[JobStatus] = field(default_factory=list)
    month_usd: float = 0
    """The cost of all the principal's runs and conversations, in this machine's calendar month."""
    pending: list[PendingItem] = field(default_factory=list)
    outages: "list[outages.CostlyOutage]" = field(default_factory=list)
    """The newest three of the last week that made a job miss a slot."""
    disk: DiskUse | None = None
    """Only for the owner."""


def of_home(settings: Settings, principal: str) -> Overview:
    found = Overview()
    if readiness.has_store(settings):
        with closing(Store.open(settings)) as store:
            found = store.read_now(_overview, PrincipalId(principal))
    return replace(found, disk=disk_use(settings) if principal == OWNER else None)


def _overview(db: Session, principal: PrincipalId) -> Overview:
    spent = spent_this_month(db, principal)
    return Overview(
        jobs=[
            job_status(db, schedule, spent.get(schedule.contract, 0) / MICRO)
            for schedule in schedules.applied(db, principal)
        ],
        month_usd=sum(spent.values()) / MICRO,
        pending=[
            *_waiting_runs(db, principal),
            *_doubts(db, principal),
            *_failed_posts(db, principal),
            *_unread(db, principal),
        ],
        outages=outages.recent(db, principal, now() - _PROBLEMS_SHOWN_FOR),
    )


def spent_this_month(db: Session, principal: PrincipalId) -> dict[str, int]:
    """Spending this month, by contract.

    Reservations, and requests that reported no usage, are left out.
    """
    # Naive, so that the first of the month gets its own offset after a clock change.
    today = now().astimezone()
    first = datetime(today.year, today.month, 1).astimezone()
    is_known = col(AttemptRow.charged) & ~col(AttemptRow.usage_unknown)
    # Grouped by the bare column, SQLite would read the attempts of all months, run by run.
    run_id = col(AttemptRow.run_id).concat(literal_column("''")).label("of_run")
    by_run = (
        select(run_id, func.sum(AttemptRow.micro_usd).label("spent"))
        .where(AttemptRow.created_at >= first, is_known)
        .group_by(run_id)
        .subquery()
    )
    query = select(RunRow.principal, RunRow.contract, func.sum(by_run.c.spent))
    query = query.join_from(by_run, RunRow, by_run.c.of_run == RunRow.id)
    rows = db.exec(query.group_by(RunRow.principal, RunRow.contract))
    return {contract: int(spent) for whose, contract, spent in rows if whose == principal}


def job_status(db: Session, schedule: ScheduleRow, month_usd: float) -> JobStatus:
    it, key = Slots(db, schedule), (schedule.principal, schedule.contract)
    status, last = status_of(it), idle_ticks.last_result(db, *key)
    is_closed = col(RunRow.ended_at).is_not(None)
    newest = next(iter(schedules.latest(db, schedules.real_runs(*key) & is_closed)), None)
    unrun = newest
    if newest and last and (newest.ended_at or now()) <= (last.ended_at or now()):
        unrun = None
    blocked = lease.blocker(db, *key) if status == "active" else None
    return JobStatus(
        contract=schedule.contract,
        status=status,
        reason=reason_of(it, status, has_run=bool(newest and newest.slot), blocked=blocked),
        trigger=it.contract.trigger.kind,
        next=next(it.timetable.after(now()), None) if status == "active" else None,
        is_running=any(run.status is RunStatus.RUNNING for run in schedules.open_runs(db, *key)),
        last_result=_result(db, last) if last else None,
        unrun_slot=_result(db, unrun) if unrun else None,
        found_no_news=bool(unrun and unrun.admitted_at and INCOMPLETE not in (unrun.reason or "")),
        month_usd=month_usd,
    )


def _result(db: Session, run: RunRow) -> LastRun:
    at = run.slot if run.status is RunStatus.MISSED else run.ended_at
    return LastRun(run.id, run.status, at or run.created_at, outcomes.summary(db, run))


def _waiting_runs(db: Session, principal: PrincipalId) -> list[PendingItem]:
    """The principal's waiting runs, and others' runs that ask the principal for approval."""
    asked = {effect.run_id: each.approver for each, effect in effects.approvals(db, principal)}
    return [
        PendingItem(
            who=asked.get(run.id, principal),
            what=outcomes.summary(db, run),
            command="perdure approvals list"
            if run.id in asked
            else f"perdure runs watch {short(run.id)}",
        )
        for run in sorted(runs.still_open(db), key=lambda run: run.created_at)
        if run.status is RunStatus.WAITING and (run.principal == principal or run.id in asked)
        if not run.has_chosen_items  # Its items are listed themselves.
    ]


def _doubts(db: Session, principal: PrincipalId) -> list[PendingItem]:
    """The effects in doubt, except those of the principal's waiting runs, which are listed."""
    count = sum(
        effect.principal != principal or runs.get(db, effect.run_id).status is not RunStatus.WAITING
        for effect in rulings.pending(db, principal)
    )
    if not count:
        return []
    what = f"{counted(count, 'effect')} may have happened, which {principal} must rule on."
    return [PendingItem(principal, what, "perdure effects list --state in_doubt")]


def _failed_posts(db: Session, principal: PrincipalId) -> list[PendingItem]:
    """The gateway's own messages, such as answers. A report's delivery is an effect."""
    if not (failed := posts.failed(db, principal, now() - _PROBLEMS_SHOWN_FOR)):
        return []
    newest = failed[0]
    what = (
        f"{counted(len(failed), 'chat message')} of the last week may not have arrived, and will "
        f"not be sent again. The newest was to {newest.channel}:{newest.chat}. {newest.failure}"
    )
    run = newest.run_id if newest.principal == principal else None
    command = f"perdure runs show {short(run)}" if run else "perdure logs gateway"
    return [PendingItem(principal, what, command)]


def _unread(db: Session, principal: PrincipalId) -> list[PendingItem]:
    is_own = (col(RunRow.principal) == principal) & col(RunRow.routed_by).is_(None)
    is_opened = case(
        (col(RunRow.principal) == principal, RunRow.opened_by_starter),
        else_=RunRow.opened_by_reader,
    )
    query = select(RunRow.reader, func.count(), func.count().filter(is_opened)).where(
        col(RunRow.in_inbox).is_(True), or_(is_own, RunRow.reader == principal)
    )
    return [
        PendingItem(
            reader or principal,
            f"{counted(count, 'result')} for {reader or principal}, {count - opened:,} unread.",
            "perdure inbox",
        )
        for reader, count, opened in db.exec(
            query.group_by(col(RunRow.reader)).order_by(RunRow.reader)
        )
    ]


def disk_use(settings: Settings) -> DiskUse | None:
    home = settings.home
    if not home.is_dir():
        return None
    folder, entries = ServiceFolder(home), sorted(home.iterdir())
    named = {
        "store": [path for path in entries if path.name.startswith("store.db")],
        "temporal": [folder.path],
        "undo": [home / "undo", home / "trash", home / "checkpoints"],
        "logs": [folder.logs],
    }
    named["other"] = [path for path in entries if not any(path in each for each in named.values())]
    sizes = {name: _size(paths) for name, paths in named.items()}
    return DiskUse(
        bytes=sum(size for size, _ in sizes.values()),
        parts={name: size for name, (size, _) in sizes.items()},
        is_complete=all(is_complete for _, is_complete in sizes.values()),
        free_bytes=shutil.disk_usage(home).free,
    )


def _size(paths: list[Path]) -> tuple[int, bool]:
    """The bytes that they take on the disk, and whether all were counted. Follows no link."""
    left, size = [*paths], 0
    for _ in range(_MOST_FILES_COUNTED):
        if not left:
            break
        with suppress(OSError):
            found = (path := left.pop()).lstat()
            size += found.st_blocks * 512
            if stat.S_ISDIR(found.st_mode):
                left += path.iterdir()
    return size, not left
