"""What a session does around each turn."""

import asyncio
from contextlib import suppress

from sqlmodel import Session
from temporalio import activity

from perdure.activities import hooks
from perdure.activities.closing import seal_aborted
from perdure.activities.job import Activities, Job
from perdure.activities.kit import grant_provided
from perdure.activities.payloads import Compensating, Ended, Squeeze, Step, Task
from perdure.context import prompt, surroundings
from perdure.context.compression import Why
from perdure.context.memory import recall
from perdure.core.clock import now
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.ids import SessionId
from perdure.core.messages import Message
from perdure.core.states import RunStatus, TurnKind
from perdure.effects import compensation, file_summary, lifecycle
from perdure.effects.provenance import messages
from perdure.sessions import turns
from perdure.store import origins, runs, sessions, transcript
from perdure.store.database import StoreUnavailable
from perdure.store.tables import Conversation, Origin, Run, Transcript, Turn
from perdure.telemetry.logs import masker_of

_WAITS_FOR_CLAIMS = 30
_WAIT_SECONDS = 0.05


class Conversing(Activities):
    @activity.defn
    async def next_turn(self, session_id: SessionId) -> Task | None:
        turn, is_first = await self.store.read(_first_in_line, session_id)
        if turn is None:
            return None
        job = await self.desk.job(turn.run_id)
        try:
            return await self._begin(job, turn, is_first=is_first)
        except StoreUnavailable:
            raise
        except (RunFailure, PerdureError) as error:
            layer = error.layer if isinstance(error, RunFailure) else Layer.CONTRACT
            failure = RunFailure(layer, masker_of(job.place.settings).text(str(error)))
            await self.store.write(lifecycle.fail, job.id, job.contract, failure)
            return Task(job.id)

    @activity.defn
    async def end_turn(self, ended: Ended) -> Compensating | None:
        """Returns the compensation that must come first, if any must."""
        job = await self.desk.job(ended.run_id)
        late = await asyncio.to_thread(file_summary.late_warnings, job.place)
        # A command that was interrupted reports within moments, which is quicker than settling it.
        for _ in range(_WAITS_FOR_CLAIMS):
            run, turn, order = await self.store.write(_end, job, ended, bool(late))
            if order is None or order.roll_back:
                break
            await asyncio.sleep(_WAIT_SECONDS)
        if order is None and not turn.is_over:
            await file_summary.store(job.place, late)
            run = await self.store.write(turns.end, job.id)
        is_answer = turn.kind is TurnKind.SAY and run.status is RunStatus.SUCCEEDED
        if is_answer and activity.info().attempt == 1:
            with suppress(PerdureError):  # The turn is over, whatever has become of the settings.
                await hooks.around_session(self.desk, job, "turn_end", run.report or "")
                if "memory" in job.contract.tools:
                    await recall.sync(job.place, *await self.store.read(_to_keep, job, turn, run))
        return order

    async def _begin(self, job: Job, turn: Turn, *, is_first: bool) -> Task:
        kit = await job.kit()
        if turn.kind is TurnKind.SAY and turn.first_step is None:
            if is_first:
                await hooks.around_session(self.desk, job, "session_start", _text(turn))
            await hooks.around_session(self.desk, job, "turn_start", _text(turn))
        system = await _system_prompt(job) if is_first else ""
        asks = turn.kind is TurnKind.SAY and "memory" in kit.tools
        recalled = await recall.prefetch(job.place, _text(turn)) if asks else ""

        def begin(db: Session) -> Task:
            begun = turns.begin(db, job.id, system, kit.specs, recalled)
            run = runs.get(db, job.id)
            grant_provided(db, run, job.contract, kit.tools)
            return _task(db, job, run, begun)

        return await self.store.write(begin)


def _first_in_line(db: Session, session_id: SessionId) -> tuple[Turn | None, bool]:
    """And whether the session still lacks its system prompt."""
    waiting = sessions.open_turns(db, session_id)
    if not waiting:
        return None, False
    return waiting[0], not db.get_one(Transcript, transcript.id_for(session_id)).system


async def _system_prompt(job: Job) -> str:
    place, tools = job.place, await job.tools()
    context = await asyncio.to_thread(surroundings.sections, place, tools, project=True)
    began = f"It began on {prompt.time_of(now().astimezone())}, in {place.workspace}."
    if await job.place.require_store().read(_is_shared, job):
        began += " It is in a chat that other people read. Only this person's messages reach you."
    notes = await recall.snapshot(place) if "memory" in tools else ""
    return prompt.chat_prompt(context, {"Memory": notes, "This session": began})


def _is_shared(db: Session, job: Job) -> bool:
    return bool(db.get_one(Conversation, job.session_id).shared_in)


def _task(db: Session, job: Job, run: Run, turn: Turn) -> Task:
    if run.outcome or turn.first_step is None:
        return Task(job.id)
    if turn.undoes:
        return Task(job.id, undoes=turn.undoes)
    step = Step(job.id, job.transcript_id, turn.first_step)
    if turn.kind is TurnKind.SAY:
        return Task(job.id, step, job.contract.budget.time.total_seconds(), job.thinker)
    latest = transcript.compressions(db, job.transcript_id, limit=1)
    # After a reset, this turn's own compression may be there already.
    is_own = bool(latest and run.admitted_at and latest[0].created_at >= run.admitted_at)
    after = latest[0].number - is_own if latest else 0
    return Task(job.id, squeeze=Squeeze(step, Why.BY_HAND, after))


def _end(
    db: Session, job: Job, ended: Ended, has_warnings: bool
) -> tuple[Run, Turn, Compensating | None]:
    turn = db.get_one(Turn, job.id)
    sessions.lock(db, turn.session_id)
    run = seal_aborted(db, job, ended.abort) if ended.abort else turns.conclude(db, job.id)
    if not (ended.is_settled or turn.is_over) and compensation.is_owed(db, run):
        return run, turn, Compensating(run.id, run.roll_back)
    if not turn.is_over and (has_warnings or file_summary.has_file_calls(db, run.id)):
        return run, turn, None  # It ends once its files are listed.
    return turns.end(db, job.id), turn, None


def _to_keep(db: Session, job: Job, turn: Turn, run: Run) -> tuple[str, str]:
    """A reply can repeat a stranger's orders, and a memory provider would tell later sessions."""
    if origins.first_untrusted(db, Origin.transcript_id == job.transcript_id):
        return messages.own_words(_text(turn)), ""
    return _text(turn), run.report or ""


def _text(turn: Turn) -> str:
    return Message.model_validate(turn.message).text
