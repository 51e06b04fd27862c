"""How much of `budget.time` a run has used, for a workflow that starts without its history."""

from datetime import timedelta

from sqlmodel import Session

from perdure.core.clock import now
from perdure.store import outages, runs
from perdure.store.tables import RunRow


def seconds_left(db: Session, run: RunRow, budget: timedelta) -> float:
    return budget.total_seconds() - seconds(db, run)


def pause(db: Session, run: RunRow) -> None:
    run.seconds_used, run.counted_from = seconds(db, run), None


def resume(run: RunRow) -> None:
    run.counted_from = run.counted_from or now()


def seconds(db: Session, run: RunRow) -> float:
    used = run.seconds_used or 0
    if run.counted_from is None:
        return used
    start, end = run.counted_from, run.ended_at or now()
    down = outages.downtime(db, runs.host_of(db, run.version_id), [(start, end)])
    return used + max(0, (end - start - down).total_seconds())
