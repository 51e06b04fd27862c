"""Moves the deadlines of open runs past an outage, in which nobody could meet them."""

from sqlmodel import Session

from perdure.core.states import ApprovalState, EffectState
from perdure.effects import ledger
from perdure.store import effects, outages, runs
from perdure.store.tables import ApprovalRow, EffectRow

_WITH_A_DEADLINE = (
    *(EffectState.AWAITING_APPROVAL, EffectState.STAGED),
    *(EffectState.IN_DOUBT, EffectState.STARTED),
)


def postpone(db: Session, outage: outages.Outage, *, was_suspended: bool) -> None:
    """Extends deadlines by the outage.

    `was_suspended` means that the workers survived it, asleep.
    """
    for run in sorted(runs.still_open(db), key=lambda run: run.id):
        if outages.affects(db, outage, run.version_id):
            runs.lock(db, run.id)
            for effect in effects.of_run(db, run.id, *_WITH_A_DEADLINE):
                _postpone_approval(db, effect, outage)
                _postpone_deadline(effect, outage, was_suspended)


def _postpone_approval(db: Session, effect: EffectRow, outage: outages.Outage) -> None:
    """Extends an approval's expiry, unless it was given before the outage and so may be stale."""
    approval = db.get(ApprovalRow, effect.approval_id) if effect.approval_id else None
    if approval is None or approval.state not in (ApprovalState.PENDING, ApprovalState.APPROVED):
        return
    if min(approval.expires_at, approval.answered_at or approval.expires_at) > outage.started_at:
        approval.expires_at += outage.length


def _postpone_deadline(effect: EffectRow, outage: outages.Outage, was_suspended: bool) -> None:
    """Extends an effect's deadline. A suspended call is still running, and must not be repeated."""
    is_still_running = (
        effect.state is EffectState.STARTED and was_suspended and not ledger.holder_is_gone(effect)
    )
    has_live_deadline = is_still_running or effect.state is EffectState.IN_DOUBT
    if has_live_deadline and effect.deadline and effect.deadline > outage.started_at:
        effect.deadline += outage.length
