"""Sessions for HTTP callers: their workspace, and which session a resent history belongs to."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlmodel import Session, col, select

from perdure.client.base import Resource
from perdure.client.runs.approvals import Approvals
from perdure.client.sessions import chat_contract
from perdure.client.sessions.conversations import Conversations, check_message
from perdure.config import host_name
from perdure.core.errors import StoredOnly, UsageError
from perdure.core.ids import SessionId, derived_id, random_id
from perdure.core.messages import Image, Message, Text
from perdure.core.states import ApprovalState
from perdure.policy.provenance import text_origins
from perdure.sessions import deletion, resent_history, response_ids, threads
from perdure.sessions.response_ids import EarlierResponse
from perdure.sessions.threads import ResentHistory
from perdure.store import sessions, transcript
from perdure.store.database import take_turns
from perdure.store.tables import ApprovalRow, EffectRow, SessionRow
from perdure.store.tables.tokens import ThreadRow
from perdure.tools.tool_names import CLARIFY

APPROVE, DENY, CONTINUE = "/approve", "/deny", "/continue"

_STOP_WAIT_SECONDS = 60
_STOP_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class ThreadPosition:
    """How much of a session a caller has been shown: a turn, and a point within it."""

    serial: int
    event: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    unknown_tokens: int = 0
    approvals: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ThreadReply:
    """The part of a session that answers a request: from `seen` to the end of `last_serial`."""

    asked: ResentHistory
    session: SessionId
    seen: ThreadPosition
    last_serial: int
    notices: list[str] = field(default_factory=list)
    """Why the caller's answer to an approval did not count, if it did not."""

    @property
    def response_id(self) -> str:
        return response_ids.id_for(self.session, self.last_serial, self.asked.request)


class Threads(Resource):
    async def workspace(self) -> Path:
        """One for each principal and profile. Raises UsageError if no turn could run in it."""

        def prepare() -> Path:
            self.settings.require_profile()
            Conversations(self.client).usable_model(None)
            name = derived_id(self.principal, self.settings.profile)
            (folder := self.settings.folder("workspaces") / name).mkdir(mode=0o700, exist_ok=True)
            # Here, so that loading models and plugins does not block the event loop.
            chat_contract.tools_of(self.settings, self.principal, folder)
            return folder

        return await asyncio.to_thread(prepare)

    async def ask(
        self,
        asked: ResentHistory,
        *,
        may_decide: bool,
        with_tools: bool = True,
        after: str | None = None,
    ) -> ThreadReply:
        """A request whose answer never got through joins the turn that it started before.

        With `after`, the id of an earlier response, `asked` has only what was said since.
        """
        latest, conversations = asked.messages[-1], Conversations(self.client)
        check_message(latest.text, _images(latest))
        workspace = await self.workspace()
        await self.client.dispatch()  # First, so that a service which is down leaves no session.
        thread, interrupts = await self.store.write(
            self._assign_thread, asked, workspace, with_tools, after
        )
        last, said = thread.last_serial, asked.last(thread.new_messages)
        if interrupts:
            with suppress(StoredOnly):  # The message is not stored yet.
                await conversations.stop(thread.session_id)
                await self._instruct_after_stop(thread.session_id, asked)
        notices = []
        if thread.key is None:
            notices = await self._answer_waiting(thread, asked, may_decide)
        else:
            try:
                turn = await conversations.send(
                    thread.session_id, said.text, _images(said), key=thread.key
                )
                last = turn.serial
            except UsageError:
                await self.store.write(_drop_if_unused, thread.session_id)
                raise
        counts = thread.seen_event, thread.seen_input_tokens, thread.seen_output_tokens
        seen = ThreadPosition(thread.first_serial, *counts, thread.seen_unknown_tokens)
        return ThreadReply(asked, thread.session_id, seen, last, notices)

    async def mark_delivered(self, reply: ThreadReply, text: str, seen: ThreadPosition) -> None:
        """From now on the same request asks for a new answer, and `text` continues the session."""

        def change(db: Session) -> None:
            self._lock(db)
            thread = db.get(ThreadRow, reply.session)
            if thread and thread.request == reply.asked.request and not thread.is_answered:
                thread.history, thread.is_answered = reply.asked.answered_with(text), True
                thread.last_serial = reply.last_serial
                _move(thread, seen)

        await self.store.write(change)

    def _assign_thread(
        self,
        db: Session,
        asked: ResentHistory,
        workspace: Path,
        with_tools: bool,
        after: str | None,
    ) -> tuple[ThreadRow, bool]:
        """Finds or makes the request's thread, and says whether it interrupts the open turns."""
        self._lock(db)
        owner = self.principal, self.settings.profile
        previous = response_ids.find(db, owner, after) if after else None
        if thread := threads.repeated(db, owner, asked):
            return thread, False
        earlier, known = threads.answered(db, owner, asked), threads.continued(db, owner, asked)
        has_no_answers = len(asked.messages) < 2 * asked.unanswered
        if previous and previous.is_latest and has_no_answers:
            earlier, known = [], (previous.thread, asked.unanswered)
        elif known:  # It could go on from one chat or regenerate another. The instructions decide.
            earlier = asked.alike(earlier)
            known = None if earlier and not asked.alike([known[0]]) else known
        # A second turn beside one that waits would put the same call up for approval twice.
        likeliest = asked.alike(earlier) or earlier
        if thread := next((each for each in likeliest if each.was_left_waiting), None):
            thread.key = None
            _move(thread, ThreadPosition(thread.first_serial))
            return _reopened(thread, asked), False
        thread, new = known or (self._seed(db, asked, workspace, with_tools, previous), 1)
        pending, was_left_waiting = _pending(db, thread), thread.was_left_waiting
        is_reply = _last_text(asked) in (APPROVE, DENY, CONTINUE) or CLARIFY in pending.values()
        interrupts = False
        if was_left_waiting and is_reply:
            thread.key = None
        else:
            thread.key, thread.last_serial = random_id(), thread.last_serial + 1
            # What a turn did after it was approved elsewhere is shown before the new answer.
            if pending or not was_left_waiting:
                interrupts = bool(sessions.open_turns(db, thread.session_id))
                _move(thread, ThreadPosition(thread.last_serial))
            self._instruct(db, thread, asked)
            if not sessions.open_turns(db, thread.session_id):
                resent_history.recall(db, thread, earlier)
        thread.new_messages = new
        if new == asked.unanswered:
            thread.since_serial = thread.last_serial
        return _reopened(thread, asked), interrupts

    def _instruct(self, db: Session, thread: ThreadRow, asked: ResentHistory) -> bool:
        return resent_history.instruct(db, thread, self.settings.masker().text(asked.instructions))

    async def _instruct_after_stop(self, session: SessionId, asked: ResentHistory) -> None:
        """If the stopped turn is slow to end, the instructions come with the next request."""

        def instruct(db: Session) -> bool:
            self._lock(db)
            thread = db.get(ThreadRow, session)
            return thread is None or self._instruct(db, thread, asked)

        deadline = time.monotonic() + _STOP_WAIT_SECONDS
        while not await self.store.write(instruct) and time.monotonic() < deadline:
            await asyncio.sleep(_STOP_POLL_SECONDS)

    def _seed(
        self,
        db: Session,
        asked: ResentHistory,
        workspace: Path,
        with_tools: bool,
        previous: EarlierResponse | None,
    ) -> ThreadRow:
        session_id, masker = SessionId(random_id()), self.settings.masker()
        session = SessionRow(
            id=session_id,
            principal=self.principal,
            profile=self.settings.profile,
            transcript_id=transcript.id_for(session_id),
            workspace=str(workspace),
            host=host_name.own(self.settings),
            tools_off=[]
            if with_tools
            else chat_contract.tools_of(self.settings, self.principal, workspace),
        )

        def masked(message: Message) -> Message:
            parts = (
                Text(text=masker.text(part.text)) if isinstance(part, Text) else part
                for part in message.parts
            )
            return Message(role=message.role, parts=tuple(parts))

        said = [*(previous.history(db) if previous else ()), *map(masked, asked.messages[:-1])]
        thread = resent_history.seed(db, session, said)
        if previous:
            sources = [previous.session.transcript_id]
            text_origins.of_resent_history(db, session.transcript_id, sources)
        return thread

    async def _answer_waiting(
        self, thread: ThreadRow, asked: ResentHistory, may_decide: bool
    ) -> list[str]:
        """Answers only approvals that the caller was shown, so that a retry approves no more.

        Returns why any of the answers did not count.
        """
        approvals, word = Approvals(self.client), _last_text(asked)
        pending = await self.store.read(_pending, thread)
        question = next((each for each, tool in pending.items() if tool == CLARIFY), None)
        if question and word not in (DENY, CONTINUE):
            text = asked.last(thread.new_messages).text.strip()
            await approvals.answer(question, approved=True, why=text)
            return []
        notices = []
        for shown in thread.seen_approvals if word in (APPROVE, DENY) else ():
            try:
                approval = await approvals.get(shown)
                # One that is another's to answer is shown again.
                if approval.may_answer and (may_decide or approval.tool == CLARIFY):
                    if word == APPROVE:
                        await approvals.approve(shown)
                    else:
                        await approvals.answer(shown, approved=False)
            except UsageError as error:
                notices.append(error.cause)
            except StoredOnly:
                pass  # The janitor wakes the run.
        return notices

    def _lock(self, db: Session) -> None:
        take_turns(db, f"threads/{self.principal}")


def _last_text(asked: ResentHistory) -> str:
    """The last message, as it is compared with the commands."""
    return asked.messages[-1].text.strip().lower()


def _images(message: Message) -> list[Image]:
    return [part for part in message.parts if isinstance(part, Image)]


def _pending(db: Session, thread: ThreadRow) -> dict[str, str]:
    """The tool of each approval that the caller was shown, and that still waits."""
    query = select(ApprovalRow.id, EffectRow.tool).join(
        EffectRow, col(EffectRow.id) == ApprovalRow.effect_id
    )
    waits = (
        col(ApprovalRow.id).in_(thread.seen_approvals),
        ApprovalRow.state == ApprovalState.PENDING,
    )
    return dict(db.exec(query.where(*waits).order_by(col(EffectRow.position))).all())


def _reopened(thread: ThreadRow, asked: ResentHistory) -> ThreadRow:
    thread.request, thread.history, thread.is_answered = asked.request, asked.histories[-1], False
    return thread


def _move(thread: ThreadRow, seen: ThreadPosition) -> None:
    thread.first_serial, thread.seen_event = seen.serial, seen.event
    thread.seen_input_tokens, thread.seen_output_tokens = seen.input_tokens, seen.output_tokens
    thread.seen_unknown_tokens, thread.seen_approvals = seen.unknown_tokens, seen.approvals


def _drop_if_unused(db: Session, session_id: SessionId) -> None:
    """A session with no turn is in no list, so nobody could delete the history in it."""
    if (session := db.get(SessionRow, session_id)) and not session.turn_count:
        threads.forget(db, session_id)
        deletion.empty(db, session_id)
        deletion.finish(db, session_id)
