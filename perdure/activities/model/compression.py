"""Compresses a history by pruning, summarizing or trimming. The transcript is not changed."""

import asyncio
from functools import partial

from sqlmodel import Session
from temporalio import activity

from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.hooks import MODEL_HOOKS
from perdure.activities.model.attempt import ModelCall, ask_model
from perdure.activities.payloads import CompressionRequest
from perdure.agent import compression, context_engine, history, summary
from perdure.agent.compression import CompressionCause, CompressionMethod, CompressionPlan
from perdure.core.errors import Layer, RunFailure, UsageError
from perdure.core.messages import Message, ToolSpec
from perdure.effects import lifecycle, receipts
from perdure.providers.base import ModelReply, ModelRequest, ReplyDefect
from perdure.providers.models import Model, estimate_tokens, summariser
from perdure.store import effects, events, runs, sessions
from perdure.store.tables import CompressionRow, RunRow, TranscriptRow, TurnRow

_TRIES = 2
"""Tries for each summarizing model. If all fail, the history is trimmed instead."""

_UNKNOWN_ROOM = 100_000


class CompressionActivities(ActivityGroup):
    @activity.defn
    async def compress(self, requested: CompressionRequest) -> None:
        context = await self.worker.run_context_at(requested.step)
        key = context.transcript_id, requested.after + 1
        if await self.store.read(lambda db: db.get(CompressionRow, key)):
            return
        model, _ = await asyncio.to_thread(context.usable_model)
        plan = await self.store.read(_plan, context, requested, model)
        before, space = plan.blank.tokens_before, compression.input_limit(model)
        candidate = plan.pruning()
        is_enough = requested.why == CompressionCause.THRESHOLD and plan.is_enough(candidate)
        if plan.middle() and not is_enough:
            candidate = min(
                candidate,
                await self._summarize_or_trim(context, requested, plan, model.name),
                key=lambda each: each.tokens_after,
            )
        if requested.why == CompressionCause.OVERFLOW:
            candidate = plan.fitted(candidate, plan.fixed_tokens + plan.goal)
        elif space:
            candidate = plan.fitted(candidate, space)
        await self.store.write(
            _record, context, candidate if candidate.tokens_after < before else plan.blank
        )

    async def _summarize_or_trim(
        self, context: RunContext, requested: CompressionRequest, plan: CompressionPlan, main: str
    ) -> CompressionRow:
        facts = await self.store.read(_facts, context, plan.facts_tokens)
        config = await asyncio.to_thread(context.tool_env.settings.config)
        if (engine := config.compression.engine) and (
            text := await self._engine_summary(context, plan, engine)
        ):
            cut = plan.folding(CompressionMethod.SUMMARY, text, facts)
            cut.model = engine
            if cut.tokens_after < plan.blank.tokens_before:
                return cut
        for name in dict.fromkeys(filter(None, [summariser(config), main])):
            if text := await self._summary(context, requested, plan, name, is_main=name == main):
                candidate = plan.folding(CompressionMethod.SUMMARY, text, facts)
                candidate.model = name
                if candidate.tokens_after < plan.blank.tokens_before:
                    return candidate
        trimmed = summary.without_a_model(plan.middle(), plan.blank.summary, plan.summary_tokens)
        return plan.folding(CompressionMethod.TRIM, trimmed, facts)

    async def _engine_summary(
        self, context: RunContext, plan: CompressionPlan, engine: str
    ) -> str | None:
        try:
            return await context_engine.summary(engine, plan, context.tool_env)
        except UsageError as error:
            note = f"The context engine `{engine}` wrote no summary. {error}"
            await self.store.write(events.lock_and_note, context.run_id, note, ok=False)
            return None

    async def _summary(
        self,
        context: RunContext,
        requested: CompressionRequest,
        plan: CompressionPlan,
        name: str,
        *,
        is_main: bool,
    ) -> str | None:
        purpose = f"summary/{context.transcript_id}/{plan.blank.number}/{name}"
        attempts = await self.store.read(runs.attempts, context.run_id, purpose)
        if answers := [attempt.answer for attempt in attempts if attempt.answer is not None]:
            return answers[0]
        if sum(attempt.error is not None for attempt in attempts) >= _TRIES:
            return None

        def keep(db: Session, _run: RunRow, reply: ModelReply) -> str:
            text = runs.attempts(db, context.run_id, purpose)[0].answer = reply.message.text.strip()
            return text

        request = partial(_request, context, requested, plan, is_main)
        model_call = ModelCall(
            purpose, request, keep, 0, model=None if is_main else name, may_wait_long=False
        )
        try:
            return await ask_model(context, model_call, MODEL_HOOKS)
        except RunFailure as failure:
            lifecycle.require_open(await self.store.read(runs.get, context.run_id))
            if failure.layer is Layer.PROVIDER:
                note = f"{name} wrote no summary. {failure.message}"
                await self.store.write(events.lock_and_note, context.run_id, note, ok=False)
            return None


def _plan(
    db: Session, context: RunContext, requested: CompressionRequest, model: Model
) -> CompressionPlan:
    row, previous = (
        db.get_one(TranscriptRow, context.transcript_id),
        history.latest_compression(db, context.transcript_id),
    )
    entries = history.entries(db, row, previous)
    tools = [ToolSpec.model_validate(spec) for spec in row.tools]
    fixed = estimate_tokens(ModelRequest(row.system, [], tools, 0))
    size, space = compression.size_of(entries, previous), compression.input_limit(model)
    carried = {"tail_from", "pruned_before", "kept", "summary", "facts"}
    blank = CompressionRow(
        **(previous.model_dump(include=carried) if previous else {}),
        transcript_id=row.id,
        number=requested.after + 1,
        at_step=requested.step.number,
        cause=requested.why,
        method=CompressionMethod.NONE,
        tokens_before=fixed + size,
        tokens_after=fixed + size,
    )
    goal = compression.goal_for(
        CompressionCause(requested.why), size, space and model.threshold * space - fixed
    )
    turn = None if context.depth else db.get(TurnRow, context.run_id)
    return CompressionPlan(entries, blank, fixed, goal, (turn and turn.first_step) or 1)


def _request(
    context: RunContext,
    requested: CompressionRequest,
    plan: CompressionPlan,
    is_main: bool,
    db: Session,
    model: Model,
    _defect: ReplyDefect | None,
) -> ModelRequest:
    room = compression.input_limit(model) or _UNKNOWN_ROOM
    if requested.why == CompressionCause.OVERFLOW and is_main:
        room = min(room, plan.blank.tokens_before // 2)
    focus = ""
    if requested.why == CompressionCause.BY_HAND:
        focus = Message.model_validate(db.get_one(TurnRow, context.run_id).message).text
    # A margin, because the size of a request is only an estimate.
    return summary.request(
        plan.middle(),
        plan.blank.summary,
        focus,
        input_tokens=room * 4 // 5,
        cap=plan.summary_tokens,
    )


def _facts(db: Session, context: RunContext, tokens: int) -> str:
    if context.session_id and not context.depth:
        done = sessions.effects_behind(db, context.session_id)
    else:
        done = list(effects.of_transcripts(db, [context.transcript_id]))
    todo = db.get_one(TranscriptRow, context.transcript_id).todo
    return summary.facts(receipts.of_remaining_effects(done), todo, tokens)


def _record(db: Session, context: RunContext, candidate: CompressionRow) -> None:
    lifecycle.require_open(runs.lock(db, context.run_id))
    if db.get(CompressionRow, (candidate.transcript_id, candidate.number)) is None:
        db.add(candidate)
        db.get_one(TranscriptRow, candidate.transcript_id).revision += 1
        events.note(db, context.run_id, compression.describe(candidate))
