"""The first half of a step: get a reply, from the model or from the contract's fixed steps."""

import sys
from collections.abc import Mapping
from functools import partial
from itertools import dropwhile, groupby

from sqlmodel import Session
from temporalio import activity

from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.hooks import MODEL_HOOKS, has_tool_hooks
from perdure.activities.model import fixed_steps
from perdure.activities.model.attempt import ContextOverflow, ModelCall, ask_model
from perdure.activities.model.vision import Descriptions, Undescribed
from perdure.activities.payloads import CallRef, CompressionRequest, ModelStep, StepRef
from perdure.agent import compression, prompt
from perdure.agent.compression import CompressionCause, CompressionMethod
from perdure.agent.history import ModelHistory
from perdure.agent.loop_tools import FINISH
from perdure.agent.required_calls import changing_tools, has_called, may_need_a_change
from perdure.agent.task_echo import restates_task
from perdure.agent.tool_search import unwrapped
from perdure.contracts.model import JudgeCheck
from perdure.core.errors import Layer, RunFailure
from perdure.core.labels import call_label
from perdure.core.messages import Message, TokenUsage, ToolCall
from perdure.effects import lifecycle
from perdure.policy import budget
from perdure.providers import text_calls
from perdure.providers.base import ModelReply, ModelRequest, ReplyDefect, StopReason
from perdure.providers.models import Model, estimate_tokens
from perdure.sessions import inbox, user_calls
from perdure.store import events, runs, transcript
from perdure.store.tables import RunRow, TurnRow
from perdure.store.transcript import TranscriptEntry
from perdure.tools.backends import named
from perdure.tools.base import EffectClass, Tool
from perdure.tools.files import documents

_MOST_CORRECTIONS = 3


class _TooLong(Exception):
    """Nothing was reserved, because the history has passed the threshold."""


class ModelActivities(ActivityGroup):
    @activity.defn(name="think")
    async def call_model(self, step: StepRef) -> ModelStep:
        context = await self.worker.run_context_at(step)
        key, histories = (step.transcript_id, step.number), self.worker.histories
        # A stored reply is never requested again. The reservation would find it too, so a worker
        # that has just run the step before can skip this query.
        must_look = activity.info().attempt > 1 or not histories.goes_on_to(*key)
        if must_look and (stored := await self.store.read(histories.reply_or_load, *key)):
            return await _model_step(context, step, stored)
        try:
            run, entry = await self._get_reply(context, step)
        except (_TooLong, ContextOverflow) as error:
            return ModelStep([], False, await self.store.read(_compression_request, step, error))
        lifecycle.require_open(run)
        self.worker.note_new_reply(step, entry.message)
        return await _model_step(context, step, entry)

    async def _get_reply(
        self, context: RunContext, step: StepRef
    ) -> tuple[RunRow, TranscriptEntry]:
        record = partial(_record, context, step)
        if context.contract.steps:
            tools = await context.tools() | await context.loop_tools()
            part = await self.store.read(fixed_steps.next_part, context, step.number, tools)
            fixed = ModelReply(
                Message(role="assistant", parts=(part,)), TokenUsage(), StopReason.DONE
            )
            return await self.store.write(
                lambda db: record(db, runs.lock(db, context.run_id), fixed)
            )
        if context.session_id and context.tool_env.inputs and not context.depth:
            turn = await self.store.read(lambda db: db.get_one(TurnRow, context.run_id))
            steps_taken = step.number - (turn.first_step or 0)
            if message := user_calls.reply_at(context.tool_env.inputs, steps_taken):
                reply = ModelReply(message, TokenUsage(), StopReason.DONE)
                return await self.store.write(
                    lambda db: record(db, runs.lock(db, context.run_id), reply)
                )
        judges = sum(isinstance(check, JudgeCheck) for check in context.contract.verifier)
        descriptions = Descriptions(context)
        request = partial(self._request, context, await context.tools(), step, descriptions)
        model_call = ModelCall(
            _purpose(step),
            request,
            record,
            judges,
            show_draft=not context.depth,
            find_defect=partial(_find_defect, context),
        )
        while True:
            try:
                return await ask_model(context, model_call, MODEL_HOOKS)
            except Undescribed as image:
                await descriptions.add(image)

    def _request(
        self,
        context: RunContext,
        tools: Mapping[str, Tool],
        step: StepRef,
        descriptions: Descriptions,
        db: Session,
        model: Model,
        defect: ReplyDefect | None,
    ) -> ModelRequest:
        # Not on a retry, since the attempt before could still record a reply that never saw it.
        if context.session_id and not context.depth and activity.info().attempt == 1:
            inbox.take_steering(db, context.session_id, context.run_id, step.number)
        key, histories = (step.transcript_id, step.number), self.worker.histories
        history = histories.for_step(db, *key)
        requires_call = _requires_call(context, tools, history)
        if defect:
            _correct(db, step, prompt.correction(defect, requires_call=requires_call))
            history = histories.for_step(db, *key)
        request = ModelRequest(
            history.system,
            descriptions.put_into(db, history.messages, model),
            history.tools,
            sys.maxsize,
            requires_call,
            is_retry=defect is not None,
            may_quote_call=bool(context.session_id)
            and not context.depth
            and defect is not ReplyDefect.CALL_AS_TEXT,
            task=""
            if context.session_id or context.depth
            else prompt.goal(context.contract, context.shown_values),
        )
        if compression.is_due(estimate_tokens(request), model, history.cut, step.number):
            raise _TooLong
        return request


def _requires_call(context: RunContext, tools: Mapping[str, Tool], history: ModelHistory) -> bool:
    # After a compression, the history may no longer show the calls that were made.
    if context.depth or history.cut or not may_need_a_change(context.contract.verifier):
        return False
    names = changing_tools(tools)
    return bool(names) and not has_called(names, history.messages, since=prompt.REPAIR_WITH_TOOLS)


def _find_defect(
    context: RunContext, request: ModelRequest, reply: ModelReply
) -> ReplyDefect | None:
    """Returns why the reply cannot be used, or None."""
    if context.contract.sources and request.task and restates_task(reply.message, request):
        return ReplyDefect.RESTATED_TASK
    if reply.stop is not StopReason.DONE or reply.message.calls:
        return None
    text = reply.message.text
    if request.tools and text_calls.has_unparsed_call(text, request):
        return ReplyDefect.CALL_AS_TEXT
    # The model may have meant the remaining cases, so they are retried once and then accepted.
    is_first_try = context.contract.budget.retries > 0 and not request.is_retry
    if not text.strip():  # A job's verifier can still judge the work. A chat has no answer.
        return ReplyDefect.EMPTY if context.session_id or is_first_try else None
    if not text_calls.has_fenced_call(text, request):
        return None
    is_only_code = text_calls.is_only_code(text)
    # A person may have asked for an example. In a job, a call alone is never the report.
    is_suspect = (
        (is_only_code and is_first_try) if context.session_id else is_only_code or is_first_try
    )
    return ReplyDefect.CALL_AS_TEXT if is_suspect else None


def _correct(db: Session, step: StepRef, text: str | None) -> None:
    """Tells the model what was wrong, since the same request could fail in the same way."""
    attempts = sorted(runs.attempts(db, step.run_id, _purpose(step)), key=lambda a: a.created_at)
    retries = len([*dropwhile(lambda attempt: not attempt.flaw, attempts)])
    if text and retries <= _MOST_CORRECTIONS:
        transcript.add_prompt(
            db, step.transcript_id, step.number, Message.user(text), mark=transcript.ASIDE
        )


def _purpose(step: StepRef) -> str:
    return f"{step.transcript_id}/{step.number}"


def _compression_request(
    db: Session, step: StepRef, error: _TooLong | ContextOverflow
) -> CompressionRequest:
    """Asks for a compression, or raises the overflow if compressing has stopped helping."""
    latest = transcript.compressions(db, step.transcript_id, limit=compression.MOST_OVERFLOWS)
    why = (
        CompressionCause.OVERFLOW
        if isinstance(error, ContextOverflow)
        else CompressionCause.THRESHOLD
    )
    tried = [cut.method for cut in latest if (cut.at_step, cut.cause) == (step.number, why)]
    is_futile = (
        step.number == 1
        or CompressionMethod.NONE in tried
        or len(tried) == compression.MOST_OVERFLOWS
    )
    if why is CompressionCause.OVERFLOW and is_futile:
        raise error
    return CompressionRequest(step, why, latest[0].number if latest else 0)


def _record(
    context: RunContext, step: StepRef, db: Session, run: RunRow, reply: ModelReply
) -> tuple[RunRow, TranscriptEntry]:
    """Stores the reply. If it fails the run, that is stored too, so that a retry cannot go on."""
    key = step.transcript_id, step.number, transcript.REPLY
    if stored := transcript.get(db, *key):
        return run, stored
    entry = transcript.add(db, *key, reply.message, reply.stop)
    calls = [call_label(call.name, call.arguments) for call in map(unwrapped, reply.message.calls)]
    # A fixed step's last "reply" is the result that was shown just before.
    is_fixed = context.contract.steps or context.is_user_command
    text = "" if is_fixed or context.depth else reply.message.text
    events.add(
        db,
        context.run_id,
        events.EventKind.REPLY,
        step=step.number,
        text=text,
        calls=calls,
        depth=context.depth,
    )
    try:
        _accept_reply(db, run, context, step, reply)
    except RunFailure as failure:
        context.fail(db, failure)
    return run, entry


def _accept_reply(
    db: Session, run: RunRow, context: RunContext, step: StepRef, reply: ModelReply
) -> None:
    message = reply.message
    if reply.stop is StopReason.REFUSED:
        words = ("The model refused the job.", reply.stop_details[:500], message.text[:500])
        raise RunFailure(Layer.AGENT, " ".join(filter(None, words)))
    if reply.stop is StopReason.LENGTH and not message.calls:
        before = transcript.get(db, step.transcript_id, step.number - 1, transcript.REPLY)
        if before and before.mark == StopReason.LENGTH:
            cause = "The model's reply was cut off at its length limit twice in a row."
            raise RunFailure(Layer.AGENT, f"{cause} Raise the budget or its `max_output_tokens`.")
        nudge = Message.user(prompt.CUT_OFF)
        transcript.add(db, step.transcript_id, step.number + 1, transcript.PROMPT, nudge)
    count = sum(call.name != FINISH for call in map(unwrapped, message.calls))
    budget.charge_tool_calls(run, context.contract.budget, count)


async def _model_step(context: RunContext, step: StepRef, entry: TranscriptEntry) -> ModelStep:
    """Groups the calls. Adjacent reads run together, others in order, and `finish` last."""
    tools = await context.tools()

    def batch_of(numbered: tuple[int, ToolCall]) -> int | None:
        tool = tools.get(numbered[1].name)
        return None if tool and tool.traits.effect_class is EffectClass.READ else numbered[0]

    calls = sorted(
        enumerate(map(unwrapped, entry.message.calls)), key=lambda c: c[1].name == FINISH
    )
    reads_are_quick = context.tool_env.sandbox in named.LOCAL and not await has_tool_hooks(context)

    def ref_of(index: int, call: ToolCall) -> CallRef:
        is_local = reads_are_quick and call.name == "read_file"
        is_local &= not documents.kind_by_name(str(call.arguments.get("path")))
        return CallRef(step, index, call_label(call.name, call.arguments), is_local)

    batches = [[ref_of(*each) for each in batch] for _, batch in groupby(calls, batch_of)]
    return ModelStep(batches, is_final=not calls and entry.mark == StopReason.DONE)
