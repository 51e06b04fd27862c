"""What a session does around each turn."""

import asyncio
from contextlib import suppress

from sqlmodel import Session
from temporalio import activity

from perdure.activities import hooks
from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.payloads import (
    CompensationRequest,
    CompressionRequest,
    SessionTask,
    StepRef,
    TurnEnd,
)
from perdure.activities.run.end import seal_aborted
from perdure.activities.tools.agent_tools import grant_provided
from perdure.agent import project_context, prompt
from perdure.agent.compression import CompressionCause
from perdure.agent.memory import recall
from perdure.core.clock import now
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.ids import SessionId
from perdure.core.messages import Message
from perdure.core.states import RunStatus, TurnKind
from perdure.effects import compensation, file_summary, lifecycle
from perdure.policy.provenance import messages
from perdure.sessions import turns
from perdure.store import origins, runs, sessions, time_used, transcript
from perdure.store.database import StoreUnavailable
from perdure.store.tables import OriginRow, RunRow, SessionRow, TranscriptRow, TurnRow
from perdure.telemetry.logs import masker_of

_WAITS_FOR_CLAIMS = 30
_WAIT_SECONDS = 0.05


class SessionActivities(ActivityGroup):
    @activity.defn
    async def next_turn(self, session_id: SessionId) -> SessionTask | None:
        turn, is_first = await self.store.read(_oldest_open_turn, session_id)
        if turn is None:
            return None
        context = await self.worker.run_context(turn.run_id)
        try:
            return await self._begin(context, turn, is_first=is_first)
        except StoreUnavailable:
            raise
        except (RunFailure, PerdureError) as error:
            layer = error.layer if isinstance(error, RunFailure) else Layer.CONTRACT
            failure = RunFailure(layer, masker_of(context.tool_env.settings).text(str(error)))
            await self.store.write(lifecycle.fail, context.run_id, context.contract, failure)
            return SessionTask(context.run_id)

    @activity.defn
    async def end_turn(self, ended: TurnEnd) -> CompensationRequest | None:
        """Returns the compensation that must come first, if any must."""
        context = await self.worker.run_context(ended.run_id)
        late = await asyncio.to_thread(file_summary.late_warnings, context.tool_env)
        # A command that was interrupted reports within moments, which is quicker than settling it.
        for _ in range(_WAITS_FOR_CLAIMS):
            run, turn, order = await self.store.write(_end, context, ended, bool(late))
            if order is None or order.roll_back:
                break
            await asyncio.sleep(_WAIT_SECONDS)
        if order is None and not turn.is_over:
            await file_summary.store(context.tool_env, late)
            run = await self.store.write(turns.end, context.run_id)
        is_answer = turn.kind is TurnKind.SAY and run.status is RunStatus.SUCCEEDED
        if is_answer and activity.info().attempt == 1:
            with suppress(PerdureError):  # The turn is over, whatever has become of the settings.
                await hooks.around_session(context, "turn_end", run.report or "")
                if "memory" in context.contract.tools and not context.is_user_command:
                    await recall.sync(
                        context.tool_env,
                        *await self.store.read(_text_for_memory, context, turn, run),
                    )
        return order

    async def _begin(self, context: RunContext, turn: TurnRow, *, is_first: bool) -> SessionTask:
        tools, specs = await context.tools(), await context.tool_specs()
        if turn.kind is TurnKind.SAY and turn.first_step is None:
            if is_first:
                await hooks.around_session(context, "session_start", _text(turn))
            await hooks.around_session(context, "turn_start", _text(turn))
        system = await _system_prompt(context) if is_first else ""
        asks = turn.kind is TurnKind.SAY and "memory" in tools and not context.is_user_command
        recalled = await recall.prefetch(context.tool_env, _text(turn)) if asks else ""
        local_now = context.tool_env.settings.config().local(now())

        def begin(db: Session) -> SessionTask:
            asides = [recalled, prompt.turn_note(local_now, runs.get(db, context.run_id).woke)]
            begun = turns.begin(db, context.run_id, system, specs, asides)
            run = runs.get(db, context.run_id)
            grant_provided(db, run, context.contract, tools)
            return _task(db, context, run, begun)

        return await self.store.write(begin)


def _oldest_open_turn(db: Session, session_id: SessionId) -> tuple[TurnRow | None, bool]:
    """Returns the turn, and whether the session still lacks its system prompt."""
    waiting = sessions.open_turns(db, session_id)
    if not waiting:
        return None, False
    return waiting[0], not db.get_one(TranscriptRow, transcript.id_for(session_id)).system


async def _system_prompt(context: RunContext) -> str:
    tool_env, tools = context.tool_env, await context.tools()
    sections = await asyncio.to_thread(project_context.sections, tool_env, tools, project=True)
    where = f"It works in {tool_env.workspace}."
    if await context.store.read(_is_shared, context):
        where += " It is in a chat that other people read. Only this person's messages reach you."
    notes = await recall.snapshot(tool_env) if "memory" in tools else ""
    return prompt.chat_prompt(sections, {"Memory": notes, "This session": where})


def _is_shared(db: Session, context: RunContext) -> bool:
    return bool(db.get_one(SessionRow, context.session_id).shared_in)


def _task(db: Session, context: RunContext, run: RunRow, turn: TurnRow) -> SessionTask:
    if run.outcome or turn.first_step is None:
        return SessionTask(context.run_id)
    if turn.undoes:
        return SessionTask(context.run_id, undoes=turn.undoes)
    step = StepRef(context.run_id, context.transcript_id, turn.first_step)
    if turn.kind is TurnKind.SAY:
        seconds = time_used.seconds_left(db, run, context.contract.budget.time)
        return SessionTask(context.run_id, step, seconds, context.model_name)
    latest = transcript.compressions(db, context.transcript_id, limit=1)
    # After a reset, this turn's own compression may be there already.
    is_own = bool(latest and run.admitted_at and latest[0].created_at >= run.admitted_at)
    after = latest[0].number - is_own if latest else 0
    return SessionTask(
        context.run_id, compression=CompressionRequest(step, CompressionCause.BY_HAND, after)
    )


def _end(
    db: Session, context: RunContext, ended: TurnEnd, has_warnings: bool
) -> tuple[RunRow, TurnRow, CompensationRequest | None]:
    turn = db.get_one(TurnRow, context.run_id)
    sessions.lock(db, turn.session_id)
    run = (
        seal_aborted(db, context, ended.abort)
        if ended.abort
        else turns.conclude(db, context.run_id)
    )
    if not (ended.is_settled or turn.is_over) and compensation.is_needed(db, run):
        return run, turn, CompensationRequest(run.id, run.roll_back)
    if not turn.is_over and (has_warnings or file_summary.has_file_calls(db, run.id)):
        return run, turn, None  # It ends once its files are listed.
    return turns.end(db, context.run_id), turn, None


def _text_for_memory(
    db: Session, context: RunContext, turn: TurnRow, run: RunRow
) -> tuple[str, str]:
    """Returns the message and the reply, without untrusted text that later sessions would get."""
    if origins.first_untrusted(db, OriginRow.transcript_id == context.transcript_id):
        return messages.own_words(_text(turn)), ""
    return _text(turn), run.report or ""


def _text(turn: TurnRow) -> str:
    return Message.model_validate(turn.message).text
