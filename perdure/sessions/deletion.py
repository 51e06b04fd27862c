"""Deletes a session's rows, in steps that are each safe to interrupt and repeat.

The session's own row is deleted last, so that an interrupted deletion can still be found and
finished.
"""

from collections import defaultdict
from datetime import date, timedelta

from sqlalchemy import ColumnElement, delete, or_, update
from sqlmodel import Session, SQLModel, col, select

from perdure.core.clock import now
from perdure.core.ids import RunId, SessionId, TranscriptId, derived_id, random_id
from perdure.core.states import RunCause, RunStatus
from perdure.sessions import inbox
from perdure.store import search
from perdure.store.database import take_turns
from perdure.store.tables import (
    ApprovalRow,
    AttemptRow,
    CheckResultRow,
    CompressionRow,
    EffectRow,
    EntryRow,
    EventRow,
    FileReadRow,
    GrantRow,
    OriginRow,
    OutputRow,
    RunRow,
    SessionRow,
    SourceSnapshotRow,
    TranscriptRow,
    TurnRow,
)

_LONGEST_PERIOD = timedelta(days=32)
_NO_SESSION = SessionId("deleted")


def begin(db: Session, session_id: SessionId) -> list[RunRow]:
    """Closes the session to messages and searches, and stops its turns.

    Returns the runs to wake.
    """
    if (session := _lock(db, session_id)) is None:
        return []
    session.is_deleted = True
    return inbox.stop(db, session_id)


def agents(db: Session, session_id: SessionId) -> dict[RunId, list[TranscriptId]]:
    """The sub-agents of each of its turns."""
    query = (
        select(RunRow.id, TranscriptRow.id)
        .outerjoin(TranscriptRow)
        .where(RunRow.session_id == session_id)
    )
    found: dict[RunId, list[TranscriptId]] = {}
    for run_id, agent in db.exec(query):
        found.setdefault(RunId(run_id), []).extend([TranscriptId(agent)] if agent else [])
    return found


def empty(db: Session, session_id: SessionId) -> None:
    """Deletes the session's messages, runs and effects. Its turns must be over."""
    if (session := _lock(db, session_id)) is None:
        return
    runs = select(RunRow.id).where(RunRow.session_id == session_id)
    # A late activity locks its run before it writes, and will then find that the run is gone.
    db.exec(runs.with_for_update()).all()
    _keep_spend(db, session_id)
    search.forget(db, session)
    of_agents = col(TranscriptRow.run_id).in_(runs)
    transcripts = select(TranscriptRow.id).where(
        or_(of_agents, col(TranscriptRow.id) == session.transcript_id)
    )
    effects = select(EffectRow.id).where(col(EffectRow.run_id).in_(runs))
    _remove(db, ApprovalRow, col(ApprovalRow.effect_id).in_(effects))
    for part in (EntryRow, FileReadRow, OriginRow, OutputRow, CompressionRow):
        _remove(db, part, col(part.transcript_id).in_(transcripts))
    for table in (
        EffectRow,
        EventRow,
        AttemptRow,
        CheckResultRow,
        SourceSnapshotRow,
        TurnRow,
        TranscriptRow,
    ):
        _remove(db, table, col(table.run_id).in_(runs))
    db.connection().execute(
        update(TurnRow).where(col(TurnRow.copy_of).in_(runs)).values(copy_of=None)
    )
    _remove(db, RunRow, col(RunRow.session_id) == session_id)
    _remove(db, GrantRow, col(GrantRow.session_id) == session_id)
    own = db.get_one(TranscriptRow, session.transcript_id)
    own.system, own.tools, own.todo = "", [], []
    session.title, session.next_step = "", 1


def finish(db: Session, session_id: SessionId) -> None:
    if session := _lock(db, session_id):
        _remove(db, SessionRow, col(SessionRow.id) == session_id)
        _remove(db, TranscriptRow, col(TranscriptRow.id) == session.transcript_id)


def _keep_spend(db: Session, session_id: SessionId) -> None:
    """Moves the session's daily spend to a placeholder run, so period budgets still count it."""
    recent = select(AttemptRow).join(RunRow).where(RunRow.session_id == session_id)
    by_day: dict[tuple[date, bool], list[AttemptRow]] = defaultdict(list)
    for attempt in db.exec(recent.where(AttemptRow.created_at >= now() - _LONGEST_PERIOD)):
        by_day[attempt.created_at.astimezone().date(), attempt.usage_unknown].append(attempt)
    for attempts in by_day.values():
        total = AttemptRow(
            id=random_id(),
            run_id=_placeholder_run(db, db.get_one(RunRow, attempts[0].run_id)),
            purpose="deleted",
            input_tokens=sum(each.input_tokens for each in attempts),
            output_tokens=sum(each.output_tokens for each in attempts),
            micro_usd=sum(each.micro_usd for each in attempts),
            created_at=max(each.created_at for each in attempts),
            charged=True,
            usage_unknown=attempts[0].usage_unknown,
        )
        db.add(total)
    db.flush()


def _placeholder_run(db: Session, like: RunRow) -> RunId:
    run_id = RunId(derived_id(_NO_SESSION, like.principal, like.profile))
    take_turns(db, run_id)
    if db.get(RunRow, run_id) is None:
        run = RunRow(
            **like.model_dump(include={"principal", "profile", "contract", "version_id"}),
            id=run_id,
            session_id=_NO_SESSION,
            cause=RunCause.MESSAGE,
            woke="kept for the spend of deleted sessions",
            status=RunStatus.SKIPPED,
            outcome=RunStatus.SKIPPED,
            ended_at=now(),
        )
        db.add(run)
        db.flush()
    return run_id


def _lock(db: Session, session_id: SessionId) -> SessionRow | None:
    """Locks the session. Returns None if another deletion has already removed it."""
    return db.get(SessionRow, session_id, with_for_update=True, populate_existing=True)


def _remove(db: Session, table: type[SQLModel], where: ColumnElement[bool]) -> None:
    db.connection().execute(delete(table).where(where))
