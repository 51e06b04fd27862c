"""How a message enters a session, and what it does to a turn that is under way."""

from enum import StrEnum
from typing import NamedTuple

from sqlmodel import Session

from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import RunId, SessionId, short
from perdure.core.labels import one_line
from perdure.core.messages import Image, JsonObject, Message, Text
from perdure.core.states import RunStatus, TurnKind
from perdure.effects import lifecycle
from perdure.policy.provenance import text_origins
from perdure.store import events, runs, sessions, transcript
from perdure.store.tables import ContractVersionRow, RunRow, SessionRow, TranscriptRow, TurnRow

MOST_WAITING = 50


class BusyMode(StrEnum):
    """What a message does to a turn that is under way."""

    INTERRUPT = "interrupt"
    QUEUE = "queue"
    STEER = "steer"


class TurnRequest(NamedTuple):
    kind: TurnKind
    message: Message
    undoes: RunId | None = None
    inputs: JsonObject | None = None
    """The calls that the message asks for. See `user_calls`."""


def to_undo(db: Session, session_id: SessionId) -> list[TurnRequest]:
    return [TurnRequest(TurnKind.UNDO, Message.user(""), _last_turn(db, session_id).run_id)]


def to_retry(db: Session, session_id: SessionId) -> list[TurnRequest]:
    """The requests to undo the last turn and resend its message, with any steering messages."""
    last = _last_turn(db, session_id)
    said = [Message.model_validate(t.message) for t in (last, *sessions.taken_in_by(db, last))]
    images = (part for message in said for part in message.parts if isinstance(part, Image))
    again = Message(role="user", parts=(Text(text="\n\n".join(m.text for m in said)), *images))
    inputs = runs.get(db, last.run_id).inputs
    return [*to_undo(db, session_id), TurnRequest(TurnKind.SAY, again, inputs=inputs)]


def _last_turn(db: Session, session_id: SessionId) -> TurnRow:
    """The turn to undo.

    It is chosen at once, as another may be the last by the time the undo runs.
    """
    sessions.lock(db, session_id)
    ahead = [
        t
        for t in sessions.open_turns(db, session_id)
        if t.first_step or not runs.get(db, t.run_id).outcome
    ]
    if any(turn.kind is TurnKind.SAY and not turn.first_step for turn in ahead):
        raise UsageError("A message is still waiting for its turn.", "Wait, or /stop it first.")
    last = sessions.last_said(db, session_id, [turn.undoes for turn in ahead if turn.undoes])
    if last is None:
        raise UsageError("There is no turn to take back.", "Send a message first.")
    return last


def open_session(db: Session, session: SessionRow) -> None:
    """Creates the session and its transcript if needed. The first turn writes the system prompt."""
    if db.get(SessionRow, session.id):
        return
    db.add(TranscriptRow(id=session.transcript_id, system="", tools=[]))
    db.flush()
    db.add(session)
    db.flush()


def accept(
    db: Session, turn: TurnRow, run: RunRow, version: ContractVersionRow, busy: BusyMode
) -> list[RunRow]:
    """Queues a message, and returns the runs to wake.

    The sender picks the id, so a repeat is ignored.
    """
    session = sessions.lock(db, turn.session_id)
    if session.is_deleted:
        raise UsageError(f"Session {short(session.id)} is being deleted.", "Start a new one.")
    if db.get(TurnRow, run.id):
        return [runs.get(db, run.id)]
    ahead = sessions.open_turns(db, session.id)
    if len(ahead) >= MOST_WAITING:
        cause = f"{MOST_WAITING} messages are waiting in this session."
        raise UsageError(cause, "Wait for it, or end them with /stop.")
    # A turn that has not begun has nothing to interrupt, so the message steers it instead,
    # unless it asks for calls, which only a turn of its own can make.
    is_under_way = bool(ahead and ahead[0].first_step)
    may_steer = busy is BusyMode.STEER or (busy is BusyMode.INTERRUPT and not is_under_way)
    turn.steers = turn.kind is TurnKind.SAY and may_steer and not run.inputs
    interrupts = busy is BusyMode.INTERRUPT and is_under_way and ahead[0].kind is not TurnKind.UNDO
    woken = [_cancel(db, ahead[0], "It was interrupted.")] if interrupts else []
    session.turn_count = turn.serial = session.turn_count + 1
    session.updated_at = now()
    if turn.kind is TurnKind.SAY and not session.title:
        session.title = one_line(Message.model_validate(turn.message).text)
    run.decisions = 1  # This makes the janitor wake the session if the sender dies now.
    runs.keep_version(db, version)
    db.add(run)
    db.flush()
    db.add(turn)
    return [*woken, run]


def stop(db: Session, session_id: SessionId) -> list[RunRow]:
    """Cancels the running turn and the queued ones. An undo that has begun is left to finish."""
    sessions.lock(db, session_id)
    return [
        _cancel(db, turn, "It was stopped.")
        for turn in sessions.open_turns(db, session_id)
        if not (turn.kind is TurnKind.UNDO and turn.first_step)
    ]


def take_steering(db: Session, session_id: SessionId, run_id: RunId, step: int) -> None:
    """Adds queued steering messages to the running turn. The caller holds the run's lock."""
    for turn in sessions.open_turns(db, session_id)[1:]:
        if turn.kind is not TurnKind.SAY:
            return  # What was sent after an undo belongs after it.
        if turn.steers and (run := runs.lock(db, turn.run_id)).outcome is None:
            message = Message.model_validate(turn.message)
            transcript.add_prompt(db, transcript.transcript_of(run), step, message)
            text_origins.of_message(db, transcript.transcript_of(run), step, message)
            turn.steered, turn.is_over = run_id, True
            reason = f"Turn {short(run_id)} took it in."
            lifecycle.seal(db, run.id, RunStatus.SKIPPED, reason=reason)
            lifecycle.close(db, run.id)
            events.note(db, run_id, f"Taken in: {one_line(message.text)}")


def _cancel(db: Session, turn: TurnRow, reason: str) -> RunRow:
    run = lifecycle.seal(db, turn.run_id, RunStatus.CANCELLED, reason=reason)
    lifecycle.decided(db, run)
    return run
