"""Acts on a run's outcome: commits its state, chooses notifications and applies stop rules."""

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
from perdure.store import events, runs, schedules
from perdure.store.tables import ContractStateRow, RunRow, ScheduleRow

_LONGEST_FAILURE = 2000
_PASSED = (RunStatus.SUCCEEDED, RunStatus.NOTHING_TO_REPORT)
_NOT_DELIVERED = "No source has changed, so this run proves the edit and its report goes to nobody."


def settle(db: Session, run_id: RunId, contract: Contract) -> RunRow:
    """Acts on the outcome, once for each sealed run, while the run still holds the lease."""
    run = runs.lock(db, run_id)
    if run.news is not None:
        return run
    news: list[NotificationKind] = []
    if run.parent_id:
        _commit_item(db, run, runs.get(db, run.parent_id))
    elif _counts(run) and run.outcome is not RunStatus.CANCELLED:
        schedule = schedules.lock(db, run.principal, run.contract)
        stored = schedules.contract_state(db, run.principal, run.contract)
        db.add(stored)
        is_repeat = run.outcome is RunStatus.SUCCEEDED and carry_over.repeats_last_alert(
            db, run, contract
        )
        if run.outcome in _PASSED:
            carry_over.commit(db, run, contract, stored)
        if run.outcome is RunStatus.FAILED:
            news = _failed_items(run, stored) if run.report else _failure(run, stored)
        elif run.outcome is not RunStatus.SUCCEEDED and incomplete_runs.has_no_source(db, run):
            news = _sources_down(run, stored)
        else:
            news = _success(run, stored)
        if is_repeat:
            news.remove(NotificationKind.REPORT)
            events.note(db, run.id, _NOT_DELIVERED)
        if schedule and (why := _stop_rule(db, run, contract, schedule, stored)):
            slots.pause(schedule, why)
            news.append(NotificationKind.PAUSED)
        if schedule and contract.is_reminder and _was_last(run, contract, schedule):
            slots.delete(schedule)
    # A reminder needs no verdict, so one that goes to a chat does not wait in the inbox as well.
    is_sent = contract.is_reminder and bool(contract.consumer.deliver)
    run.in_inbox = any(not (is_sent and each is NotificationKind.REPORT) for each in news)
    if run.cause is RunCause.FORK and not run.dry_run and run.outcome is RunStatus.SUCCEEDED:
        news = [NotificationKind.REPORT]
    run.news = list(map(str, news))
    run.reader = contract.consumer.name
    for snapshot in runs.snapshots(db, run.id):
        snapshot.memory = {}  # It is committed or dropped by now, and a feed's memory can be large.
        if run.outcome is RunStatus.SKIPPED:
            # No brief refers to it, and a frequent schedule would store one every minute.
            db.delete(snapshot)
    return run


def followers(db: Session, run: RunRow) -> list[RunRow]:
    """Makes a run of each applied contract whose trigger is `after` this one."""
    is_reported = run.outcome is RunStatus.SUCCEEDED and NotificationKind.REPORT in (run.news or ())
    if not (is_reported and _counts(run)):
        return []
    woke = f"started after run {short(run.id)} of {run.contract}"
    started = []
    for known in schedules.applied(db, run.principal):
        if known.after == run.contract:
            follower = slots.Slots(db, schedules.lock(db, run.principal, known.contract) or known)
            if not follower.is_stopped(now()):
                started.append(follower.run_for(run.id, RunCause.AFTER, woke))
    return started


def _was_last(run: RunRow, contract: Contract, schedule: ScheduleRow) -> bool:
    is_current = schedule.version_id == run.version_id and run.cause is RunCause.SCHEDULE
    return bool(contract.trigger.at) and is_current and run.outcome is RunStatus.SUCCEEDED


def _counts(run: RunRow) -> bool:
    return not (run.dry_run or run.cause.is_trial)


def _commit_item(db: Session, child: RunRow, parent: RunRow) -> None:
    """The run of one item leaves its state for the next. Its parent does all the reporting."""
    if child.outcome in _PASSED and _counts(parent):
        schedules.lock(db, child.principal, child.contract)
        db.add(stored := schedules.contract_state(db, child.principal, child.contract))
        carry_over.commit_state(db, child, stored)


def _failed_items(run: RunRow, stored: ContractStateRow) -> list[NotificationKind]:
    """A run of which some items are done sends its report, which names those that failed."""
    counts, incident = run.item_counts or {}, stored.incident
    news = _failure(run, stored)
    if counts.get("done"):
        stored.incident = incident
        return [NotificationKind.REPORT]
    return [NotificationKind.FAILED] if counts.get("newly_set_aside") else news


def _failure(run: RunRow, stored: ContractStateRow) -> list[NotificationKind]:
    """Records a failure, and alerts once for each incident.

    Another layer means another incident.
    """
    stored.last_failure = f"{run.failure_layer}: {run.reason}"[:_LONGEST_FAILURE]
    if run.cause is RunCause.MANUAL:
        return [NotificationKind.FAILED]
    is_new = stored.incident != run.failure_layer
    stored.incident, stored.failed_at = run.failure_layer, run.slot or run.created_at
    stored.failures += 1
    return [NotificationKind.FAILED] if is_new else []


def _sources_down(run: RunRow, stored: ContractStateRow) -> list[NotificationKind]:
    """Alerts that no source could be read, since silence would look like having nothing to report.

    The sources are optional, so no stop rule counts this as a failure.
    """
    if run.cause is RunCause.MANUAL or stored.incident is Layer.SOURCE:
        return []
    stored.incident, stored.failed_at = Layer.SOURCE, run.slot or run.created_at
    return [NotificationKind.FAILED]


def _success(run: RunRow, stored: ContractStateRow) -> list[NotificationKind]:
    # A run that was skipped after reading its sources shows only that they can be read.
    is_skip = run.outcome is RunStatus.SKIPPED
    if is_skip and not (run.admitted_at and stored.incident is Layer.SOURCE):
        return []
    news = [NotificationKind.RECOVERED] if stored.incident else []
    stored.incident, stored.last_failure, stored.failures = None, None, 0
    return [*news, NotificationKind.REPORT] if run.outcome is RunStatus.SUCCEEDED else news


def _stop_rule(
    db: Session, run: RunRow, contract: Contract, schedule: ScheduleRow, stored: ContractStateRow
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
    if stop.failures and stored.failures >= stop.failures:
        return f"It failed {stored.failures} times in a row (`stop.failures`)."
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
