"""Ids for the answers to an API caller. An id names its session and turn, so none is stored."""

import re
from dataclasses import dataclass

from sqlmodel import Session

from perdure.core.errors import NotFound
from perdure.core.ids import PrincipalId, ProfileId, SessionId, derived_id
from perdure.core.messages import Image, Message, Text
from perdure.store import search, sessions, transcript
from perdure.store.tables import SessionRow, TranscriptRow
from perdure.store.tables.tokens import ThreadRow

_ID = re.compile(r"resp_([0-9a-f]{16})_([0-9]{1,9})_[0-9a-f]{16}")


class UnknownResponse(NotFound):
    def __init__(self, response_id: str) -> None:
        # Clients look for these words, which are OpenAI's.
        cause = f"Previous response with id '{response_id}' not found."
        super().__init__(cause, "Name the same model as before, or send the history in `input`.")


@dataclass(frozen=True)
class EarlierResponse:
    thread: ThreadRow
    session: SessionRow
    serial: int
    is_latest: bool
    """Nothing has been asked in its session since."""

    def history(self, db: Session) -> list[Message]:
        """What the user and the agent had said by the end of its turn, without the tool calls."""
        later = (turn for turn in sessions.turns(db, self.session.id) if turn.serial > self.serial)
        end = min((t.first_step for t in later if t.first_step), default=self.session.next_step)
        whole = db.get_one(TranscriptRow, self.session.transcript_id)
        return [
            Message(
                role=message.role,
                parts=tuple(part for part in message.parts if isinstance(part, Text | Image)),
            )
            for step, slot, message, mark in transcript.since(db, whole.id, 0)
            if step < end and slot <= transcript.REPLY and mark != transcript.ASIDE
            if not search.was_undone(whole, step)
        ]


def id_for(session: SessionId, serial: int, request: str) -> str:
    """A turn that waits is answered several times, so the request's digest is part of it."""
    return f"resp_{session}_{serial}_{derived_id(request)}"


def find(db: Session, owner: tuple[PrincipalId, ProfileId], response_id: str) -> EarlierResponse:
    """Raises UnknownResponse, also for another principal's or profile's."""
    if parts := _ID.fullmatch(response_id):
        session, thread = db.get(SessionRow, parts[1]), db.get(ThreadRow, parts[1])
        is_own = (
            session and not session.is_deleted and (session.principal, session.profile) == owner
        )
        if session and thread and is_own and 0 < int(parts[2]) <= session.turn_count:
            latest = id_for(session.id, session.turn_count, thread.request)
            return EarlierResponse(thread, session, int(parts[2]), response_id == latest)
    raise UnknownResponse(response_id)
