"""A run that waits for its owner to sign in to a connection again."""

from datetime import timedelta

from sqlmodel import Session

from perdure.connections.errors import SignInNeeded
from perdure.contracts.model import Contract
from perdure.core.clock import now, seconds_until
from perdure.core.durations import format_duration
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import RunId
from perdure.core.states import EffectRole, RunStatus
from perdure.effects import lifecycle
from perdure.store import connections, events, runs
from perdure.store.tables import RunRow
from perdure.store.tables.connections import ConnectionWaitRow


def park(db: Session, run_id: RunId, error: SignInNeeded) -> float | RunFailure:
    """Makes the run wait. Returns for how many seconds at most, or the failure if it cannot."""
    run = runs.lock(db, run_id)
    if not connections.lapse(db, run.principal, error.name, run.profile, error.reason, error.at):
        return 0
    if run.outcome and (run.ended_at or run.session_id):
        return RunFailure(Layer.AUTHORITY, str(error))
    if (left := _seconds_left(db, run, error.name)) <= 0:
        waited = f"Nobody signed in within {format_duration(_wait_limit(db, run))}."
        return RunFailure(Layer.AUTHORITY, f"{error.cause} {waited} {error.fix}")
    if db.get(ConnectionWaitRow, (run.id, error.name)) is None:
        db.add(ConnectionWaitRow(run_id=run.id, name=error.name, principal=run.principal))
        events.note(db, run.id, str(error), ok=False)
    lifecycle.set_status(db, run, RunStatus.WAITING)
    lifecycle.refresh_status(db, run)
    return left


def may_wait(db: Session, run_id: RunId, role: EffectRole, name: str) -> bool:
    """Whether an effect may wait for the sign-in, and need not fail.

    Once a run has its outcome, only the closing of a job waits. A person who asks for an undo is
    told at once, and a notice about an open run may be the very link that is waited for.
    """
    run = runs.get(db, run_id)
    if run.outcome is None:
        return role is not EffectRole.DELIVERY
    return not (run.ended_at or run.session_id) and _seconds_left(db, run, name) > 0


def release(db: Session, wait: ConnectionWaitRow) -> RunRow:
    """Ends the wait. The run's workflow must then be woken."""
    run = runs.lock(db, wait.run_id)
    if stored := db.get(ConnectionWaitRow, (wait.run_id, wait.name)):
        db.delete(stored)
        if run.status.is_open:
            events.note(db, run.id, f"The connection `{wait.name}` works again.", ok=True)
            still_waits = connections.waits_of(db, run.id)
            lifecycle.set_status(db, run, RunStatus.WAITING if still_waits else RunStatus.RUNNING)
            lifecycle.decided(db, run)
    return run


def _seconds_left(db: Session, run: RunRow, name: str) -> float:
    wait = db.get(ConnectionWaitRow, (run.id, name))
    return seconds_until((wait.since if wait else now()) + _wait_limit(db, run))


def _wait_limit(db: Session, run: RunRow) -> timedelta:
    return Contract.model_validate(runs.with_version(db, run.id)[1].body).authority.wait
