"""The append-only transcript. A message's position is its key, so a retry cannot add it twice.

Entries never change, so they skip the ORM, whose bookkeeping would cost more than the queries.
"""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from sqlalchemy import bindparam, insert, select
from sqlmodel import Session, col

from perdure.core.ids import EffectId, RunId, SessionId, TranscriptId, derived_id
from perdure.core.messages import Message
from perdure.store.tables import CompressionRow, EntryRow, RunRow, TranscriptRow, TurnRow

# Within a step: up to 100 prompts, then the model's reply, then one result for each call.
PROMPT = 0
REPLY = 100

ASIDE = "aside"
"""The `mark` of a prompt that Perdure added next to a person's message."""

_STEP, _SLOT = col(EntryRow.step), col(EntryRow.slot)
_OF_ONE = col(EntryRow.transcript_id) == bindparam("of")
_ADD = insert(EntryRow)
_ALL = select(_STEP, _SLOT, col(EntryRow.message), col(EntryRow.mark)).where(_OF_ONE)
_OF_STEP = _ALL.where(bindparam("step") == _STEP)
_AT = _OF_STEP.where(bindparam("slot") == _SLOT)
_SINCE = _ALL.where(bindparam("step") <= _STEP).order_by(_STEP, _SLOT)
_MARKS = (
    select(_STEP, _SLOT, col(EntryRow.mark))
    .where(_OF_ONE, _SLOT != REPLY)
    .order_by(_STEP.desc(), _SLOT.desc())
    .limit(bindparam("count"))
)
_REVISION_AND_FAILURE = select(col(TranscriptRow.revision), col(TranscriptRow.failure)).where(
    col(TranscriptRow.id) == bindparam("of")
)


class TranscriptEntry(NamedTuple):
    step: int
    slot: int
    message: Message
    mark: str | None


def result_slot(call_index: int) -> int:
    return REPLY + 1 + call_index


def get(db: Session, transcript_id: TranscriptId, step: int, slot: int) -> TranscriptEntry | None:
    row = db.connection().execute(_AT, {"of": transcript_id, "step": step, "slot": slot}).first()
    return row and TranscriptEntry(step, slot, Message.model_validate(row.message), row.mark)


def message(db: Session, transcript_id: TranscriptId, step: int, slot: int) -> Message:
    """Returns the message at this position, and raises an error if there is none."""
    row = db.connection().execute(_AT, {"of": transcript_id, "step": step, "slot": slot}).one()
    return Message.model_validate(row.message)


def add(
    db: Session,
    transcript_id: TranscriptId,
    step: int,
    slot: int,
    message: Message,
    mark: str | None = None,
) -> TranscriptEntry:
    """Adds an entry. The caller holds the run's lock, and has checked that the position is free."""
    body = message.model_dump(mode="json", exclude_none=True)
    row = {
        "transcript_id": transcript_id,
        "step": step,
        "slot": slot,
        "message": body,
        "mark": mark,
    }
    db.connection().execute(_ADD, row)
    return TranscriptEntry(step, slot, message, mark)


def add_prompt(
    db: Session, transcript_id: TranscriptId, step: int, message: Message, mark: str | None = None
) -> None:
    """Adds a prompt after those that the step has. The caller holds the run's lock."""
    add(db, transcript_id, step, len(of_step(db, transcript_id, step)), message, mark)


def revision_and_failure(db: Session, transcript_id: TranscriptId) -> tuple[int, str | None]:
    """The transcript's `revision` and `failure` columns."""
    revision, failure = db.connection().execute(_REVISION_AND_FAILURE, {"of": transcript_id}).one()
    return revision, failure


def last(db: Session, transcript_id: TranscriptId) -> TranscriptEntry | None:
    newest = _ALL.order_by(_STEP.desc(), _SLOT.desc()).limit(1)
    return next(iter(_entries(db.connection().execute(newest, {"of": transcript_id}))), None)


def compressions(
    db: Session, transcript_id: TranscriptId, *, limit: int | None = None, void: bool = True
) -> Sequence[CompressionRow]:
    """The transcript's compressions, newest first."""
    query = select(CompressionRow).where(col(CompressionRow.transcript_id) == transcript_id)
    if not void:
        query = query.where(~col(CompressionRow.is_void))
    return db.scalars(query.order_by(col(CompressionRow.number).desc()).limit(limit)).all()


def sub_agents(db: Session, run_id: RunId) -> Sequence[TranscriptId]:
    query = select(col(TranscriptRow.id)).where(
        col(TranscriptRow.run_id) == run_id, col(TranscriptRow.depth) > 0
    )
    return db.scalars(query).all()


def sent_by(db: Session, call_key: EffectId) -> Sequence[TranscriptId]:
    return db.scalars(
        select(col(TranscriptRow.id)).where(col(TranscriptRow.call_key) == call_key)
    ).all()


def of_step(db: Session, transcript_id: TranscriptId, step: int) -> list[TranscriptEntry]:
    return _entries(db.connection().execute(_OF_STEP, {"of": transcript_id, "step": step}))


def result_places(db: Session, transcript_id: TranscriptId) -> list[tuple[int, int]]:
    """The step and the call's index of each result, newest first."""
    query = select(_STEP, _SLOT).where(_OF_ONE, _SLOT > REPLY).order_by(_STEP.desc())
    rows = db.connection().execute(query, {"of": transcript_id})
    return [(step, slot - result_slot(0)) for step, slot in rows]


def since(db: Session, transcript_id: TranscriptId, step: int) -> list[TranscriptEntry]:
    return _entries(db.connection().execute(_SINCE, {"of": transcript_id, "step": step}))


def between(
    db: Session, transcript_id: TranscriptId, first: int, last: int
) -> list[TranscriptEntry]:
    query = _SINCE.where(last >= _STEP)
    return _entries(db.connection().execute(query, {"of": transcript_id, "step": first}))


def latest_marks(db: Session, transcript_id: TranscriptId, count: int) -> list[tuple[int, str]]:
    """The step and `mark` of the latest tool results since the last prompt, oldest first."""
    rows = db.connection().execute(_MARKS, {"of": transcript_id, "count": count}).all()
    results = takewhile(lambda row: row.slot > REPLY, rows)
    return [(step, mark or "") for step, _, mark in results][::-1]


def of_run(db: Session, run: RunRow) -> list[Message]:
    """The messages of the run's own agent, and then those of each sub-agent."""
    turn = db.get(TurnRow, run.id)
    own = since(db, transcript_of(run), (turn and turn.first_step) or 0)
    if turn:
        own = [
            entry
            for entry in own
            if turn.first_step and entry.step <= (turn.last_step or entry.step)
        ]
    below = (entry for agent in sub_agents(db, run.id) for entry in since(db, agent, 0))
    return [entry.message for entry in (*own, *below)]


def transcript_of(run: RunRow) -> TranscriptId:
    return id_for(run.session_id or run.id)


def id_for(owner: RunId | SessionId) -> TranscriptId:
    return TranscriptId(derived_id(owner, "transcript"))


def _entries(rows: Iterable[Any]) -> list[TranscriptEntry]:
    return [
        TranscriptEntry(step, slot, Message.model_validate(body), mark)
        for step, slot, body, mark in rows
    ]
