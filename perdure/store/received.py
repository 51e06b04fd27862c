"""Queries about messages from chat services, and the replies that are still to be sent."""

from collections.abc import Sequence
from datetime import timedelta

from sqlmodel import Session, col, delete, false, select, update

from perdure.core.clock import now
from perdure.core.ids import RunId, SessionId
from perdure.core.messages import JsonObject
from perdure.store.database import take_turns
from perdure.store.tables.pairings import (
    ChatBindingRow,
    InboundMessageRow,
    PairingRequestRow,
    PairingRow,
    PendingReplyRow,
)

KEYS_KEPT = timedelta(days=90)


def add(db: Session, message: InboundMessageRow) -> None:
    take_turns(db, message.key)
    if not has(db, message.key):
        db.add(message)


def has(db: Session, key: str) -> bool:
    return bool(db.exec(select(InboundMessageRow.key).where(InboundMessageRow.key == key)).first())


def get(db: Session, key: str) -> InboundMessageRow:
    return db.exec(select(InboundMessageRow).where(InboundMessageRow.key == key)).one()


def unhandled(db: Session, channel: str) -> Sequence[InboundMessageRow]:
    query = select(InboundMessageRow).where(
        InboundMessageRow.channel == channel,
        col(InboundMessageRow.is_handled) == false(),
    )
    return db.exec(query.order_by(col(InboundMessageRow.serial))).all()


def rewrite(db: Session, key: str, body: JsonObject) -> None:
    still_open = col(InboundMessageRow.key) == key, col(InboundMessageRow.is_handled) == false()
    db.exec(update(InboundMessageRow).where(*still_open).values(body=body))


def finish(db: Session, key: str, binding: ChatBindingRow | None = None) -> None:
    """Records the message as handled, and saves the chat's binding in the same transaction.

    A message that is handled again after a crash thus starts from the same session.
    """
    db.exec(
        update(InboundMessageRow)
        .where(col(InboundMessageRow.key) == key)
        .values(is_handled=True, body={})
    )
    if binding and db.get(PairingRow, binding.pairing):
        binding.updated_at = now()
        db.merge(binding)


def prune(db: Session) -> None:
    old = col(InboundMessageRow.created_at) < now() - KEYS_KEPT
    db.exec(delete(InboundMessageRow).where(old, col(InboundMessageRow.is_handled)))
    db.exec(delete(PairingRequestRow).where(col(PairingRequestRow.expires_at) <= now()))


def sessions_awaiting_reply(db: Session, channel: str) -> Sequence[SessionId]:
    query = (
        select(col(PendingReplyRow.session_id)).where(PendingReplyRow.channel == channel).distinct()
    )
    return db.connection().scalars(query).all()


def first_pending_reply(db: Session, channel: str, session_id: SessionId) -> PendingReplyRow | None:
    query = select(PendingReplyRow).where(
        PendingReplyRow.channel == channel, PendingReplyRow.session_id == session_id
    )
    return db.exec(query.order_by(col(PendingReplyRow.serial)).limit(1)).first()


def settle(db: Session, run_id: RunId) -> None:
    db.exec(delete(PendingReplyRow).where(col(PendingReplyRow.run_id) == run_id))
