"""What follows from a run's outcome: its state commits, its reader hears, a stop rule may bite."""

from sqlmodel import Session, and_, col

from perdure import channels
from perdure.channels import NotificationKind
from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.errors import Layer
from perdure.core.ids import RunId, short
from perdure.core.states import RunCause, RunStatus
from perdure.effects import incomplete_runs
from perdure.schedules import carry_over, slots
from perdure.store import runs, schedules
from perdure.store.tables import ContractStateRow, RunRow, ScheduleRow

_LONGEST_FAILURE = 2000


def settle(db: Session, run_id: RunId, contract: Contract) -> RunRow:
    """Once for each sealed run, while it still holds the lease."""
    run = runs.lock(db, run_id)
    if run.news is not None:
        return run
    news: list[NotificationKind] = []
    if _counts(run) and run.outcome is not RunStatus.CANCELLED:
        schedule = schedules.lock(db, run.principal, run.contract)
        standing = schedules.standing(db, run.principal, run.contract)
        db.add(standing)
        if run.outcome in (RunStatus.SUCCEEDED, RunStatus.NOTHING_TO_REPORT):
            carry_over.commit(db, run, contract, standing)
        if run.outcome is RunStatus.FAILED:
            news = _failure(run, standing)
        elif run.outcome is not RunStatus.SUCCEEDED and incomplete_runs.has_no_source(db, run):
            news = _sources_down(run, standing)
        else:
            news = _success(run, standing)
        if schedule and (why := _stop_rule(db, run, contract, schedule, standing)):
            slots.pause(schedule, why)
            news.append(NotificationKind.PAUSED)
    run.in_inbox = bool(news)
    if run.cause is RunCause.FORK and not run.dry_run and run.outcome is RunStatus.SUCCEEDED:
        news = [NotificationKind.REPORT]
    run.news = list(map(str, news))
    run.reader = contract.consumer.name
    for snapshot in runs.snapshots(db, run.id):
        snapshot.memory = {}  # Committed or dropped by now, and a feed's can be large.
        if run.outcome is RunStatus.SKIPPED:
            db.delete(snapshot)  # No brief holds it, and a watcher would store it every minute.
    return run


def followers(db: Session, run: RunRow) -> list[RunRow]:
    """Makes a run of each applied contract whose trigger is `after` this one."""
    if run.outcome is not RunStatus.SUCCEEDED or not _counts(run):
        return []
    woke = f"started after run {short(run.id)} of {run.contract}"
    started = []
    for known in schedules.applied(db, run.principal):
        if known.after == run.contract:
            follower = slots.Slots(db, schedules.lock(db, run.principal, known.contract) or known)
            if not follower.is_stopped(now()):
                started.append(follower.run_for(run.id, RunCause.AFTER, woke))
    return started


def _counts(run: RunRow) -> bool:
    return not (run.dry_run or run.cause.is_trial)


def _failure(run: RunRow, standing: ContractStateRow) -> list[NotificationKind]:
    """One alert for each incident. A failure in another layer is another incident."""
    standing.last_failure = f"{run.failure_layer}: {run.reason}"[:_LONGEST_FAILURE]
    if run.cause is RunCause.MANUAL:
        return [NotificationKind.FAILED]
    is_new = standing.incident != run.failure_layer
    standing.incident, standing.failed_at = run.failure_layer, run.slot or run.created_at
    standing.failures += 1
    return [NotificationKind.FAILED] if is_new else []


def _sources_down(run: RunRow, standing: ContractStateRow) -> list[NotificationKind]:
    """Its silence would pass for "no news". The sources are optional, so no stop rule counts it."""
    if run.cause is RunCause.MANUAL or standing.incident is Layer.SOURCE:
        return []
    standing.incident, standing.failed_at = Layer.SOURCE, run.slot or run.created_at
    return [NotificationKind.FAILED]


def _success(run: RunRow, standing: ContractStateRow) -> list[NotificationKind]:
    # A run that was skipped after reading its sources shows only that they can be read.
    is_skip = run.outcome is RunStatus.SKIPPED
    if is_skip and not (run.admitted_at and standing.incident is Layer.SOURCE):
        return []
    news = [NotificationKind.RECOVERED] if standing.incident else []
    standing.incident, standing.last_failure, standing.failures = None, None, 0
    return [*news, NotificationKind.REPORT] if run.outcome is RunStatus.SUCCEEDED else news


def _stop_rule(
    db: Session, run: RunRow, contract: Contract, schedule: ScheduleRow, standing: ContractStateRow
) -> str | None:
    stop, unattended = contract.stop, [cause for cause in RunCause if cause.is_unattended]
    if schedule.paused or schedule.deleted or run.cause not in unattended:
        return None
    counted = and_(
        schedules.real_runs(run.principal, run.contract),
        col(RunRow.created_at)
        >= max(schedule.applied_at, schedule.resumed_at or schedule.applied_at),
        col(RunRow.cause).in_(unattended),
    )
    if stop.failures and standing.failures >= stop.failures:
        return f"It failed {standing.failures} times in a row (`stop.failures`)."
    ran = and_(counted, RunRow.outcome != RunStatus.SKIPPED, col(RunRow.admitted_at).is_not(None))
    if stop.runs and schedules.count(db, ran) >= stop.runs:
        return f"It has run {stop.runs} times (`stop.runs`)."
    inbox_alone = all(target == channels.INBOX for target in contract.consumer.deliver)
    if stop.unread and inbox_alone and run.outcome is RunStatus.SUCCEEDED and run.model_calls:
        unread = and_(
            counted,
            RunRow.outcome == RunStatus.SUCCEEDED,
            RunRow.model_calls > 0,
            col(RunRow.opened_at).is_(None),
        )
        if schedules.count(db, unread) >= stop.unread:
            return f"Nobody has opened {stop.unread} of its results (`stop.unread`)."
    return None
