"""Queries about paired accounts, and the codes that unknown ones are given."""

import secrets
from collections.abc import Sequence
from datetime import timedelta

from sqlmodel import Session, col, delete, select

from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId
from perdure.store.database import take_turns
from perdure.store.tables.pairings import (
    ChatBindingRow,
    PairingRequestRow,
    PairingRow,
    PendingReplyRow,
)

CODE_LASTS = timedelta(hours=1)
RESEND_CODE_AFTER = timedelta(minutes=10)
MOST_REQUESTS = 20
"""The most unexpired pairing requests that one channel can have."""

_CODE_ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"
_CODE_LENGTH = 8


def of_account(db: Session, channel: str, account: str) -> PairingRow | None:
    query = select(PairingRow).where(PairingRow.channel == channel, PairingRow.account == account)
    return db.exec(query).first()


def of_principal(db: Session, principal: PrincipalId) -> Sequence[PairingRow]:
    query = select(PairingRow).where(PairingRow.principal == principal)
    return db.exec(query.order_by(col(PairingRow.created_at))).all()


def everyone(db: Session) -> Sequence[PairingRow]:
    return db.exec(select(PairingRow).order_by(col(PairingRow.created_at))).all()


def hold(db: Session, pairing_id: str) -> None:
    """Locks the pairing until the transaction ends, so that no turn starts after it is revoked."""
    take_turns(db, f"pairing {pairing_id}", shared=True)
    if db.get(PairingRow, pairing_id) is None:
        raise UsageError("This account is no longer paired.")


def is_confined(db: Session, pairing_id: str | None) -> bool:
    """Whether the sender of a turn has only some tools. One whose pairing has no row does."""
    pairing = db.get(PairingRow, pairing_id) if pairing_id else None
    return bool(pairing_id) and (pairing is None or pairing.tools is not None)


def remove(db: Session, pairing_id: str) -> None:
    take_turns(db, f"pairing {pairing_id}")
    db.exec(delete(PairingRow).where(col(PairingRow.id) == pairing_id))
    db.exec(delete(ChatBindingRow).where(col(ChatBindingRow.pairing) == pairing_id))
    db.exec(delete(PendingReplyRow).where(col(PendingReplyRow.pairing) == pairing_id))


def pairing_requests(db: Session) -> Sequence[PairingRequestRow]:
    query = select(PairingRequestRow).where(PairingRequestRow.expires_at > now())
    return db.exec(query.order_by(col(PairingRequestRow.expires_at))).all()


def pairing_request(
    db: Session, channel: str, account: str, name: str, chat: str, key: str
) -> str | None:
    """The pairing code to send in reply to the message `key`, or None if no reply is due."""
    take_turns(db, "knocks")
    db.exec(delete(PairingRequestRow).where(col(PairingRequestRow.expires_at) <= now()))
    if of_account(db, channel, account):
        return None
    if known := db.get(PairingRequestRow, (channel, account)):
        if known.told_at + RESEND_CODE_AFTER <= now():
            known.told_at, known.told_for = now(), key
        return known.code if known.told_for == key else None
    if sum(each.channel == channel for each in pairing_requests(db)) >= MOST_REQUESTS:
        return None
    code = "".join(secrets.choice(_CODE_ALPHABET) for _ in range(_CODE_LENGTH))
    db.add(
        PairingRequestRow(
            channel=channel,
            account=account,
            name=name,
            chat=chat,
            code=code,
            expires_at=now() + CODE_LASTS,
            told_at=now(),
            told_for=key,
        )
    )
    return code


def find_pairing_request(db: Session, typed: str) -> PairingRequestRow | None:
    """Finds a request by its code, whose case, spaces and hyphens are ignored."""
    code = "".join(typed.replace("-", " ").upper().split())
    return next((each for each in pairing_requests(db) if each.code == code), None)


def take_pairing_request(db: Session, typed: str) -> PairingRequestRow | None:
    """Finds a request by its code, and deletes it."""
    take_turns(db, "knocks")
    if found := find_pairing_request(db, typed):
        db.delete(found)
    return found
