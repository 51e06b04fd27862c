"""Finds the session for a caller who keeps no id, and resends the whole history instead."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import takewhile

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, select

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, ProfileId, SessionId
from perdure.core.messages import Image, Message, Text
from perdure.store import events, runs, sessions
from perdure.store.tables import SessionRow, TurnRow
from perdure.store.tables.tokens import ThreadRow

KEPT_FOR_RETRY = timedelta(hours=1)
"""How long a repeated request counts as a retry. Later, an old answer would mislead."""

NO_ANSWER = Message(role="assistant", parts=())
"""A placeholder between two consecutive messages of the user."""

_MOST_MATCHES = 20
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d{1,9})?)?(\s?[AaPp][Mm]\b)?")


@dataclass(frozen=True)
class ResentHistory:
    messages: Sequence[Message]
    """User and assistant messages alternate, and the last one is a user's."""
    instructions: str = ""
    """These only break ties between histories, since front ends change them within a chat."""
    speaker: str = ""
    """The caller's own name for the person, which keeps their histories apart."""

    @cached_property
    def histories(self) -> list[str]:
        """A digest of the first 0, 1, 2… messages."""
        found = [digest_of(self.speaker)]
        for message in self.messages:
            found.append(_extended(found[-1], message))
        return found

    @property
    def unanswered(self) -> int:
        """How many messages the user has sent since the last answer."""
        return 1 + len([*takewhile(lambda reply: reply == NO_ANSWER, self.messages[-2::-2])])

    @property
    def has_answer(self) -> bool:
        """Whether the history has any answer.

        One with none may be a new chat, as from a daily script.
        """
        return any(reply.parts for reply in self.messages[-2::-2])

    @cached_property
    def gist(self) -> str:
        """A digest of the instructions, without the time of day that front ends put in them."""
        return digest_of(_TIME_OF_DAY.sub("", self.instructions))

    @cached_property
    def request(self) -> str:
        """The request's key.

        It starts with the history's digest and ends with `gist`, to match either.
        """
        return f"{self.histories[-1]}/{digest_of(self.instructions)}/{self.gist}"

    def alike(self, threads: Sequence[ThreadRow]) -> list[ThreadRow]:
        """The threads whose latest request came with these instructions."""
        return [each for each in threads if each.request.endswith(self.gist)]

    def last(self, count: int) -> Message:
        """The user's last `count` messages, joined into one."""
        return joined(*self.messages[1 - 2 * count :: 2])

    def answered_with(self, text: str) -> str:
        return digest_of(self.histories[-1], "assistant", text.strip())


def repeated(
    db: Session, owner: tuple[PrincipalId, ProfileId], asked: ResentHistory
) -> ThreadRow | None:
    """The thread of an identical request whose answer was never delivered."""
    same = col(ThreadRow.history) == asked.histories[-1]
    for thread, session in _matching(db, owner, asked, same, is_answered=False):
        if thread.request == asked.request and _is_fresh(db, session):
            return thread
    return None


def answered(
    db: Session, owner: tuple[PrincipalId, ProfileId], asked: ResentHistory
) -> list[ThreadRow]:
    """The threads whose last answer was to these same messages, which this request regenerates."""
    same = col(ThreadRow.request).startswith(f"{asked.histories[-1]}/")
    matching = _matching(db, owner, asked, same, is_answered=True)
    found = [thread for thread, session in matching if _may_belong(db, asked, session)]
    return found if asked.has_answer else asked.alike(found)


def continued(
    db: Session, owner: tuple[PrincipalId, ProfileId], asked: ResentHistory
) -> tuple[ThreadRow, int] | None:
    """The thread that has most of this history, and how many messages the user has sent since."""
    for new in range(1, asked.unanswered + 1):
        if not (known := len(asked.messages) - 2 * new + 1):
            break
        best: list[ThreadRow] = []
        for found in _ending_at(db, owner, asked, known):
            if alike := asked.alike(found):
                return alike[0], new
            best = best or found
        if best:
            # A guess could give one chat the instructions and the tool results of another.
            gists = {each.request.rpartition("/")[2] for each in best}
            return (best[0], new) if len(gists) == 1 else None
    return None


def joined(*messages: Message) -> Message:
    text = "\n\n".join(filter(None, (message.text for message in messages)))
    images = (part for message in messages for part in message.parts if isinstance(part, Image))
    return Message(role=messages[0].role, parts=(*([Text(text=text)] if text else []), *images))


def forget(db: Session, session_id: SessionId) -> None:
    db.exec(delete(ThreadRow).where(col(ThreadRow.session_id) == session_id))


def _ending_at(
    db: Session, owner: tuple[PrincipalId, ProfileId], asked: ResentHistory, known: int
) -> Iterator[list[ThreadRow]]:
    """Yields the threads that hold exactly the first `known` messages, the best match first.

    The last answer may be whole, or cut short, or dropped by the front end after an error.
    """

    def fitting(same: ColumnElement[bool], is_answered: bool) -> list[ThreadRow]:
        return [
            thread
            for thread, session in _matching(db, owner, asked, same, is_answered=is_answered)
            if session.turn_count == thread.last_serial and _may_belong(db, asked, session)
        ]

    yield fitting(col(ThreadRow.history) == asked.histories[known], is_answered=True)
    answer = asked.messages[known - 1].text.strip()
    same_question = col(ThreadRow.request).startswith(f"{asked.histories[known - 1]}/")
    for is_answered in (False, True):
        found = fitting(same_question, is_answered)
        yield [each for each in found if not answer or _may_have_said(db, each, answer)]


def _may_have_said(db: Session, thread: ThreadRow, answer: str) -> bool:
    """Whether what was streamed for its latest request can have been cut down to this."""
    replies: list[str] = []
    for turn in turns_of(db, thread, min(thread.first_serial, thread.last_serial)):
        attempts = runs.attempts(db, turn.run_id)
        was_retried = len({each.purpose for each in attempts}) < len(attempts)
        if not thread.is_answered and (was_retried or any(each.error for each in attempts)):
            return True  # What an attempt streamed before it broke off is not kept.
        replies += events.streamed_texts(db, turn.run_id)
    streamed = "".join(f"\n\n{text}" for text in map(str.strip, replies) if text)
    return f"\n\n{answer}" in streamed


def turns_of(db: Session, thread: ThreadRow, first: int) -> Iterator[TurnRow]:
    serials = range(first, thread.last_serial + 1)
    return filter(None, (sessions.turn_at(db, thread.session_id, serial) for serial in serials))


def _may_belong(db: Session, asked: ResentHistory, session: SessionRow) -> bool:
    return asked.has_answer or _is_fresh(db, session)


def _is_fresh(db: Session, session: SessionRow) -> bool:
    return now() - session.updated_at < KEPT_FOR_RETRY or bool(sessions.open_turns(db, session.id))


def _matching(
    db: Session,
    owner: tuple[PrincipalId, ProfileId],
    asked: ResentHistory,
    same: ColumnElement[bool],
    *,
    is_answered: bool,
) -> Sequence[tuple[ThreadRow, SessionRow]]:
    query = (
        select(ThreadRow, SessionRow)
        .join(SessionRow, col(SessionRow.id) == ThreadRow.session_id)
        .where(same, ThreadRow.is_answered == is_answered)
        .where(SessionRow.principal == owner[0], SessionRow.profile == owner[1])
        .where(~col(SessionRow.is_deleted))
    )
    is_alike = col(ThreadRow.request).endswith(asked.gist)
    order = is_alike.desc(), col(SessionRow.updated_at).desc()
    return db.exec(query.order_by(*order).limit(_MOST_MATCHES)).all()


def _extended(history: str, message: Message) -> str:
    images = (part.data for part in message.parts if isinstance(part, Image))
    return digest_of(history, message.role, message.text.strip(), *images)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
