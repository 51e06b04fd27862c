"""The events of a run. Writers hold the run's lock, so ids rise in the order of commits."""

from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, bindparam
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, delete, func, insert, select

from perdure.core.changed_files import ChangedFiles
from perdure.core.ids import RunId
from perdure.store import runs
from perdure.store.tables import EventRow


class EventKind(StrEnum):
    SOURCE = "source"
    DRAFT = "draft"
    """Streamed text, tagged by attempt. A new attempt replaces it, and so does the reply.

    A draft with no text withdraws the previous one, which has turned out to be reasoning.
    """
    OUTPUT = "output"
    """The last lines of a command that is running in a conversation. The next replaces them."""
    REPLY = "reply"
    RESULT = "result"
    FINDING = "finding"
    NOTE = "note"
    CHANGED_FILES = "changed_files"
    """A summary of changed files for the run's result. It is not streamed to watchers."""
    ADDRESSES = "addresses"
    REFUSAL = "refusal"
    """ADDRESSES and REFUSAL are for the run's audit log, and are not streamed to watchers."""


_AUDIT = (EventKind.ADDRESSES.value, EventKind.REFUSAL.value)
_PASSING = (EventKind.DRAFT.value, EventKind.OUTPUT.value)
_NOT_STREAMED = (EventKind.CHANGED_FILES.value, EventKind.OUTPUT.value, *_AUDIT)
_APART = (EventKind.SOURCE.value, EventKind.FINDING.value, EventKind.NOTE.value)
_ADD = insert(EventRow)
_DROP_DRAFTS = delete(EventRow).where(
    col(EventRow.run_id) == bindparam("run"), col(EventRow.kind).in_(_PASSING)
)
_IS_OUTPUT = col(EventRow.run_id) == bindparam("run"), col(EventRow.kind) == EventKind.OUTPUT.value
_OUTPUT = select(col(EventRow.data)).where(*_IS_OUTPUT)


def add(db: Session, run_id: RunId, kind: EventKind, **data: Any) -> None:
    db.connection().execute(_ADD, {"run_id": run_id, "kind": kind.value, "data": data})


def note(db: Session, run_id: RunId, text: str, *, ok: bool | None = None) -> None:
    add(db, run_id, EventKind.NOTE, text=text, ok=ok)


def lock_and_note(db: Session, run_id: RunId, text: str, *, ok: bool | None = None) -> None:
    """Locks the run and adds a note, for a caller that does not hold the lock."""
    runs.lock(db, run_id)
    note(db, run_id, text, ok=ok)


def drop_drafts(db: Session, run_id: RunId) -> None:
    db.connection().execute(_DROP_DRAFTS, {"run": run_id})


def draft(db: Session, run_id: RunId) -> str:
    """What the latest attempt has streamed so far."""
    query = select(EventRow).where(
        EventRow.run_id == run_id, EventRow.kind == EventKind.DRAFT.value
    )
    pieces = [event.data for event in db.exec(query.order_by(col(EventRow.id)))]
    return "".join(each["text"] for each in pieces if each["attempt"] == pieces[-1]["attempt"])


def set_output(db: Session, run_id: RunId, text: str) -> None:
    run = runs.lock(db, run_id)
    db.connection().execute(delete(EventRow).where(*_IS_OUTPUT), {"run": run_id})
    if text and run.ended_at is None:
        add(db, run_id, EventKind.OUTPUT, text=text)


def output(db: Session, run_id: RunId) -> str:
    data = db.connection().scalar(_OUTPUT, {"run": run_id})
    return str(data["text"]) if data else ""


def streamed_texts(db: Session, run_id: RunId) -> list[str]:
    """Each reply of the run's own agent, and each draft that is still stored, in order."""
    texts: dict[object, str] = {}
    for event in after(db, run_id, 0):
        if event.kind in (EventKind.DRAFT, EventKind.REPLY) and not event.data.get("depth"):
            key = event.data.get("attempt", event.id)
            texts[key] = texts.get(key, "") + event.data["text"]
    return [*texts.values()]


def after(db: Session, run_id: RunId, event_id: int) -> Sequence[EventRow]:
    query = select(EventRow).where(EventRow.run_id == run_id, col(EventRow.id) > event_id)
    query = query.where(col(EventRow.kind).not_in(_NOT_STREAMED))
    return db.exec(query.order_by(col(EventRow.id))).all()


def last_id(db: Session, run_id: RunId) -> int | None:
    return db.exec(select(func.max(EventRow.id)).where(EventRow.run_id == run_id)).one()


def between_steps(db: Session, run_id: RunId) -> list[tuple[int | None, EventRow]]:
    """The events that no transcript shows, each with the step of the reply that came before it."""
    reply = aliased(EventRow)
    step = select(col(reply.data)["step"].as_integer()).where(
        reply.run_id == run_id,
        col(reply.id) < col(EventRow.id),
        reply.kind == EventKind.REPLY.value,
        func.coalesce(col(reply.data)["depth"].as_integer(), 0) == 0,
    )
    # A result with no depth is no agent's: it is that of a setup command, a branch or an undo.
    is_apart = col(EventRow.kind).in_(_APART) | (
        (col(EventRow.kind) == EventKind.RESULT.value)
        & col(EventRow.data)["depth"].as_integer().is_(None)
    )
    query = select(step.order_by(col(reply.id).desc()).limit(1).scalar_subquery(), EventRow)
    query = query.where(EventRow.run_id == run_id, is_apart).order_by(col(EventRow.id))
    return list(db.exec(query))


def audit(db: Session, run_id: RunId) -> Sequence[EventRow]:
    query = select(EventRow).where(EventRow.run_id == run_id, col(EventRow.kind).in_(_AUDIT))
    return db.exec(query.order_by(col(EventRow.id))).all()


def set_changed_files(db: Session, run_id: RunId, changed: ChangedFiles | None) -> None:
    runs.lock(db, run_id)
    db.exec(delete(EventRow).where(*_is_summary(run_id)))
    if changed:
        add(db, run_id, EventKind.CHANGED_FILES, **asdict(changed))


def changed_files(db: Session, run_id: RunId) -> ChangedFiles | None:
    """The run's changed files. None if it is still running, changed no file, or was pruned."""
    found = db.exec(select(EventRow).where(*_is_summary(run_id))).first()
    return ChangedFiles.load(found.data) if found else None


def _is_summary(run_id: RunId) -> tuple[ColumnElement[bool], ...]:
    return col(EventRow.run_id) == run_id, col(EventRow.kind) == EventKind.CHANGED_FILES.value
