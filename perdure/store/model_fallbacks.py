"""The models that a run has given up on. Each is stored as a note among the run's events."""

from sqlmodel import Session, select

from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.store import events, runs
from perdure.store.tables import AttemptRow, EventRow


def record(db: Session, run_id: RunId, model: str, text: str) -> None:
    """Records that the run has given up on a model. The caller holds the run's lock."""
    if model not in given_up(db, run_id):
        spent = [attempt.id for attempt in runs.attempts(db, run_id) if not attempt.answered]
        events.add(
            db, run_id, events.EventKind.NOTE, text=text, ok=False, gave_up=model, spent=spent
        )


def given_up(db: Session, run_id: RunId) -> list[str]:
    return [each["gave_up"] for each in _recorded(db, run_id)]


def notes(db: Session, run_id: RunId) -> list[str]:
    return [each["text"] for each in _recorded(db, run_id)]


def failures(db: Session, run_id: RunId, purpose: str) -> list[AttemptRow]:
    """A call's failed attempts since the last fallback, as each model has its own retries."""
    earlier = {attempt for each in _recorded(db, run_id) for attempt in each["spent"]}
    attempts = runs.attempts(db, run_id, purpose)
    return [each for each in attempts if each.error is not None and each.id not in earlier]


def _recorded(db: Session, run_id: RunId) -> list[JsonObject]:
    query = select(EventRow).where(
        EventRow.run_id == run_id, EventRow.kind == events.EventKind.NOTE.value
    )
    return [event.data for event in db.exec(query) if "gave_up" in event.data]
