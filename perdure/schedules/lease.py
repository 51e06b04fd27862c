"""The lease that lets one run of a contract proceed at a time, however it was started."""

from itertools import filterfalse

from sqlmodel import Session

from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.ids import PrincipalId, RunId, short
from perdure.core.states import RunCause, RunStatus
from perdure.effects import lifecycle
from perdure.schedules import outcomes
from perdure.store import runs, schedules
from perdure.store.tables import RunRow

LONGEST_QUEUE = 100


def take(db: Session, run_id: RunId, contract: Contract) -> RunRow:
    """Admits the run, or skips it, or leaves it as it is to wait in the queue."""
    run = runs.lock(db, run_id)
    if run.admitted_at or run.outcome:
        return run
    if run.cause.comes_in_bulk:
        run.admitted_at = run.counted_from = now()
        return run
    if reason := _why_unwanted(db, run):
        return lifecycle.seal(db, run.id, RunStatus.SKIPPED, reason=reason)
    ahead = _ahead_of(db, run) if _needs_lease(run, contract) else []
    queues = contract.trigger.overlap == "queue" and len(ahead) <= LONGEST_QUEUE
    if not ahead:
        run.admitted_at = run.counted_from = now()
    elif not (queues or run.cause is RunCause.BACKFILL or contract.trigger.at):
        reason = _blocked_by(db, ahead[0]) or (
            f"Run {short(ahead[0].id)} of this contract was still open."
        )
        lifecycle.seal(db, run.id, RunStatus.SKIPPED, reason=reason)
    return run


def blocker(db: Session, principal: PrincipalId, contract: str) -> str | None:
    """Why no run of this contract can start until a person acts, if that is so."""
    holders = filterfalse(waits_for_items, schedules.open_runs(db, principal, contract))
    blocks = (_blocked_by(db, run) for run in holders if not run.has_let_go)
    return next(filter(None, blocks), None)


def waits_for_items(run: RunRow) -> bool:
    """Whether all that is left of the run is items that wait for a person. It blocks no other."""
    return run.has_chosen_items and run.status is RunStatus.WAITING


def _blocked_by(db: Session, holder: RunRow) -> str | None:
    if holder.status is not RunStatus.WAITING:
        return None
    return f"Blocked by run {short(holder.id)}, which {outcomes.waits_for(db, holder)}."


def next_in_line(db: Session, after: RunId) -> RunRow | None:
    done = runs.get(db, after)
    waiting = schedules.open_runs(db, done.principal, done.contract)
    return next((run for run in waiting if not (run.admitted_at or run.outcome)), None)


def _why_unwanted(db: Session, run: RunRow) -> str | None:
    """Why a queued run must not start: its schedule was deleted or paused while it waited."""
    if run.cause in (RunCause.MANUAL, RunCause.FORK):
        return None
    schedule = schedules.lock(db, run.principal, run.contract)
    if schedule and schedule.deleted:
        return "Its schedule was deleted before it could start."
    if schedule and schedule.paused and run.cause.is_unattended:
        return "Its schedule was paused before it could start."
    return None


def _needs_lease(run: RunRow, contract: Contract) -> bool:
    """Whether the run needs the lease. Manual runs that carry nothing over cannot conflict."""
    return not run.dry_run and (contract.trigger.kind != "manual" or contract.carries_over)


def _ahead_of(db: Session, run: RunRow) -> list[RunRow]:
    """The runs that hold the lease, and those that have waited for it longer than this one."""
    schedules.lock(db, run.principal, run.contract)
    others = [*filterfalse(waits_for_items, schedules.open_runs(db, run.principal, run.contract))]
    position = [other.id for other in others].index(run.id)
    holders = [other for other in others if other.admitted_at and not other.has_let_go]
    return holders + [o for o in others[:position] if not (o.admitted_at or o.outcome)]
