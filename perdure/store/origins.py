"""Queries about where text came from. Whoever adds a row holds the lock of its run or session."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlmodel import Session, col, func, select

from perdure.core.ids import PrincipalId, RunId, SessionId, TranscriptId
from perdure.store.database import take_turns
from perdure.store.tables import Effect, Origin, Run, Transcript, UntrustedFile


def add(db: Session, *rows: Origin) -> None:
    for row in rows:
        if row.untrusted or row.links or row.trusted_text:
            its = Origin.transcript_id == row.transcript_id
            row.number = (db.exec(select(func.max(Origin.number)).where(its)).one() or 0) + 1
            db.add(row)
            db.flush()


def of(db: Session, transcript_id: TranscriptId) -> Sequence[Origin]:
    query = select(Origin).where(Origin.transcript_id == transcript_id)
    return db.exec(query.order_by(col(Origin.number))).all()


def copy(db: Session, old: TranscriptId, new: TranscriptId, up_to_step: int) -> None:
    for row in of(db, old):
        if row.seen_from <= up_to_step:
            db.add(Origin.model_validate(row, update={"transcript_id": new}))
    db.flush()


def lineage(db: Session, transcript_id: TranscriptId) -> list[TranscriptId]:
    """An agent, then the one that sent it, and so on up."""
    line = [transcript_id]
    while parent := db.scalar(select(Transcript.parent_id).where(Transcript.id == line[-1])):
        line.append(TranscriptId(parent))
    return line


def first_untrusted(db: Session, where: Any) -> Origin | None:
    query = select(Origin).where(where, col(Origin.untrusted).is_not(None))
    return db.exec(query.order_by(col(Origin.created_at)).limit(1)).first()


def changes_made(db: Session, run_id: RunId, session_id: SessionId | None) -> Sequence[Any]:
    """The tool, arguments and time of each call that a run, or its session, has begun."""
    runs = select(Run.id).where(Run.session_id == session_id) if session_id else [run_id]
    query = select(Effect.tool, Effect.arguments, Effect.claimed_at).where(
        col(Effect.run_id).in_(runs),
        col(Effect.claimed_at).is_not(None),
        Effect.effect_class != "read",
    )
    return db.exec(query).all()


def keep_files(db: Session, principal: PrincipalId, digests: Mapping[str, str]) -> None:
    take_turns(db, f"untrusted files of {principal}")
    for key, digest in digests.items():
        db.merge(UntrustedFile(principal=principal, path_key=key, digest=digest))


def file_digests(db: Session, principal: PrincipalId, keys: Iterable[str]) -> dict[str, str]:
    query = select(UntrustedFile.path_key, UntrustedFile.digest).where(
        UntrustedFile.principal == principal, col(UntrustedFile.path_key).in_(list(keys))
    )
    return dict(db.exec(query).all())
