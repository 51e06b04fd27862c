"""The lease on a chat channel. Only its holder listens, and updates the channel's state."""

from collections.abc import Callable
from datetime import timedelta

from sqlmodel import Session

from perdure.core.clock import now
from perdure.store.database import take_turns
from perdure.store.tables.pairings import ChannelLeaseRow

LEASE = timedelta(seconds=30)

IsGone = Callable[[str], bool]


def is_held(row: ChannelLeaseRow | None, is_gone: IsGone) -> bool:
    return bool(row and row.holder and row.expires_at > now() and not is_gone(row.holder))


def is_free(db: Session, channel: str, is_gone: IsGone) -> bool:
    return not is_held(db.get(ChannelLeaseRow, channel), is_gone)


def claim(db: Session, channel: str, holder: str, is_gone: IsGone) -> bool:
    """Takes the lease or renews it."""
    take_turns(db, f"listener {channel}")
    row = db.get(ChannelLeaseRow, channel) or ChannelLeaseRow(channel=channel)
    if row.holder != holder:
        if is_held(row, is_gone):
            return False
        row.holder, row.is_connected, row.problem, row.since = holder, False, None, now()
    row.expires_at = now() + LEASE
    db.add(row)
    return True


def release(db: Session, channel: str, holder: str) -> None:
    if row := _own(db, channel, holder):
        row.holder, row.is_connected, row.problem, row.since = None, False, None, now()


def begin(db: Session, channel: str, holder: str, bot: str) -> str | None:
    """Returns the saved cursor. If the bot has changed it is reset, as it would skip messages."""
    row = _own(db, channel, holder)
    if row and row.bot != bot:
        row.bot, row.cursor = bot, None
    return row.cursor if row else None


def advance(db: Session, channel: str, holder: str, cursor: str) -> None:
    if row := _own(db, channel, holder):
        row.cursor = cursor


def report(db: Session, channel: str, holder: str, problem: str | None) -> None:
    """Records the channel's connection state. A `problem` of None means that it is connected."""
    if row := _own(db, channel, holder):
        if row.is_connected != (problem is None):
            row.since = now()
        row.is_connected, row.problem = problem is None, problem


def _own(db: Session, channel: str, holder: str) -> ChannelLeaseRow | None:
    take_turns(db, f"listener {channel}")
    row = db.get(ChannelLeaseRow, channel)
    return row if row and row.holder == holder else None
