"""Queries about the messages sent to chat services."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import Enum, auto

from sqlmodel import Session, col, select

from perdure.core.clock import now
from perdure.core.ids import OWNER, PrincipalId, RunId, derived_id
from perdure.store.database import take_turns
from perdure.store.tables.posts import DRAFT, PostRow, PostState


class PostClaim(Enum):
    FIRST = auto()
    AGAIN = auto()
    """The message may have been sent, but the service drops a duplicate by its key."""
    SPENT = auto()
    """The message was sent, or may have been, and must not be sent again."""


def id_of(channel: str, chat: str, key: str) -> str:
    return derived_id(channel, chat, key)


def parts(db: Session, post_id: str) -> dict[int, PostRow]:
    rows = db.exec(select(PostRow).where(PostRow.id == post_id).order_by(col(PostRow.part)))
    return {row.part: row for row in rows}


def claim(db: Session, wanted: PostRow, keyed_for: timedelta | None) -> tuple[PostClaim, PostRow]:
    take_turns(db, f"post {wanted.id}")
    row = db.get(PostRow, (wanted.id, wanted.part))
    if row is None or row.state is PostState.UNSENT:
        return PostClaim.FIRST, db.merge(wanted)
    if row.state is PostState.CLAIMED and keyed_for and now() - row.claimed_at < keyed_for:
        return PostClaim.AGAIN, row
    return PostClaim.SPENT, row


def release(db: Session, post_id: str, part: int) -> None:
    """Records a part as unsent, after the service has rejected it."""
    take_turns(db, f"post {post_id}")
    row = db.get_one(PostRow, (post_id, part))
    if row.state is PostState.CLAIMED:
        row.state = PostState.UNSENT


def reset_unconfirmed(db: Session, run_id: RunId, key: str, before: datetime) -> None:
    """Records unconfirmed parts as unsent, after a person has ruled that they did not arrive."""
    chats = select(PostRow.channel, PostRow.chat).where(PostRow.run_id == run_id).distinct()
    for channel, chat in db.exec(chats).all():
        take_turns(db, f"post {(post_id := id_of(channel, chat, key))}")
        for row in parts(db, post_id).values():
            if row.state is PostState.CLAIMED and row.claimed_at < before:
                row.state = PostState.UNSENT


def record(db: Session, post: PostRow, message_id: str) -> None:
    take_turns(db, f"post {post.id}")
    row = db.get(PostRow, (post.id, post.part)) or db.merge(post)
    if row.state is not PostState.DELETED:
        row.state, row.message_id = PostState.SENT, message_id


def record_failure(db: Session, first_part: PostRow, failure: str) -> None:
    """Records why a message was given up, on its first part that is not known to be sent."""
    take_turns(db, f"post {first_part.id}")
    rows = [row for row in parts(db, first_part.id).values() if row.part != DRAFT]
    unsent = (row for row in rows if row.message_id is None)
    if row := next(unsent, rows[-1] if rows else None):
        row.failure = row.failure or failure
    else:
        first_part.state, first_part.failure = PostState.UNSENT, failure
        db.add(first_part)


def failed(db: Session, principal: PrincipalId, since: datetime) -> Sequence[PostRow]:
    """The messages that were given up, newest first. The owner gets everybody's."""
    query = select(PostRow).where(col(PostRow.failure).is_not(None), PostRow.claimed_at >= since)
    if principal != OWNER:
        query = query.where(PostRow.principal == principal)
    return db.exec(query.order_by(col(PostRow.claimed_at).desc())).all()


def mark_deleted(db: Session, post_id: str, message_id: str) -> None:
    take_turns(db, f"post {post_id}")
    for row in parts(db, post_id).values():
        if row.message_id == message_id:
            row.state = PostState.DELETED


def has_unconfirmed(db: Session, channel: str, chat: str, since: datetime, until: datetime) -> bool:
    """Whether a message that was claimed between those times has no id yet."""
    query = select(PostRow).filter_by(channel=channel, chat=chat, message_id=None)
    recent = col(PostRow.claimed_at).between(since, until)
    return db.exec(query.where(PostRow.state == PostState.CLAIMED, recent)).first() is not None


def with_message(db: Session, channel: str, chat: str, message_id: str) -> PostRow | None:
    query = select(PostRow).filter_by(channel=channel, chat=chat, message_id=message_id)
    return db.exec(query.order_by(col(PostRow.part).desc())).first()
