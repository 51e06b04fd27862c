"""The first half of a step: get a reply, from the model or from the contract's fixed steps."""

import shlex
import sys
from collections.abc import Mapping
from functools import partial
from itertools import groupby

from sqlmodel import Session
from temporalio import activity

from perdure.activities.job import Activities, Job
from perdure.activities.model_call import Overflow, Question, ask_model
from perdure.activities.payloads import CallRef, Squeeze, Step, Thought
from perdure.context import compression, prompt
from perdure.context.compression import Method, Why
from perdure.context.history import History
from perdure.context.loop_tools import FINISH
from perdure.context.on_demand import unwrapped
from perdure.context.required_calls import changing_tools, has_called, may_need_a_change
from perdure.context.restating import restates_task
from perdure.contracts.model import JudgeCheck
from perdure.contracts.templates import TemplateError, render_json, render_shell
from perdure.core.errors import Layer, RunFailure
from perdure.core.labels import call_label
from perdure.core.messages import JsonObject, Message, Text, ToolCall, Usage
from perdure.effects import budget, lifecycle
from perdure.providers import text_calls
from perdure.providers.base import Flaw, Reply, Request, Stop
from perdure.providers.models import Model, estimate_tokens
from perdure.sessions import inbox
from perdure.store import events, runs, transcript
from perdure.store.tables import Run
from perdure.store.transcript import Said
from perdure.tools.base import EffectClass, Tool

_MOST_CORRECTIONS = 3


class _TooLong(Exception):
    """Nothing was reserved, because the history has passed the threshold."""


class Thinking(Activities):
    @activity.defn
    async def think(self, step: Step) -> Thought:
        job = await self.desk.job_at(step)
        place, histories = (step.transcript_id, step.number), self.desk.histories
        # A reply that was recorded is never bought again. Reserving would find it too, so a worker
        # that has just come from the step before need not look.
        must_look = activity.info().attempt > 1 or not histories.goes_on_to(*place)
        if must_look and (stored := await self.store.read(histories.reply_or_load, *place)):
            return await _thought(job, step, stored)
        try:
            run, said = await self._get_reply(job, step)
        except (_TooLong, Overflow) as trouble:
            return Thought([], False, await self.store.read(_squeeze, step, trouble))
        lifecycle.require_open(run)
        self.desk.note_new_reply(step, said.message)
        return await _thought(job, step, said)

    async def _get_reply(self, job: Job, step: Step) -> tuple[Run, Said]:
        record = partial(_record, job, step)
        if job.contract.steps:
            return await self.store.write(
                lambda db: record(db, runs.lock(db, job.id), _fixed_reply(db, job, step))
            )
        judges = sum(isinstance(check, JudgeCheck) for check in job.contract.verifier)
        request = partial(self._request, job, await job.tools(), step)
        purpose = f"{step.transcript_id}/{step.number}"
        question = Question(
            purpose,
            request,
            record,
            judges,
            show_draft=not job.depth,
            find_flaw=partial(_find_flaw, job),
        )
        return await ask_model(self.desk, job, question)

    def _request(
        self,
        job: Job,
        tools: Mapping[str, Tool],
        step: Step,
        db: Session,
        model: Model,
        flaw: Flaw | None,
    ) -> Request:
        # Not on a retry, since the attempt before could still record a reply that never saw it.
        if job.session_id and not job.depth and activity.info().attempt == 1:
            inbox.take_steering(db, job.session_id, job.id, step.number)
        place, histories = (step.transcript_id, step.number), self.desk.histories
        history = histories.for_step(db, *place)
        requires_call = _requires_call(job, tools, history)
        if flaw:
            _correct(db, step, prompt.correction(flaw, requires_call=requires_call))
            history = histories.for_step(db, *place)
        request = Request(
            history.system,
            history.messages,
            history.tools,
            sys.maxsize,
            requires_call,
            is_retry=flaw is not None,
            may_quote_call=bool(job.session_id) and not job.depth and flaw is not Flaw.CALL_AS_TEXT,
            task="" if job.session_id or job.depth else prompt.goal(job.contract, job.values),
        )
        if compression.is_due(estimate_tokens(request), model, history.cut, step.number):
            raise _TooLong
        return request


def _requires_call(job: Job, tools: Mapping[str, Tool], history: History) -> bool:
    # After a compression, the history may no longer show the calls that were made.
    if job.depth or history.cut or not may_need_a_change(job.contract.verifier):
        return False
    names = changing_tools(tools)
    return bool(names) and not has_called(names, history.messages, since=prompt.REPAIR_WITH_TOOLS)


def _find_flaw(job: Job, request: Request, reply: Reply) -> Flaw | None:
    """Why a reply is no answer."""
    if job.contract.sources and request.task and restates_task(reply.message, request):
        return Flaw.RESTATED_TASK
    if reply.stop is not Stop.DONE or reply.message.calls:
        return None
    text = reply.message.text
    if request.tools and text_calls.has_unparsed_call(text, request):
        return Flaw.CALL_AS_TEXT
    # The rest may be meant as it is. So it is asked for again once, and then taken.
    is_first_try = job.contract.budget.retries > 0 and not request.is_retry
    if not text.strip():  # A job's verifier can still judge the work. A chat has no answer.
        return Flaw.EMPTY if job.session_id or is_first_try else None
    if not text_calls.has_fenced_call(text, request):
        return None
    is_only_code = text_calls.is_only_code(text)
    # A person may have asked for an example. In a job, a call alone is never the report.
    is_suspect = (is_only_code and is_first_try) if job.session_id else is_only_code or is_first_try
    return Flaw.CALL_AS_TEXT if is_suspect else None


def _correct(db: Session, step: Step, text: str | None) -> None:
    """Tells the model what was wrong, since the same request could fail in the same way."""
    place = step.transcript_id, step.number
    told = sum(said.message.text in prompt.CORRECTIONS for said in transcript.of_step(db, *place))
    if text and told < _MOST_CORRECTIONS:
        transcript.tell(db, *place, Message.user(text), mark=transcript.ASIDE)


def _squeeze(db: Session, step: Step, trouble: _TooLong | Overflow) -> Squeeze:
    """Lets an overflow stand once compressing has stopped helping."""
    latest = transcript.compressions(db, step.transcript_id, limit=compression.MOST_OVERFLOWS)
    why = Why.OVERFLOW if isinstance(trouble, Overflow) else Why.THRESHOLD
    tried = [cut.method for cut in latest if (cut.at_step, cut.cause) == (step.number, why)]
    is_futile = step.number == 1 or Method.NONE in tried or len(tried) == compression.MOST_OVERFLOWS
    if why is Why.OVERFLOW and is_futile:
        raise trouble
    return Squeeze(step, why, latest[0].number if latest else 0)


def _record(job: Job, step: Step, db: Session, run: Run, reply: Reply) -> tuple[Run, Said]:
    """A reply that ends the run seals it here, so that a retry cannot take the reply and go on."""
    place = step.transcript_id, step.number, transcript.REPLY
    if stored := transcript.get(db, *place):
        return run, stored
    entry = transcript.add(db, *place, reply.message, reply.stop)
    calls = [call_label(call.name, call.arguments) for call in map(unwrapped, reply.message.calls)]
    # A fixed step's last "reply" is the result that was shown just before.
    text = "" if job.contract.steps or job.depth else reply.message.text
    events.add(
        db, job.id, events.Kind.REPLY, step=step.number, text=text, calls=calls, depth=job.depth
    )
    try:
        _go_on_from(db, run, job, step, reply)
    except RunFailure as failure:
        job.fail(db, failure)
    return run, entry


def _go_on_from(db: Session, run: Run, job: Job, step: Step, reply: Reply) -> None:
    message = reply.message
    if reply.stop is Stop.REFUSED:
        words = ("The model refused the job.", reply.stop_details[:500], message.text[:500])
        raise RunFailure(Layer.AGENT, " ".join(filter(None, words)))
    if reply.stop is Stop.LENGTH and not message.calls:
        before = transcript.get(db, step.transcript_id, step.number - 1, transcript.REPLY)
        if before and before.mark == Stop.LENGTH:
            cause = "The model's reply was cut off at its length limit twice in a row."
            raise RunFailure(Layer.AGENT, f"{cause} Raise the budget or its `max_output_tokens`.")
        nudge = Message.user(prompt.CUT_OFF)
        transcript.add(db, step.transcript_id, step.number + 1, transcript.PROMPT, nudge)
    count = sum(call.name != FINISH for call in map(unwrapped, message.calls))
    budget.charge_tool_calls(run, job.contract.budget, count)


def _fixed_reply(db: Session, job: Job, step: Step) -> Reply:
    steps = job.contract.steps
    part: Text | ToolCall
    if step.number > len(steps):
        last = transcript.message(db, step.transcript_id, len(steps), transcript.result_slot(0))
        part = Text(text=last.text)
    else:
        fixed = steps[step.number - 1]
        arguments = _rendered(job, fixed.tool, fixed.arguments)
        part = ToolCall(id=f"step-{step.number}", name=fixed.tool, arguments=arguments)
    return Reply(Message(role="assistant", parts=(part,)), Usage(), Stop.DONE)


def _rendered(job: Job, tool: str, arguments: JsonObject) -> JsonObject:
    try:
        rendered: JsonObject = render_json(arguments, job.values)
        if tool == "terminal" and isinstance(command := arguments.get("command"), str):
            # An input is data, and must not become part of the script.
            script, variables = render_shell(command, job.values)
            assigned = "".join(f"{name}={shlex.quote(text)}; " for name, text in variables.items())
            rendered["command"] = assigned + script
    except TemplateError as error:
        raise RunFailure(Layer.CONTRACT, str(error)) from error
    return rendered


async def _thought(job: Job, step: Step, entry: Said) -> Thought:
    """Reads that stand together run together, and all else in order. `finish` comes last."""
    tools = await job.tools()

    def batch_of(numbered: tuple[int, ToolCall]) -> int | None:
        tool = tools.get(numbered[1].name)
        return None if tool and tool.traits.effect_class is EffectClass.READ else numbered[0]

    calls = sorted(
        enumerate(map(unwrapped, entry.message.calls)), key=lambda c: c[1].name == FINISH
    )
    batches = [
        [CallRef(step, index, call_label(call.name, call.arguments)) for index, call in batch]
        for _, batch in groupby(calls, batch_of)
    ]
    return Thought(batches, is_final=not calls and entry.mark == Stop.DONE)
