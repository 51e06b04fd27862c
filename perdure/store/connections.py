"""Queries about connections, and about the runs that wait for a sign-in."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlmodel import Session, col, select

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, ProfileId, RunId
from perdure.store.database import take_turns
from perdure.store.tables.connections import ConnectionRecordRow, ConnectionRow, ConnectionWaitRow


def get(db: Session, principal: PrincipalId, name: str) -> ConnectionRow | None:
    return db.get(ConnectionRow, (principal, name))


def lock(db: Session, principal: PrincipalId, name: str) -> None:
    take_turns(db, f"connection {principal} {name}")


def holder_of(db: Session, key: str) -> tuple[PrincipalId, str] | None:
    """The principal and the name of the connection that has a record under this key."""
    row = db.exec(select(ConnectionRecordRow).where(ConnectionRecordRow.key == key)).first()
    return (row.principal, row.name) if row else None


def sign_in(
    db: Session, principal: PrincipalId, name: str, kind: str, profile: ProfileId, key_id: str
) -> None:
    lock(db, principal, name)
    row = get(db, principal, name) or ConnectionRow(principal=principal, name=name, kind=kind)
    row.kind, row.profile, row.key_id, row.signed_in_at = kind, profile, key_id, now()
    row.problem = row.link = row.link_made_at = row.link_sent_by = None
    db.add(row)


def lapse(
    db: Session, principal: PrincipalId, name: str, profile: ProfileId, problem: str, at: datetime
) -> bool:
    """Records that the connection needs a sign-in. False if there has been one since `at`."""
    lock(db, principal, name)
    row = get(db, principal, name)
    if row and row.signed_in_at and row.signed_in_at > at:
        return False
    row = row or ConnectionRow(principal=principal, name=name, kind="", profile=profile)
    row.problem = row.problem or problem
    db.add(row)
    return True


def set_link(db: Session, seen: ConnectionRow, link: str) -> None:
    if row := _if_unchanged(db, seen):
        row.link, row.link_made_at, row.link_sent_by = link, now(), None


def choose_sender(db: Session, seen: ConnectionRow, run_id: RunId) -> bool:
    """False if another worker has chosen one meanwhile, or there is nothing to send any more."""
    if row := _if_unchanged(db, seen):
        row.link_sent_by = run_id
    return row is not None


def _if_unchanged(db: Session, seen: ConnectionRow) -> ConnectionRow | None:
    lock(db, seen.principal, seen.name)
    row = get(db, seen.principal, seen.name)
    return row if row and row.model_dump() == seen.model_dump() else None


def of(db: Session, principal: PrincipalId | None = None) -> Sequence[ConnectionRow]:
    """The principal's connections, or everyone's."""
    query = select(ConnectionRow).order_by(ConnectionRow.name)
    return db.exec(query.where(ConnectionRow.principal == principal) if principal else query).all()


def waits(db: Session) -> Sequence[ConnectionWaitRow]:
    """The oldest first."""
    return db.exec(select(ConnectionWaitRow).order_by(col(ConnectionWaitRow.since))).all()


def waits_of(db: Session, run_id: RunId) -> Sequence[ConnectionWaitRow]:
    return db.exec(select(ConnectionWaitRow).where(ConnectionWaitRow.run_id == run_id)).all()


def delete_records(db: Session, principal: PrincipalId, name: str, prefix: str = "") -> None:
    table = ConnectionRecordRow
    own = (col(table.principal) == principal) & (col(table.name) == name)
    db.exec(sa.delete(table).where(own, col(table.key).startswith(prefix)))


def delete(db: Session, principal: PrincipalId, name: str) -> None:
    """While runs wait for it, it stays listed as one that nobody has signed in to."""
    lock(db, principal, name)
    delete_records(db, principal, name)
    if row := get(db, principal, name):
        db.delete(row)
        db.flush()
        if any((wait.principal, wait.name) == (principal, name) for wait in waits(db)):
            lapse(db, principal, name, row.profile, "it was removed while runs wait for it", now())


def waited_for(db: Session, run_id: RunId) -> list[ConnectionRow]:
    rows = (get(db, wait.principal, wait.name) for wait in waits_of(db, run_id))
    return [row for row in rows if row and row.problem]
