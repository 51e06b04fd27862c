"""Who may say whether an effect in doubt happened."""

from sqlmodel import Session, col, or_, select

from perdure.contracts.model import Contract
from perdure.core.ids import PrincipalId
from perdure.core.states import EffectRole, EffectState
from perdure.store import runs
from perdure.store.tables import ApprovalRow, EffectRow

_IN_DOUBT = EffectRow.state == EffectState.IN_DOUBT


def who_may_rule(db: Session, effect: EffectRow) -> list[str]:
    """Whoever started the run, and whoever else could cause the effect.

    For a call that is its approver. For an undo it is also the reader, who can ask for one.
    """
    if effect.role is EffectRole.DELIVERY:
        return [effect.principal]
    run, version = runs.with_version(db, effect.run_id)
    approval = db.get(ApprovalRow, effect.approval_id) if effect.approval_id else None
    approver = approval.approver if approval else Contract.model_validate(version.body).approver
    reader = run.reader if effect.role is EffectRole.UNDO else None
    return list(dict.fromkeys(filter(None, [approver, reader, effect.principal])))


def pending(db: Session, principal: PrincipalId) -> list[EffectRow]:
    """The effects in doubt that the principal may rule on, oldest first."""
    found = db.exec(select(EffectRow).where(_IN_DOUBT).order_by(col(EffectRow.created_at)))
    return [effect for effect in found.all() if _may_rule(db, effect, principal)]


def find(db: Session, principal: PrincipalId, prefix: str) -> EffectRow:
    """An effect of the principal's own, or one that they are or were asked to rule on."""
    matches = select(EffectRow).where(runs.starts_with(EffectRow.id, prefix))
    own = db.exec(matches.where(EffectRow.principal == principal).limit(2)).all()
    was_in_doubt = or_(_IN_DOUBT, col(EffectRow.ruled_by).is_not(None))
    others = db.exec(matches.where(EffectRow.principal != principal, was_in_doubt)).all()
    asked = [effect for effect in others if _may_rule(db, effect, principal)]
    return runs.only([*own, *asked], "effect", prefix, "perdure effects list")


def _may_rule(db: Session, effect: EffectRow, principal: PrincipalId) -> bool:
    return principal == effect.principal or principal in who_may_rule(db, effect)
