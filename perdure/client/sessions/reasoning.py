"""A model's reasoning as text, as far as its provider sent any that can be read."""

from collections.abc import Iterator

from sqlmodel import Session

from perdure.core.ids import SessionId
from perdure.core.messages import Reasoning
from perdure.providers.inline_reasoning import without_tags
from perdure.store import sessions, transcript

_READABLE = (
    *("reasoning", "reasoning_content", "thinking"),
    *("reasoning_details", "summary", "content", "text"),
)
"""Where the wire formats keep it. Their other fields are ids, signatures and encrypted text."""


def of_step(db: Session, session_id: SessionId, step: int) -> str:
    reply = transcript.get(db, transcript.id_for(session_id), step, transcript.REPLY)
    parts = (part for part in (reply.message.parts if reply else ()) if isinstance(part, Reasoning))
    texts = (
        text.strip()
        for part in parts
        for text in ([without_tags(part.inline)] if part.inline else _texts(part.echo))
    )
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


def of_last_turn(db: Session, session_id: SessionId) -> str:
    turn = sessions.last_said(db, session_id, [])
    last = transcript.last(db, transcript.id_for(session_id))
    if not (turn and turn.first_step and last):
        return ""
    steps = range(turn.first_step, (turn.last_step or last.step) + 1)
    return "\n\n".join(filter(None, (of_step(db, session_id, step) for step in steps)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        yield from (text for item in value for text in _texts(item))
    elif isinstance(value, dict):
        yield from (text for name in _READABLE for text in _texts(value.get(name)))
