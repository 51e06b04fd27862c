"""A stretch of a conversation as it stands now, with the files and images in it."""

import asyncio
import hashlib
import re
from dataclasses import dataclass, replace
from datetime import datetime

from sqlmodel import Session, col, func, select

from perdure.channels.chat.outbound import OutboundFile
from perdure.client.base import Resource
from perdure.client.runs.events import RunUpdate, read_update
from perdure.client.runs.workspace import workspace_of
from perdure.client.sessions.steps import StepView, steps_of
from perdure.client.sessions.turn_views import TurnView, turn_view
from perdure.core.errors import NotFound, UsageError
from perdure.core.ids import EffectId, RunId, SessionId
from perdure.core.messages import Image
from perdure.core.states import EffectState
from perdure.sessions import user_calls
from perdure.store import events, runs, search, sessions, transcript
from perdure.store.tables import EffectRow, EntryRow, RunRow, SessionRow, TranscriptRow, TurnRow
from perdure.tools.base import ToolError
from perdure.tools.files import outgoing

STEPS_IN_A_PAGE = 40

_NO_EVENTS = 2**31 - 1
_ENDED_HERE = re.compile(r"\s*\[This turn ended here\. .{0,500}\]\Z", re.DOTALL)


@dataclass(frozen=True)
class SentFile:
    name: str
    size: int
    is_image: bool
    sha256: str


@dataclass(frozen=True)
class EndedTurn:
    turn: TurnView
    after_step: int
    has_begun: bool
    sent_at: datetime


@dataclass(frozen=True)
class ConversationPage:
    title: str
    first: int
    """The first step that it covers, or 0 if nothing comes before."""
    last: int
    is_latest: bool
    steps: list[StepView]
    undone: set[int]
    typed_commands: set[int]
    """The steps that run a command which the person typed, as with /shell."""
    edits: set[EffectId]
    """The calls that changed files."""
    files: dict[EffectId, SentFile]
    ended: list[EndedTurn]
    open_turns: list[TurnView]
    now: RunUpdate | None
    """What the first open turn waits for. It has no events."""
    draft: str
    output: str
    to_undo: RunId | None


class ConversationPages(Resource):
    async def page(
        self, session: SessionId, *, first: int | None = None, last: int | None = None
    ) -> ConversationPage:
        """By default it ends at the latest step, and has STEPS_IN_A_PAGE of them."""
        return await self.store.read(self._page, session, first, last)

    async def latest_step(self, session: SessionId) -> int:
        return await self.store.read(lambda db: _latest_step(db, self._find(db, session)))

    async def draft(self, turn: TurnView) -> str:
        return await self.store.read(events.draft, turn.id)

    async def image(self, session: SessionId, step: int, index: int) -> Image:
        """One of those that the person sent before this step."""

        def read(db: Session) -> list[Image]:
            own = self._find(db, session).transcript_id
            found = steps_of(own, transcript.of_step(db, own, step))
            parts = (part for each in found for said in each.user_messages for part in said.parts)
            return [part for part in parts if isinstance(part, Image)]

        for image in (await self.store.read(read))[index:]:
            return image
        raise NotFound("There is no such image.")

    async def effect(self, session: SessionId, effect_id: str) -> EffectRow:
        def read(db: Session) -> EffectRow:
            effect = db.get(EffectRow, effect_id)
            if effect and runs.get(db, effect.run_id).session_id == self._find(db, session).id:
                return effect
            raise NotFound("This conversation has no such call.")

        return await self.store.read(read)

    async def sent_file(self, session: SessionId, effect_id: str) -> OutboundFile:
        """No copy is kept, so it is given only while the workspace has it as it was sent."""
        effect = await self.effect(session, effect_id)
        if (sent := _sent_file(effect)) is None:
            raise NotFound("That call sent no file.")

        def load() -> OutboundFile | None:
            tool_env = workspace_of(self.client, effect.run_id).tool_env
            try:
                file, _ = outgoing.load(tool_env, effect.arguments["path"])
            except ToolError:
                return None
            return file if hashlib.sha256(file.content).hexdigest() == sent.sha256 else None

        if file := await asyncio.to_thread(load):
            return file
        cause = f"{sent.name} has been changed or removed since it was sent."
        raise UsageError(cause, "Ask for it again in the conversation.")

    def _find(self, db: Session, session: SessionId) -> SessionRow:
        return sessions.find(db, self.principal, self.settings.profile, session)

    def _page(
        self, db: Session, session_id: SessionId, first: int | None, last: int | None
    ) -> ConversationPage:
        session = self._find(db, session_id)
        # Before the steps, so that a turn which moves on meanwhile is not missing from both.
        under_way = [turn_view(db, turn.run_id) for turn in sessions.open_turns(db, session.id)]
        whole, latest = db.get_one(TranscriptRow, session.transcript_id), _latest_step(db, session)
        last = latest if last is None else min(last, latest)
        first = last - STEPS_IN_A_PAGE + 1 if first is None else first
        first, under_way = first if first > 1 else 0, under_way if last == latest else []
        steps = [
            replace(step, text=_ENDED_HERE.sub("", step.text))
            for step in steps_of(whole.id, transcript.between(db, whole.id, first, last))
        ]
        calls = [call.id for step in steps for call in step.calls]
        effects = db.exec(select(EffectRow).where(col(EffectRow.id).in_(calls))).all()
        current, to_undo = next(iter(under_way), None), sessions.last_said(db, session.id, ())
        return ConversationPage(
            title=session.title,
            first=first,
            last=last,
            is_latest=last == latest,
            steps=steps,
            undone={step.number for step in steps if search.was_undone(whole, step.number)},
            typed_commands=_typed_commands(db, session, first, last),
            edits={effect.id for effect in effects if effect.changes},
            files={effect.id: sent for effect in effects if (sent := _sent_file(effect))},
            ended=_ended(db, session, first, last),
            open_turns=under_way,
            now=read_update(db, self.principal, current.id, _NO_EVENTS) if current else None,
            draft=events.draft(db, current.id) if current else "",
            output=events.output(db, current.id) if current else "",
            to_undo=to_undo.run_id if to_undo else None,
        )


def _latest_step(db: Session, session: SessionRow) -> int:
    query = select(func.max(EntryRow.step)).where(EntryRow.transcript_id == session.transcript_id)
    return db.exec(query).one() or 0


def _typed_commands(db: Session, session: SessionRow, first: int, last: int) -> set[int]:
    query = select(TurnRow.first_step, RunRow.inputs).where(
        TurnRow.run_id == RunRow.id,
        TurnRow.session_id == session.id,
        col(TurnRow.first_step).between(first, last),
    )
    return {step for step, inputs in db.exec(query) if step and user_calls.COMMAND in inputs}


def _ended(db: Session, session: SessionRow, first: int, last: int) -> list[EndedTurn]:
    """A turn with no steps of its own, such as an undo, stands after the step before it."""
    query = select(TurnRow.run_id, TurnRow.first_step, TurnRow.last_step).where(
        TurnRow.session_id == session.id, col(TurnRow.is_over), col(TurnRow.steered).is_(None)
    )
    found, after = [], 0
    for run_id, first_step, last_step in db.exec(query.order_by(col(TurnRow.serial))).all():
        after = last_step or (first_step - 1 if first_step else after)
        if first <= after <= last:
            run = runs.get(db, RunId(run_id))
            found.append(EndedTurn(turn_view(db, run.id), after, bool(first_step), run.created_at))
    return found


def _sent_file(effect: EffectRow) -> SentFile | None:
    is_offered = effect.tool == "send_file" and "download" in (effect.prepared or {})
    if is_offered and effect.state is EffectState.DONE and effect.receipt:
        return SentFile(**effect.receipt)
    return None
