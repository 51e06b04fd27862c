"""Branches a session. A branch is a copy, so that it survives the deletion of its origin."""

from sqlmodel import Session, col, select

from perdure.core.errors import UsageError
from perdure.core.ids import ProfileId, RunId, SessionId, derived_id
from perdure.store import file_reads, origins, runs, search, sessions, transcript
from perdure.store.tables import (
    CompressionRow,
    OutputRow,
    RunRow,
    SessionRow,
    TranscriptRow,
    TurnRow,
)

_TURNS_COPIED = 20
_OF_A_RUN = {
    *("principal", "contract", "version_id", "model", "cause", "created_at", "ended_at"),
    *("status", "outcome", "report", "failure_layer", "reason", "inputs"),
}


def branch(
    db: Session, origin_id: SessionId, new_id: SessionId, profile: ProfileId | None = None
) -> SessionRow:
    """Creates a session that is a copy of the origin's finished turns.

    Under another `profile` it has that one's model, and its next turn writes a new system prompt.
    """
    origin = sessions.lock(db, origin_id)
    if made := db.get(SessionRow, new_id):
        return made
    if profile and sessions.open_turns(db, origin_id):
        raise UsageError("A turn is under way.", "Wait for it, or end it with /stop.")
    if origin.is_deleted or (origin.next_step == 1 and not profile):
        raise UsageError("This session has nothing to branch from.", "Wait for the first reply.")
    old, new = origin.transcript_id, transcript.id_for(new_id)
    own = {"id": new, "system": "", "tools": []} if profile else {"id": new}
    db.add(TranscriptRow.model_validate(db.get_one(TranscriptRow, old), update=own))
    db.flush()
    inherited = {"principal", "profile", "title", "workspace", "model", "tools_off", "next_step"}
    session = SessionRow(
        **origin.model_dump(include={*inherited, "host", "shared_in"}),
        id=new_id,
        transcript_id=new,
        branched_from=origin_id,
    )
    if profile:
        session.profile, session.model = profile, None
    db.add(session)
    entries = [each for each in transcript.since(db, old, 0) if each.step < origin.next_step]
    for each in entries:
        transcript.add(db, new, *each)
    file_reads.copy(db, old, new, origin.next_step)
    origins.copy(db, old, new, origin.next_step - 1)
    for compression in transcript.compressions(db, old):
        copy = CompressionRow.model_validate(compression, update={"transcript_id": new})
        copy.is_void |= compression.at_step > origin.next_step
        db.add(copy)
    for output in db.exec(select(OutputRow).where(col(OutputRow.transcript_id) == old)).all():
        db.add(OutputRow.model_validate(output, update={"transcript_id": new}))
    db.flush()
    for turn in sessions.latest_said(db, origin_id, _TURNS_COPIED):
        _copy_turn(db, turn, session)
    search.index(db, session, entries)
    return session


def _copy_turn(db: Session, turn: TurnRow, session: SessionRow) -> None:
    """Copies a turn, so the branch can show and undo it.

    Spend and effects stay with the original.
    """
    session.turn_count += 1
    run_id = RunId(derived_id(session.id, turn.run_id))
    copied = runs.get(db, turn.run_id).model_dump(include=_OF_A_RUN)
    copied["profile"] = session.profile
    db.add(RunRow(**copied, id=run_id, session_id=session.id, woke="copied into a branch"))
    db.flush()
    own = {"run_id": run_id, "session_id": session.id, "serial": session.turn_count}
    db.add(TurnRow.model_validate(turn, update=own | {"copy_of": turn.copy_of or turn.run_id}))
