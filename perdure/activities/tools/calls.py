"""The second half of a step: take one tool call through the gate, and record what it returned."""

import asyncio
from dataclasses import dataclass, field, replace

from sqlmodel import Session
from temporalio import activity

from perdure.activities import hooks
from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.interceptor import TryAgain, back_off
from perdure.activities.payloads import (
    CallRef,
    DeliveryRequest,
    EffectRef,
    Progress,
    SubagentResults,
)
from perdure.activities.tools import file_requests, host_requests, subagents
from perdure.activities.tools.audit_log import recording_audit
from perdure.activities.tools.execution import drive
from perdure.activities.tools.intent import intent_for
from perdure.agent import loop_detection, paging
from perdure.agent.delegation import DELEGATE
from perdure.agent.loop_tools import FINISH
from perdure.agent.tool_search import unwrapped
from perdure.core import audit
from perdure.core.clock import seconds_until
from perdure.core.errors import Layer, RunFailure, did_you_mean
from perdure.core.ids import EffectId, RunId, SessionId, TranscriptId, short
from perdure.core.labels import call_label, one_line
from perdure.core.masking import MASK
from perdure.core.messages import Image, Message, ToolCall, ToolResult
from perdure.core.states import EffectRole, EffectState
from perdure.effects import delivery, gate, ledger, lifecycle
from perdure.effects.executor import Pause
from perdure.policy.authority import AuthorityLevel
from perdure.policy.intent import Intent, OnDone, call_key
from perdure.policy.provenance import text_origins
from perdure.schedules import notifications
from perdure.store import effects, events, file_reads, runs, transcript
from perdure.store.tables import EffectRow, RunRow
from perdure.store.transcript import TranscriptEntry
from perdure.telemetry.calls import run_tool
from perdure.tools.arguments.conversion import parse_model_arguments
from perdure.tools.base import (
    CallAuthor,
    EffectClass,
    InvocationResult,
    Tool,
    ToolError,
    ToolRefused,
    ToolUnavailable,
)

_PREVIEW = 200


@dataclass(frozen=True)
class _Answer:
    """What the model is told."""

    text: str
    error: Layer | None = None
    """Set if it is an error. A fixed step, which nobody can correct, fails in this layer."""
    is_mistake: bool = False
    images: tuple[Image, ...] = ()
    seen: dict[str, str | None] = field(default_factory=dict)
    sessions: tuple[SessionId, ...] = ()
    is_own: bool = True
    """Perdure wrote it, as it does a refusal. Otherwise it may hold whatever the tool was told."""
    effect: EffectRow | None = None


class ToolActivities(ActivityGroup):
    @activity.defn
    async def act(self, ref: CallRef) -> Progress:
        context, effect_id = await self.worker.run_context_at(ref.step), _effect_id(ref)
        call, recorded, effect = await self._look_up(ref, effect_id)
        if recorded is None:
            recording = _Recording(context, ref, call)
            on_done = None if call.name == DELEGATE else recording.on_done
            with recording_audit(context, effect_id, call_label(call.name, call.arguments)):
                answer = await self._answer(context, ref, call, effect, on_done)
            if isinstance(answer, Pause):
                return await self._pause(context, effect_id, answer)
            if call.name == DELEGATE and not answer.error:
                try:
                    return Progress(
                        errands=await subagents.hand_out(self.store, context, call, effect_id)
                    )
                except ToolError as error:
                    with recording_audit(context, effect_id, ref.label):
                        await audit.if_refusal(error)
                    answer = _Answer(str(error), Layer.CONTRACT, is_mistake=True)
            run, recorded = recording.made or await self.store.write(
                _record, context, ref, call, answer
            )
            lifecycle.require_open(run)
            await hooks.after_tool(self.worker, context, call, recorded.message)
        [result] = recorded.message.parts
        failed = isinstance(result, ToolResult) and result.is_error
        return Progress(ends_turn=call.name == FINISH and not failed)

    @activity.defn
    async def gather(self, returns: SubagentResults) -> None:
        """Makes the result of a `delegate_task` call, once its sub-agents have ended."""
        ref = returns.call
        context, effect_id = await self.worker.run_context_at(ref.step), _effect_id(ref)
        call, gathered, _ = await self.store.read(_load, ref, effect_id)
        text = await self.store.read(subagents.account, effect_id, returns.failures)
        answer = _Answer(text, Layer.AGENT if all(returns.failures) else None)

        def record(db: Session) -> RunRow:
            run, _ = _record(db, context, ref, call, answer)
            if not gathered:
                subagents.tell_of_ends(db, run, context, effect_id, returns.failures)
            return run

        lifecycle.require_open(await self.store.write(record))

    @activity.defn
    async def staged(self, run_id: RunId) -> list[EffectRef]:
        """Also those that have been released, so that a reset finds each one and sees it out."""
        calls = await self.store.read(effects.of_run, run_id, role=EffectRole.CALL)
        return [
            EffectRef(run_id, effect.id, call_label(effect.tool, effect.arguments))
            for effect in calls
            if effect.was_staged and effect.state is not EffectState.DISCARDED
        ]

    @activity.defn
    async def release(self, ref: EffectRef) -> Progress:
        context = await self.worker.run_context(ref.run_id)
        effect = await self.store.read(lambda db: db.get_one(EffectRow, ref.effect_id))
        tool, agent = (
            (await context.toolset()).tool_of(effect),
            effect.transcript_id or context.transcript_id,
        )
        author = CallAuthor(agent, await self.store.read(_step_of, agent, effect.id), tools=())
        intent = await intent_for(
            self.worker, context, effect.id, tool, effect.arguments, author, verified=True
        )
        with recording_audit(context, effect.id, ref.label):
            answer = _answer_for(context, await drive(self.store, intent, effect))
        if isinstance(answer, Pause):
            return await self._pause(context, effect.id, answer)
        if answer.error:
            raise RunFailure(answer.error, f"{ref.label} could not be released. {answer.text}")
        if not effect.state.stands:
            await self.store.write(events.tell, context.id, f"Released {ref.label}", ok=True)
        return Progress()

    async def _look_up(
        self, ref: CallRef, effect_id: EffectId
    ) -> tuple[ToolCall, TranscriptEntry | None, EffectRow | None]:
        """The first attempt at a call that this worker has just stored has nothing to find.

        Should that be wrong, the gate and the transcript each return what is there already.
        """
        call = self.worker.new_calls.pop((ref.step, ref.index), None)
        if call and activity.info().attempt == 1:
            return unwrapped(call), None, None
        return await self.store.read(_load, ref, effect_id)

    async def _pause(self, context: RunContext, effect_id: EffectId, pause: Pause) -> Progress:
        """If a person is needed, the consumer hears of it as they would of a result."""
        if pause.for_person and delivery.targets(context.contract) and not context.dry_run:
            run = await self.store.read(runs.get, context.id)
            if topic := notifications.topic_of(await self.store.read(effects.afresh, effect_id)):
                await self.worker.dispatch.post(run, DeliveryRequest(context.id, [topic]))
        return Progress(pause=pause)

    async def _answer(
        self,
        context: RunContext,
        ref: CallRef,
        call: ToolCall,
        effect: EffectRow | None,
        on_done: OnDone | None,
    ) -> _Answer | Pause:
        toolset, effect_id = await context.toolset(), _effect_id(ref)
        try:
            tool = _tool_for(toolset.tools | toolset.loop_tools, call)
            if context.contract.steps:
                arguments = tool.parse(call.arguments)
            else:
                arguments = parse_model_arguments(tool, call.arguments)
        except ToolError as error:
            await audit.if_refusal(error)
            return _Answer(str(error), Layer.CONTRACT, is_mistake=True)
        try:
            if call.name in toolset.loop_tools:
                return _Answer((await tool.run(context.call(effect_id, arguments))).text)
            author = CallAuthor(context.transcript_id, ref.step.number, toolset.tools)
            arguments = await file_requests.with_files(
                tool, context.call(effect_id, arguments), effect
            )
            intent = replace(
                await intent_for(self.worker, context, effect_id, tool, arguments, author),
                on_done=on_done,
            )
            intent = await host_requests.with_hosts(self.store, intent, effect)
            if effect is None and await self._is_free_read(intent):
                return await _read(context, intent)
            return _answer_for(context, await drive(self.store, intent, effect))
        except ToolError as error:
            await audit.if_refusal(error)
            return _Answer(str(error), Layer.TOOL)

    async def _is_free_read(self, intent: Intent) -> bool:
        """A read needs a row in the ledger only if it is refused, or someone must be asked."""
        return (
            intent.tool.traits.effect_class is EffectClass.READ
            and intent.decision is not None
            and intent.decision.level is AuthorityLevel.ALONE
            and await self.store.read(gate.is_granted, intent)
        )


def _effect_id(ref: CallRef) -> EffectId:
    return call_key(ref.step.transcript_id, ref.step.number, ref.index)


def _step_of(db: Session, agent: TranscriptId, effect_id: EffectId) -> int:
    places = transcript.result_places(db, agent)
    return next((step for step, index in places if call_key(agent, step, index) == effect_id), 0)


def _load(
    db: Session, ref: CallRef, effect_id: EffectId
) -> tuple[ToolCall, TranscriptEntry | None, EffectRow | None]:
    lifecycle.require_open(runs.get(db, ref.step.run_id))
    said = {s.slot: s for s in transcript.of_step(db, ref.step.transcript_id, ref.step.number)}
    call = unwrapped(said[transcript.REPLY].message.calls[ref.index])
    return call, said.get(transcript.result_slot(ref.index)), effects.get(db, effect_id)


def _tool_for(tools: dict[str, Tool], call: ToolCall) -> Tool:
    if call.problem:
        raise ToolError(call.problem)
    if call.name not in tools:
        hint = did_you_mean(call.name, tools) or f"The tools are: {', '.join(tools)}."
        raise ToolRefused(f"There is no tool `{one_line(call.name)}`. {hint}")
    return tools[call.name]


async def _read(context: RunContext, intent: Intent) -> _Answer:
    try:
        async with asyncio.timeout(intent.tool.timeout(intent.call) + 1):
            result = await run_tool(intent.tool, intent.call)
    except Exception as error:
        message = context.tool_env.masker().text(
            str(error) or f"It failed: {type(error).__name__}."
        )
        tries = activity.info().attempt
        if isinstance(error, ToolUnavailable) and tries <= context.contract.budget.retries:
            raise TryAgain(message, back_off(tries)) from error
        return _Answer(message, Layer.TOOL, is_own=False)
    return _with(_Answer(result.text, Layer.TOOL if result.is_error else None), result)


def _with(answer: _Answer, result: InvocationResult) -> _Answer:
    return replace(
        answer, images=result.images, seen=result.seen, sessions=result.sessions, is_own=False
    )


def _answer_for(context: RunContext, effect: EffectRow | Pause) -> _Answer | Pause:
    if isinstance(effect, Pause):
        return effect
    reason = effect.reason or ""
    match effect.state:
        case EffectState.DONE:
            return _done(effect)
        case EffectState.STAGED if context.dry_run:
            return _Answer("Dry run: this was listed and not done. Go on as if it had worked.")
        case EffectState.STAGED:
            return _Answer(f"Staged as {short(effect.id)}. It happens once the verifier passes.")
        case EffectState.DISCARDED:
            return _Answer(reason)
        case EffectState.DENIED:
            return _Answer(reason, Layer.AUTHORITY)
        case EffectState.IN_DOUBT:
            return _park(context, effect)
    return _Answer(reason, Layer.TOOL, is_own=effect.claimed_at is None)


def _done(effect: EffectRow) -> _Answer:
    text = f"{effect.reason} Its result was: {effect.result}" if effect.reason else effect.result
    return _Answer(text or "", Layer.TOOL if effect.is_error else None, is_own=False, effect=effect)


def _park(context: RunContext, effect: EffectRow) -> Pause:
    """The model is not told, since it could ask for the same thing again under a new key."""
    if effect.deadline and (seconds := seconds_until(effect.deadline)) > 0:
        return Pause(seconds, f"a ruling on {effect.tool}, which is in doubt", for_person=True)
    why = f"{effect.tool} is in doubt, and nobody ruled in time. {effect.reason}"
    is_exact = ledger.needs_undo(effect) and not ledger.reaches_outside(effect)
    if is_exact and context.contract.recovery.on_failure == "compensate":
        raise RunFailure(Layer.TOOL, why)  # The rollback leaves nothing to rule on.
    resolve = f"perdure effects resolve {short(effect.id)} --happened (or --did-not-happen)"
    raise RunFailure(Layer.TOOL, f"{why} It stays blocked until: {resolve}")


@dataclass
class _Recording:
    """Records an effect's result for the model, in the transaction that marks it done."""

    context: RunContext
    ref: CallRef
    call: ToolCall
    made: tuple[RunRow, TranscriptEntry] | None = None

    def on_done(
        self, db: Session, run: RunRow, effect: EffectRow, result: InvocationResult
    ) -> None:
        answer = _with(_done(effect), result)
        self.made = run, _add_result(db, self.context, self.ref, self.call, answer)


def _record(
    db: Session, context: RunContext, ref: CallRef, call: ToolCall, answer: _Answer
) -> tuple[RunRow, TranscriptEntry]:
    return runs.lock(db, context.id), _add_result(db, context, ref, call, answer)


def _add_result(
    db: Session, context: RunContext, ref: CallRef, call: ToolCall, answer: _Answer
) -> TranscriptEntry:
    step = ref.step
    tool_env = step.transcript_id, step.number, transcript.result_slot(ref.index)
    if stored := transcript.get(db, *tool_env):
        return stored
    whole = text = context.tool_env.masker().text(answer.text)
    if not answer.error and (mask := MASK.search(str(call.arguments))):
        whole = text = f"[Your call holds {mask[0]} as text, not the value behind it.]\n{whole}"
    mark = loop_detection.MISTAKE if answer.is_mistake else loop_detection.mark_of(call, whole)
    try:
        if context.contract.steps and answer.error:
            raise RunFailure(answer.error, f"Step {step.number}, {ref.label}: {whole[-2000:]}")
        if not context.contract.steps:
            text = paging.first_page(
                db,
                step.transcript_id,
                f"result-{step.number}-{ref.index + 1}",
                whole,
                context.page_size,
            )
            latest = transcript.latest_marks(db, step.transcript_id, loop_detection.WINDOW)
            if loop_detection.needs_warning([*latest, (step.number, mark)], call.name):
                text += f"\n\n{loop_detection.WARNING}"
    except RunFailure as failure:
        context.fail(db, failure)
    failed = answer.error is not None
    preview = one_line(whole, _PREVIEW)
    events.add(
        db,
        context.id,
        events.EventKind.RESULT,
        label=ref.label,
        text=preview,
        ok=not failed,
        depth=context.depth,
    )
    result = Message.result(call.id, text, is_error=failed, images=answer.images)
    file_reads.add(db, *tool_env, answer.seen)
    if call.name == DELEGATE:
        text_origins.of_sub_agents(db, step.transcript_id, step.number, _effect_id(ref))
    elif not answer.is_own:
        arguments = answer.effect.arguments if answer.effect else call.arguments
        output = text_origins.ToolOutput(
            call.name,
            arguments,
            whole,
            failed,
            context.trusts(call.name),
            answer.seen,
            answer.sessions,
            answer.effect,
        )
        text_origins.of_result(db, context.tool_env, step.number, output)
    return transcript.add(db, *tool_env, result, mark)
