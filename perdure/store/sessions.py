"""Queries about conversations and their turns."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from sqlalchemy import bindparam, false, true
from sqlmodel import Session, col, select

from perdure.core.ids import PrincipalId, ProfileId, RunId, SessionId
from perdure.core.states import TurnKind
from perdure.store import effects
from perdure.store.runs import only, starts_with
from perdure.store.tables import EffectRow, RunRow, SessionRow, TranscriptRow, TurnRow

_LOCKED = (
    select(SessionRow)
    .where(SessionRow.id == bindparam("id"))
    .with_for_update()
    .execution_options(populate_existing=True)
)
_OF_SESSION = select(TurnRow).where(TurnRow.session_id == bindparam("session"))
_OPEN = _OF_SESSION.where(col(TurnRow.is_over) == false()).order_by(col(TurnRow.serial))
_AT = _OF_SESSION.where(TurnRow.serial == bindparam("serial"))
_SAID = _OF_SESSION.where(
    TurnRow.kind == TurnKind.SAY, col(TurnRow.first_step).is_not(None)
).order_by(col(TurnRow.serial).desc())
_MOST_UNDONE = 20

WEB_APP = "the web app"
"""How a turn's run, and so the model, names that place."""


def lock(db: Session, session_id: SessionId) -> SessionRow:
    """Locks the session until the transaction ends. Call this before locking any of its runs."""
    return db.exec(_LOCKED, params={"id": session_id}).one()


def find(db: Session, principal: PrincipalId, profile: ProfileId | None, prefix: str) -> SessionRow:
    """Finds a session by a prefix of its id. If `profile` is None, it looks in all profiles."""
    matches = select(SessionRow).where(
        SessionRow.principal == principal,
        SessionRow.profile == profile if profile else true(),
        starts_with(SessionRow.id, prefix),
    )
    return only(db.exec(matches.limit(2)).all(), "session", prefix, "perdure sessions list")


def newest(
    db: Session,
    principal: PrincipalId,
    profile: ProfileId,
    limit: int,
    workspace: Path | None = None,
) -> Sequence[SessionRow]:
    """The most recently updated sessions that are neither deleted nor empty."""
    query = select(SessionRow).where(
        SessionRow.principal == principal,
        SessionRow.profile == profile,
        SessionRow.workspace == str(workspace) if workspace else true(),
        ~col(SessionRow.is_deleted),
        SessionRow.next_step + SessionRow.turn_count > 1,
    )
    return db.exec(query.order_by(col(SessionRow.updated_at).desc()).limit(limit)).all()


def is_from_web_app(db: Session, run_id: str) -> bool:
    run = db.get(RunRow, run_id)
    return bool(run and run.session_id and run.woke.endswith(f" from {WEB_APP}"))


def open_turns(db: Session, session_id: SessionId) -> Sequence[TurnRow]:
    """The turn that is running, followed by those that are queued."""
    return db.exec(_OPEN, params={"session": session_id}).all()


def turns(db: Session, session_id: SessionId) -> Sequence[TurnRow]:
    return db.exec(_OF_SESSION.order_by(col(TurnRow.serial)), params={"session": session_id}).all()


def turn_at(db: Session, session_id: SessionId, serial: int) -> TurnRow | None:
    return db.exec(_AT, params={"session": session_id, "serial": serial}).first()


def last_said(db: Session, session_id: SessionId, besides: Sequence[RunId]) -> TurnRow | None:
    """The latest turn that the model still sees."""
    query = _SAID.where(~col(TurnRow.is_undone), col(TurnRow.run_id).not_in(besides)).limit(1)
    return db.exec(query, params={"session": session_id}).first()


def latest_said(db: Session, session_id: SessionId, count: int) -> list[TurnRow]:
    """The latest `count` finished turns that began with a user's message, oldest first."""
    query = _SAID.where(col(TurnRow.is_over)).limit(count)
    return list(db.exec(query, params={"session": session_id}))[::-1]


def taken_in_by(db: Session, turn: TurnRow) -> Sequence[TurnRow]:
    query = _OF_SESSION.where(TurnRow.serial > turn.serial, TurnRow.steered == turn.run_id)
    return db.exec(query.order_by(col(TurnRow.serial)), params={"session": turn.session_id}).all()


def hidden_just_before(db: Session, row: TranscriptRow, turn: TurnRow) -> list[TurnRow]:
    """The undone or refused turns that come directly before this one.

    The model does not see them.
    """
    hidden = {first for first, _ in row.taken_back}
    earlier = _SAID.where(TurnRow.serial < turn.serial).limit(_MOST_UNDONE)
    found = db.exec(earlier, params={"session": turn.session_id}).all()
    return list(takewhile(lambda each: each.first_step in hidden, found))


def effects_behind(db: Session, session_id: SessionId) -> list[EffectRow]:
    """A session's effects, preceded by those that its ancestors had made before it branched."""
    session = db.get_one(SessionRow, session_id)
    found = list(effects.of_transcripts(db, [session.transcript_id]))
    while origin := session.branched_from and db.get(SessionRow, session.branched_from):
        earlier = effects.of_transcripts(db, [origin.transcript_id])
        found[:0] = (effect for effect in earlier if effect.created_at <= session.created_at)
        session = origin
    return found


def turns_after(db: Session, run_id: str) -> list[str]:
    """The runs of the later turns in this turn's session."""
    turn = db.get_one(TurnRow, run_id)
    later = select(TurnRow.run_id).where(
        TurnRow.session_id == turn.session_id, TurnRow.serial > turn.serial
    )
    return list(db.exec(later))
