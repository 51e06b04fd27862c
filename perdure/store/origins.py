"""Queries about where text came from. Whoever adds a row holds the lock of its run or session."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import Session, and_, col, func, or_, select

from perdure.core.ids import PrincipalId, RunId, SessionId, TranscriptId
from perdure.store.database import take_turns
from perdure.store.tables import EffectRow, OriginRow, RunRow, TranscriptRow, UntrustedFileRow

# These run at every step, and are built once.
_PARENT = select(TranscriptRow.parent_id).where(TranscriptRow.id == bindparam("of"))
_UNTRUSTED = (
    select(OriginRow)
    .where(col(OriginRow.untrusted).is_not(None))
    .order_by(col(OriginRow.created_at))
    .limit(1)
)


def seen_by(agent: Any, step: Any, parents: Any) -> Any:
    """Matches what an agent had read by a step, and all that its parents have."""
    own = and_(OriginRow.transcript_id == agent, OriginRow.seen_from <= step)
    return or_(own, col(OriginRow.transcript_id).in_(parents))


_UNTRUSTED_SEEN = _UNTRUSTED.where(
    seen_by(bindparam("agent"), bindparam("step"), bindparam("parents", expanding=True))
)


def add(db: Session, *rows: OriginRow) -> None:
    for row in rows:
        if row.untrusted or row.links or row.trusted_text:
            of_transcript = OriginRow.transcript_id == row.transcript_id
            row.number = (
                db.exec(select(func.max(OriginRow.number)).where(of_transcript)).one() or 0
            ) + 1
            db.add(row)
            db.flush()


def of(db: Session, transcript_id: TranscriptId) -> Sequence[OriginRow]:
    query = select(OriginRow).where(OriginRow.transcript_id == transcript_id)
    return db.exec(query.order_by(col(OriginRow.number))).all()


def copy(db: Session, old: TranscriptId, new: TranscriptId, up_to_step: int) -> None:
    for row in of(db, old):
        if row.seen_from <= up_to_step:
            db.add(OriginRow.model_validate(row, update={"transcript_id": new}))
    db.flush()


def lineage(db: Session, transcript_id: TranscriptId) -> list[TranscriptId]:
    """The transcript ids of an agent, its parent, and so on up to the run's own agent."""
    line = [transcript_id]
    while parent := db.exec(_PARENT, params={"of": line[-1]}).first():
        line.append(TranscriptId(parent))
    return line


def first_untrusted(db: Session, where: Any) -> OriginRow | None:
    return db.exec(_UNTRUSTED.where(where)).first()


def first_untrusted_seen(
    db: Session, agent: TranscriptId, step: int, parents: Sequence[TranscriptId]
) -> OriginRow | None:
    values = {"agent": agent, "step": step, "parents": parents}
    return db.exec(_UNTRUSTED_SEEN, params=values).first()


def changes_made(db: Session, run_id: RunId, session_id: SessionId | None) -> Sequence[Any]:
    """The tool, arguments and time of each call that a run, or its session, has begun."""
    runs = select(RunRow.id).where(RunRow.session_id == session_id) if session_id else [run_id]
    query = select(EffectRow.tool, EffectRow.arguments, EffectRow.claimed_at).where(
        col(EffectRow.run_id).in_(runs),
        col(EffectRow.claimed_at).is_not(None),
        EffectRow.effect_class != "read",
    )
    return db.exec(query).all()


def keep_files(db: Session, principal: PrincipalId, digests: Mapping[str, str]) -> None:
    take_turns(db, f"untrusted files of {principal}")
    for key, digest in digests.items():
        db.merge(UntrustedFileRow(principal=principal, path_key=key, digest=digest))


def file_digests(db: Session, principal: PrincipalId, keys: Iterable[str]) -> dict[str, str]:
    query = select(UntrustedFileRow.path_key, UntrustedFileRow.digest).where(
        UntrustedFileRow.principal == principal, col(UntrustedFileRow.path_key).in_(list(keys))
    )
    return dict(db.exec(query).all())
