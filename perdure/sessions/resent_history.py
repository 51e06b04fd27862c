"""Adds a resent history to a transcript: its messages, its instructions and dropped tool calls."""

from collections.abc import Sequence
from itertools import groupby

from sqlmodel import Session

from perdure.core.labels import call_label
from perdure.core.messages import Message
from perdure.core.states import EffectRole
from perdure.policy.provenance import text_origins
from perdure.sessions import inbox
from perdure.sessions.threads import digest_of, joined, turns_of
from perdure.store import effects, sessions, transcript
from perdure.store.tables import SessionRow
from perdure.store.tables.tokens import ThreadRow

_GIVEN = "[The application gives these instructions. They replace any that it gave before.]"
_WITHDRAWN = "[The application has withdrawn its instructions.]"
_DONE_BEFORE = (
    "[The next message was answered before, and is now sent again. These calls were made for that "
    "answer, and were not undone. Repeat one only if the user wants it done twice.]"
)
_MOST_RECALLED = 100
_OPENING = "[The conversation begins.]"


def seed(db: Session, session: SessionRow, earlier: Sequence[Message]) -> ThreadRow:
    """Opens the session as if these messages had been said in it."""
    inbox.open_session(db, session)
    of = session.transcript_id
    if earlier and earlier[0].role == "assistant":  # Some providers want a user to speak first.
        transcript.add_prompt(db, of, 1, Message.user(_OPENING), transcript.ASIDE)
    for role, run in groupby((each for each in earlier if each.parts), lambda each: each.role):
        message = joined(*run)
        slot = transcript.REPLY if role == "assistant" else transcript.PROMPT
        transcript.add(db, of, session.next_step, slot, message)
        text_origins.of_message(db, of, session.next_step, message)
        session.next_step += slot == transcript.REPLY
    db.add(thread := ThreadRow(session_id=session.id, principal=session.principal))
    return thread


def recall(db: Session, thread: ThreadRow, earlier: Sequence[ThreadRow]) -> None:
    """Tells the model which calls were made for an answer that is being regenerated.

    A front end drops that answer, and the model would otherwise repeat its effects.
    """
    sources = [transcript.id_for(each.session_id) for each in earlier]
    text_origins.of_resent_history(db, transcript.id_for(thread.session_id), sources)
    lines = [
        f"- {call_label(effect.tool, effect.arguments)}"
        + ("" if effect.state.stands else " (it is not known whether this happened)")
        for each in reversed(earlier)
        for turn in turns_of(db, each, each.since_serial)
        for effect in effects.of_run(db, turn.run_id, role=EffectRole.CALL)
        if effect.effect_class != "read" and (effect.state.stands or effect.state.is_unsettled)
    ]
    if lines:
        session = sessions.lock(db, thread.session_id)
        text = Message.user("\n".join([_DONE_BEFORE, *lines[-_MOST_RECALLED:]]))
        transcript.add_prompt(db, session.transcript_id, session.next_step, text, transcript.ASIDE)


def instruct(db: Session, thread: ThreadRow, instructions: str) -> bool:
    """Gives the model the instructions when they change, or a compression may have dropped them.

    Returns False if that is due and cannot be done, because a turn is under way.
    """
    session = sessions.lock(db, thread.session_id)
    compressions = [
        compression.number
        for compression in transcript.compressions(db, session.transcript_id, limit=1)
    ]
    digest = instructions and digest_of(instructions, compressions)
    if digest != thread.instructions and not sessions.open_turns(db, session.id):
        text = Message.user(f"{_GIVEN}\n{instructions}" if instructions else _WITHDRAWN)
        transcript.add_prompt(db, session.transcript_id, session.next_step, text, transcript.ASIDE)
        thread.instructions = digest
    return digest == thread.instructions
