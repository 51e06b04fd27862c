"""Queries about memory notes."""

from collections.abc import Sequence

from sqlmodel import Session, col, delete, select

from perdure.core.ids import PrincipalId, ProfileId
from perdure.store.database import take_turns
from perdure.store.runs import only, starts_with
from perdure.store.tables.memory import NoteRow, NoteVersionRow


def lock(db: Session, principal: PrincipalId, profile: ProfileId) -> None:
    """Locks a profile's notes for the transaction, so that two writers cannot exceed a limit."""
    take_turns(db, f"notes in {profile} of {principal}")


def of(
    db: Session, principal: PrincipalId, profile: ProfileId, target: str | None = None
) -> Sequence[NoteRow]:
    """A principal's notes in a profile, sorted by target and then oldest first."""
    query = select(NoteRow).where(NoteRow.principal == principal, NoteRow.profile == profile)
    if target:
        query = query.where(NoteRow.target == target)
    return db.exec(
        query.order_by(col(NoteRow.target), col(NoteRow.created_at), col(NoteRow.id))
    ).all()


def get(db: Session, principal: PrincipalId, profile: ProfileId, note_id: str) -> NoteRow | None:
    query = select(NoteRow).where(NoteRow.principal == principal, NoteRow.profile == profile)
    return db.exec(query.where(NoteRow.id == note_id)).first()


def find(db: Session, principal: PrincipalId, profile: ProfileId, prefix: str) -> NoteRow:
    matches = select(NoteRow).where(
        NoteRow.principal == principal, NoteRow.profile == profile, starts_with(NoteRow.id, prefix)
    )
    return only(db.exec(matches.limit(2)).all(), "note", prefix, "perdure memory list")


def version(
    db: Session, principal: PrincipalId, profile: ProfileId, version_id: str
) -> NoteVersionRow | None:
    query = select(NoteVersionRow).filter_by(id=version_id, principal=principal, profile=profile)
    return db.exec(query).first()


def forget_profile(db: Session, profile: ProfileId) -> None:
    """Deletes the notes of all principals in a profile that is being deleted."""
    db.exec(delete(NoteRow).where(col(NoteRow.profile) == profile))
    db.exec(delete(NoteVersionRow).where(col(NoteVersionRow.profile) == profile))
