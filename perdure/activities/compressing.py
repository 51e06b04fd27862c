"""One compression: prune, or else sum up, or else trim. It adds a row, and changes no entry."""

import asyncio
from functools import partial

from sqlmodel import Session
from temporalio import activity

from perdure.activities.job import Activities, Job
from perdure.activities.model_call import Question, ask_model
from perdure.activities.payloads import Squeeze
from perdure.context import compression, history, summary
from perdure.context.compression import Method, Plan, Why
from perdure.core.errors import Layer, RunFailure
from perdure.core.messages import Message, ToolSpec
from perdure.effects import lifecycle, receipts
from perdure.providers.base import Flaw, Reply, Request
from perdure.providers.models import Model, estimate_tokens, summariser
from perdure.store import effects, events, runs, sessions
from perdure.store.tables import Compression, Run, Transcript, Turn

_TRIES = 2
"""For each summariser. There is a way on without any."""

_UNKNOWN_ROOM = 100_000


class Compressing(Activities):
    @activity.defn
    async def compress(self, order: Squeeze) -> None:
        job = await self.desk.job_at(order.step)
        key = job.transcript_id, order.after + 1
        if await self.store.read(lambda db: db.get(Compression, key)):
            return
        model, _ = await asyncio.to_thread(job.usable_model)
        plan = await self.store.read(_plan, job, order, model)
        before, space = plan.blank.tokens_before, compression.room(model)
        cut = plan.pruning()
        is_enough = order.why == Why.THRESHOLD and plan.is_enough(cut)
        if plan.middle() and not is_enough:
            cut = min(
                cut,
                await self._fold(job, order, plan, model.name),
                key=lambda each: each.tokens_after,
            )
        if order.why == Why.OVERFLOW:
            cut = plan.fitted(cut, plan.fixed_tokens + plan.goal)
        elif space:
            cut = plan.fitted(cut, space)
        await self.store.write(_record, job, cut if cut.tokens_after < before else plan.blank)

    async def _fold(self, job: Job, order: Squeeze, plan: Plan, main: str) -> Compression:
        facts = await self.store.read(_facts, job, plan.facts_tokens)
        config = await asyncio.to_thread(job.place.settings.config)
        for name in dict.fromkeys(filter(None, [summariser(config), main])):
            if text := await self._summary(job, order, plan, name, is_main=name == main):
                cut = plan.folding(Method.SUMMARY, text, facts)
                cut.model = name
                if cut.tokens_after < plan.blank.tokens_before:
                    return cut
        trimmed = summary.without_a_model(plan.middle(), plan.blank.summary, plan.summary_tokens)
        return plan.folding(Method.TRIM, trimmed, facts)

    async def _summary(
        self, job: Job, order: Squeeze, plan: Plan, name: str, *, is_main: bool
    ) -> str | None:
        purpose = f"summary/{job.transcript_id}/{plan.blank.number}/{name}"
        attempts = await self.store.read(runs.attempts, job.id, purpose)
        if answers := [attempt.answer for attempt in attempts if attempt.answer is not None]:
            return answers[0]
        if sum(attempt.error is not None for attempt in attempts) >= _TRIES:
            return None

        def keep(db: Session, _run: Run, reply: Reply) -> str:
            text = runs.attempts(db, job.id, purpose)[0].answer = reply.message.text.strip()
            return text

        request = partial(_request, job, order, plan, is_main)
        question = Question(
            purpose, request, keep, 0, model=None if is_main else name, may_wait_long=False
        )
        try:
            return await ask_model(self.desk, job, question)
        except RunFailure as failure:
            lifecycle.require_open(await self.store.read(runs.get, job.id))
            if failure.layer is Layer.PROVIDER:
                note = f"{name} wrote no summary. {failure.message}"
                await self.store.write(events.tell, job.id, note, ok=False)
            return None


def _plan(db: Session, job: Job, order: Squeeze, model: Model) -> Plan:
    row, previous = (
        db.get_one(Transcript, job.transcript_id),
        history.latest_cut(db, job.transcript_id),
    )
    entries = history.entries(db, row, previous)
    tools = [ToolSpec.model_validate(spec) for spec in row.tools]
    fixed = estimate_tokens(Request(row.system, [], tools, 0))
    size, space = compression.size_of(entries, previous), compression.room(model)
    carried = {"tail_from", "pruned_before", "kept", "summary", "facts"}
    blank = Compression(
        **(previous.model_dump(include=carried) if previous else {}),
        transcript_id=row.id,
        number=order.after + 1,
        at_step=order.step.number,
        cause=order.why,
        method=Method.NONE,
        tokens_before=fixed + size,
        tokens_after=fixed + size,
    )
    goal = compression.goal_for(Why(order.why), size, space and model.threshold * space - fixed)
    turn = None if job.depth else db.get(Turn, job.id)
    return Plan(entries, blank, fixed, goal, (turn and turn.first_step) or 1)


def _request(
    job: Job,
    order: Squeeze,
    plan: Plan,
    is_main: bool,
    db: Session,
    model: Model,
    _flaw: Flaw | None,
) -> Request:
    room = compression.room(model) or _UNKNOWN_ROOM
    if order.why == Why.OVERFLOW and is_main:
        room = min(room, plan.blank.tokens_before // 2)
    focus = ""
    if order.why == Why.BY_HAND:
        focus = Message.model_validate(db.get_one(Turn, job.id).message).text
    # A margin, because the size of a request is only an estimate.
    return summary.request(
        plan.middle(), plan.blank.summary, focus, room=room * 4 // 5, cap=plan.summary_tokens
    )


def _facts(db: Session, job: Job, tokens: int) -> str:
    if job.session_id and not job.depth:
        done = sessions.effects_behind(db, job.session_id)
    else:
        done = list(effects.of_transcripts(db, [job.transcript_id]))
    todo = db.get_one(Transcript, job.transcript_id).todo
    return summary.facts(receipts.of_what_stands(done), todo, tokens)


def _record(db: Session, job: Job, cut: Compression) -> None:
    lifecycle.require_open(runs.lock(db, job.id))
    if db.get(Compression, (cut.transcript_id, cut.number)) is None:
        db.add(cut)
        db.get_one(Transcript, cut.transcript_id).revision += 1
        events.note(db, job.id, compression.told(cut))
