"""Queries about effects, approvals and grants."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam
from sqlmodel import Session, and_, col, or_, select
from sqlmodel.sql.expression import Select

from perdure.core.ids import (
    DEFAULT_PROFILE,
    EffectId,
    GrantId,
    PrincipalId,
    ProfileId,
    RunId,
    SessionId,
    TranscriptId,
)
from perdure.core.states import ApprovalState, EffectRole, EffectState
from perdure.store.paging import Cursor, newest_first
from perdure.store.runs import in_reach, only, starts_with
from perdure.store.tables import ApprovalRow, EffectRow, GrantRow, RunRow, TranscriptRow

# Queries that run at every step are built once. The gate's two only read, so they skip the ORM.
_BY_ID = select(EffectRow).where(EffectRow.id == bindparam("id"))
_BY_ID_RELOADED = _BY_ID.execution_options(populate_existing=True)
_IN_DOUBT = select(EffectRow.id).where(
    EffectRow.state == EffectState.IN_DOUBT,
    EffectRow.principal == bindparam("principal"),
    EffectRow.contract == bindparam("contract"),
    EffectRow.tool == bindparam("tool"),
    EffectRow.role == EffectRole.CALL,
)
_IN_DOUBT_IN_SESSION = _IN_DOUBT.join(RunRow).where(RunRow.session_id == bindparam("session"))
_LATEST_GRANT = (
    select(GrantRow.id, GrantRow.revoked, GrantRow.created_at, GrantRow.expires_at)
    .where(
        GrantRow.principal == bindparam("principal"),
        GrantRow.tool == bindparam("tool"),
        col(GrantRow.covers).is_(None),
        or_(GrantRow.contract == bindparam("contract"), col(GrantRow.contract).is_(None)),
    )
    .order_by(col(GrantRow.serial).desc())
    .limit(1)
)


class GrantDecision(NamedTuple):
    """The newest grant or revocation that applies to a tool."""

    id: GrantId
    revoked: bool
    created_at: datetime
    expires_at: datetime | None


def get(db: Session, effect_id: EffectId) -> EffectRow | None:
    return db.exec(_BY_ID, params={"id": effect_id}).first()


def reload(db: Session, effect_id: EffectId) -> EffectRow:
    """Reloads the effect, which this session may have cached before it took the run's lock."""
    return db.exec(_BY_ID_RELOADED, params={"id": effect_id}).one()


def of_run(
    db: Session, run_id: RunId, *states: EffectState, role: EffectRole | None = None
) -> Sequence[EffectRow]:
    """The run's effects, oldest first."""
    query = select(EffectRow).where(EffectRow.run_id == run_id)
    if states:
        query = query.where(col(EffectRow.state).in_(states))
    if role:
        query = query.where(EffectRow.role == role)
    return db.exec(query.order_by(col(EffectRow.position))).all()


def of_transcripts(db: Session, transcript_ids: Sequence[TranscriptId]) -> Sequence[EffectRow]:
    """The changes that these agents and their sub-agents asked for, oldest first."""
    family = (
        select(TranscriptRow.id)
        .where(col(TranscriptRow.id).in_(transcript_ids))
        .cte(recursive=True)
    )
    family = family.union(select(TranscriptRow.id).where(TranscriptRow.parent_id == family.c.id))
    query = select(EffectRow).where(
        col(EffectRow.transcript_id).in_(select(family.c.id)),
        EffectRow.role == EffectRole.CALL,
        EffectRow.effect_class != "read",
    )
    return db.exec(query.order_by(col(EffectRow.created_at))).all()


def newest(
    db: Session,
    principal: PrincipalId,
    profile: ProfileId | None = DEFAULT_PROFILE,
    *,
    state: EffectState | None,
    limit: int,
    after: Cursor | None = None,
    also: Sequence[EffectId] = (),
) -> Sequence[EffectRow]:
    """A page of effects, newest first: tool calls, and effects of any role that are in doubt.

    `also` names effects of other principals to list among them.
    """
    own = and_(EffectRow.principal == principal, in_reach(profile))
    query = select(EffectRow).join(RunRow)
    query = query.where(or_(own, col(EffectRow.id).in_(also)) if also else own)
    query = query.where(
        or_(EffectRow.role == EffectRole.CALL, EffectRow.state == EffectState.IN_DOUBT)
    )
    if state:
        query = query.where(EffectRow.state == state)
    return db.exec(newest_first(query, EffectRow.created_at, EffectRow.id, after, limit)).all()


def ruled_by(
    db: Session, principal: PrincipalId, *, limit: int, after: Cursor | None
) -> Sequence[EffectRow]:
    query = select(EffectRow).where(EffectRow.ruled_by == principal)
    return db.exec(newest_first(query, EffectRow.created_at, EffectRow.id, after, limit)).all()


def find(db: Session, principal: PrincipalId, prefix: str) -> EffectRow:
    matches = select(EffectRow).where(
        EffectRow.principal == principal, starts_with(EffectRow.id, prefix)
    )
    return only(db.exec(matches.limit(2)).all(), "effect", prefix, "perdure effects list")


def in_doubt_like(db: Session, effect: EffectRow, session_id: SessionId | None) -> EffectId | None:
    """Finds an in-doubt call of the same tool, in the same contract or session."""
    like = {"principal": effect.principal, "contract": effect.contract, "tool": effect.tool}
    query = _IN_DOUBT_IN_SESSION if session_id else _IN_DOUBT
    found = db.connection().execute(query, like | {"session": session_id}).scalar()
    return EffectId(found) if found else None


def ruled_unsent(db: Session, since: datetime, until: datetime) -> Sequence[EffectRow]:
    """Notifications that a person ruled undelivered in this period, and that await a retry."""
    query = select(EffectRow).where(
        EffectRow.state == EffectState.FAILED,
        EffectRow.role == EffectRole.DELIVERY,
        col(EffectRow.may_retry)
        & col(EffectRow.token).is_(None)
        & col(EffectRow.ruled_by).is_not(None),
        col(EffectRow.settled_at).between(since, until),
    )
    return db.exec(query).all()


def holder_of(db: Session, once_key: str, *, besides: EffectId | None = None) -> EffectRow | None:
    """The latest effect that holds a `once_per` key. One that was undone holds it no longer."""
    holding = [state for state in EffectState if state.stands or state.is_unsettled]
    query = select(EffectRow).where(
        EffectRow.once_key == once_key,
        col(EffectRow.repeat_of).is_(None),
        col(EffectRow.state).in_(holding),
    )
    if besides:
        query = query.where(EffectRow.id != besides)
    return db.exec(query.order_by(col(EffectRow.claimed_at).desc()).limit(1)).first()


def open_undo(db: Session, effect_id: EffectId) -> EffectRow | None:
    """An undo of the effect that may or may not have happened."""
    undos = db.exec(select(EffectRow).where(EffectRow.undoes == effect_id))
    return next((undo for undo in undos if undo.state.is_unsettled), None)


def approvals(
    db: Session, principal: PrincipalId, *, prefix: str | None = None, run_id: RunId | None = None
) -> Sequence[tuple[ApprovalRow, EffectRow]]:
    """The approvals that the principal asked for or may answer.

    With `prefix`, it returns those whose id matches. Without, it returns the pending ones.
    """
    query = _approvals_of(principal)
    if prefix is None:
        query = query.where(ApprovalRow.state == ApprovalState.PENDING)
    else:
        query = query.where(starts_with(ApprovalRow.id, prefix))
    if run_id:
        query = query.where(EffectRow.run_id == run_id)
    return db.exec(query.order_by(col(EffectRow.created_at))).all()


def answered_approvals(
    db: Session, principal: PrincipalId, *, limit: int, after: Cursor | None
) -> Sequence[tuple[ApprovalRow, EffectRow]]:
    """A page of those that a person has answered, the latest answer first."""
    at: Any = ApprovalRow.answered_at
    query = _approvals_of(principal).where(at.is_not(None))
    return db.exec(newest_first(query, at, ApprovalRow.id, after, limit)).all()


def _approvals_of(principal: PrincipalId) -> Select[ApprovalRow, EffectRow]:
    return (
        select(ApprovalRow, EffectRow)
        .join(EffectRow, col(EffectRow.id) == ApprovalRow.effect_id)
        .where(or_(EffectRow.principal == principal, ApprovalRow.approver == principal))
    )


def latest_grant(
    db: Session, principal: PrincipalId, contract: str | None, tool: str
) -> GrantDecision | None:
    scope = {"principal": principal, "contract": contract, "tool": tool}
    row = db.connection().execute(_LATEST_GRANT, scope).first()
    return GrantDecision(*row) if row else None


def tools_ever_granted(db: Session, principal: PrincipalId, contract: str) -> set[str]:
    """The tools that have ever been granted or revoked for this contract."""
    applies = or_(GrantRow.contract == contract, col(GrantRow.contract).is_(None))
    return set(db.exec(select(GrantRow.tool).where(GrantRow.principal == principal, applies)))


def grants(db: Session, principal: PrincipalId) -> Sequence[GrantRow]:
    """The principal's grants and revocations, oldest first."""
    query = select(GrantRow).where(GrantRow.principal == principal)
    return db.exec(query.order_by(col(GrantRow.serial))).all()
