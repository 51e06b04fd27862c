"""A run is open, then sealed with an outcome, then closed. Only an open run may claim or spend."""

from sqlmodel import Session

from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import RunId, short
from perdure.core.states import ApprovalState, EffectRole, EffectState, RunStatus
from perdure.effects import incomplete_runs
from perdure.policy import budget
from perdure.store import connections, effects, events, items, purposes, runs, time_used
from perdure.store.tables import ApprovalRow, EffectRow, RunRow
from perdure.telemetry import agents

PARENT_ENDED = "The run that started it has ended."


def require_open(run: RunRow) -> None:
    if run.outcome is not None:
        raise RunFailure(run.failure_layer or Layer.RUNTIME, run.reason or "The run has ended.")


def seal(
    db: Session,
    run_id: RunId,
    outcome: RunStatus,
    *,
    report: str | None = None,
    layer: Layer | None = None,
    reason: str | None = None,
    roll_back: bool = False,
) -> RunRow:
    """Decides the outcome, unless it is decided already, and drops whatever has not begun."""
    run = runs.lock(db, run_id)
    if run.outcome is not None:
        return run
    run.outcome, run.report, run.failure_layer, run.reason = outcome, report, layer, reason
    run.roll_back = roll_back
    if not outcome.is_bad:
        incomplete_runs.record(db, run)
    set_status(db, run, RunStatus.RUNNING)
    for effect in effects.of_run(db, run_id, EffectState.STAGED, EffectState.AWAITING_APPROVAL):
        effect.state = EffectState.DISCARDED
        effect.reason = "This was a dry run." if run.dry_run else "The run ended first."
        drop_approval(db, run, effect)
    return run


def fail(db: Session, run_id: RunId, contract: Contract, failure: RunFailure) -> RunRow:
    layer, reason = failure.layer, failure.message
    runs.lock(db, run_id)
    if layer in (Layer.VERIFIER, Layer.AGENT):
        # A run that was denied what it needed is reported as a failure of authority.
        denied = effects.of_run(db, run_id, EffectState.DENIED)
        if cause := next((effect for effect in denied if effect.lacked_authority), None):
            layer, reason = Layer.AUTHORITY, f"{cause.reason}\n{reason}"
    roll_back = contract.recovery.on_failure == "compensate"
    if layer in (Layer.PROVIDER, Layer.BUDGET) and _lacks_only_a_verdict(db, run_id):
        reason, roll_back = f"{reason}\n{_unchecked_note(db, run_id)}", False
    return seal(db, run_id, RunStatus.FAILED, layer=layer, reason=reason, roll_back=roll_back)


def _lacks_only_a_verdict(db: Session, run_id: RunId) -> bool:
    """Whether a judge was asked and has not answered, and no check of its round has failed."""
    attempts = runs.attempts(db, run_id)
    answered = {each.purpose for each in attempts if each.answered}
    rounds = {purposes.judged_round(each) for each in attempts if each.purpose not in answered}
    failed = {each.round for each in runs.findings(db, run_id) if each.passed is False}
    return bool(rounds - failed - {None})


def _unchecked_note(db: Session, run_id: RunId) -> str:
    note = "The work is unchecked."
    if effects.of_run(db, run_id, EffectState.STAGED):
        note += " Its staged calls were not sent."
    if runs.get(db, run_id).dry_run:
        return note
    return f"{note} It was left in place. To undo it: perdure compensate {short(run_id)}"


def cancel(db: Session, run_id: RunId, contract: Contract, reason: str) -> RunRow:
    roll_back = contract.recovery.on_failure == "compensate"
    if contract.for_each:
        for child in items.lock_with_children(db, run_id)[1]:
            cancel_child(db, child.id, roll_back)
    return seal(db, run_id, RunStatus.CANCELLED, reason=reason, roll_back=roll_back)


def cancel_child(db: Session, run_id: RunId, roll_back: bool) -> RunRow:
    """Cancels the run of an item, because its parent ends."""
    if (run := runs.lock(db, run_id)).outcome is None:
        seal(db, run_id, RunStatus.CANCELLED, reason=PARENT_ENDED, roll_back=roll_back)
        decided(db, run)
    return run


def drop_approval(db: Session, run: RunRow, effect: EffectRow) -> None:
    """Closes the approval of an effect that no longer needs one."""
    approval = db.get_one(ApprovalRow, effect.approval_id) if effect.approval_id else None
    if approval and approval.state in (ApprovalState.PENDING, ApprovalState.APPROVED):
        approval.state = ApprovalState.CLOSED
        # A superseded attempt may get here while the workflow still waits for the approval.
        decided(db, run)


def close(db: Session, run_id: RunId) -> RunRow:
    """Makes the outcome the status, once clean-up and delivery are over."""
    run = runs.lock(db, run_id)
    if run.outcome is not None and run.ended_at is None:
        budget.charge_unreported(run, runs.attempts(db, run_id))
        events.drop_drafts(db, run_id)
        for wait in connections.waits_of(db, run_id):
            db.delete(wait)
        run.status, run.ended_at = run.outcome, now()
        agents.run_closed(db, run)
    return run


def refresh_status(db: Session, run: RunRow) -> None:
    """Sets an open run to `waiting` if it needs an approval, a ruling or a sign-in."""
    if run.outcome is None:
        pending = effects.approvals(db, run.principal, run_id=run.id) or effects.of_run(
            db, run.id, EffectState.IN_DOUBT, role=EffectRole.CALL
        )
        is_waiting = pending or connections.waits_of(db, run.id)
        set_status(db, run, RunStatus.WAITING if is_waiting else RunStatus.RUNNING)
        if is_waiting:
            time_used.pause(db, run)
        elif run.admitted_at:
            time_used.resume(run)


def set_status(db: Session, run: RunRow, status: RunStatus) -> None:
    """When the run of an item begins or ceases to wait, its parent must look at its items again."""
    has_changed, run.status = run.status is not status, status
    if has_changed and run.parent_id:
        db.flush()
        decided(db, runs.lock(db, run.parent_id))


def decided(db: Session, run: RunRow) -> None:
    """Records that the run's workflow must wake up. The janitor makes sure that it is signalled."""
    run.decisions += 1
    refresh_status(db, run)


def signalled(db: Session, run_id: RunId, decisions: int) -> None:
    run = runs.lock(db, run_id)
    run.decisions_signalled = max(run.decisions_signalled, decisions)
