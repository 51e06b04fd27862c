"""Queries about connections, and about the runs that wait for a sign-in."""

import sqlalchemy as sa
from sqlmodel import Session, col, select

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, ProfileId
from perdure.store.database import take_turns
from perdure.store.tables.connections import ConnectionRecordRow, ConnectionRow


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
    row = get(db, principal, name) or ConnectionRow(principal=principal, name=name)
    row.kind, row.profile, row.key_id, row.signed_in_at = kind, profile, key_id, now()
    row.problem = row.lapsed_at = row.notified_at = None
    db.add(row)


def delete_records(db: Session, principal: PrincipalId, name: str, prefix: str = "") -> None:
    table = ConnectionRecordRow
    own = (col(table.principal) == principal) & (col(table.name) == name)
    db.exec(sa.delete(table).where(own, col(table.key).startswith(prefix)))


def delete(db: Session, principal: PrincipalId, name: str) -> None:
    lock(db, principal, name)
    delete_records(db, principal, name)
    if row := get(db, principal, name):
        db.delete(row)
