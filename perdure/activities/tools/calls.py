"""The second half of a step: take one tool call through the gate, and record what it returned."""

import asyncio
import time
from dataclasses import replace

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
from perdure.activities.tools import subagents
from perdure.activities.tools.audit_log import recording_audit
from perdure.activities.tools.authorization import authorize, decide
from perdure.activities.tools.execution import execute
from perdure.agent import loop_detection, paging
from perdure.agent.delegation import DELEGATE
from perdure.agent.loop_tools import FINISH
from perdure.agent.tool_search import unwrapped
from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.core import audit
from perdure.core.clock import seconds_until
from perdure.core.errors import Layer, RunFailure, did_you_mean
from perdure.core.ids import EffectId, RunId, TranscriptId, short
from perdure.core.labels import call_label, last_lines, one_line
from perdure.core.masking import MASK
from perdure.core.messages import Message, ToolCall, ToolResult
from perdure.core.states import EffectRole, EffectState
from perdure.effects import delivery, gate, ledger, lifecycle
from perdure.effects.executor import Pause
from perdure.policy.authority import AuthorityLevel
from perdure.policy.intent import Intent, ToolOutput, call_key
from perdure.policy.provenance import text_origins
from perdure.schedules import notifications
from perdure.schedules.for_each import retries
from perdure.store import effects, events, file_reads, runs, transcript
from perdure.store.tables import EffectRow, RunRow
from perdure.store.transcript import TranscriptEntry
from perdure.telemetry.calls import tool_span
from perdure.tools.arguments.conversion import parse_model_arguments
from perdure.tools.base import (
    CallAuthor,
    EffectClass,
    Invocation,
    InvocationResult,
    Tool,
    ToolError,
    ToolRefused,
    ToolUnavailable,
)
from perdure.tools.sensitive.inventory import run_masker

_PREVIEW = 200
_LATE_SECONDS = 1


class ToolActivities(ActivityGroup):
    @activity.defn(name="act")
    async def call_tool(self, ref: CallRef) -> Progress:
        """Parses, authorizes and runs one call of a stored reply, and records its result."""
        context, effect_id = await self.worker.run_context_at(ref.step), _effect_id(ref)
        call, entry, effect = await self._look_up(ref, effect_id)
        if entry:
            return _progress(call, entry)
        recorded: tuple[RunRow, TranscriptEntry] | None = None

        def on_done(db: Session, run: RunRow, done: EffectRow, result: InvocationResult) -> None:
            nonlocal recorded
            recorded = run, _add_result(db, context, ref, _with_details(_done(call, done), result))

        tool: Tool | None = None
        output: ToolOutput | Pause
        with recording_audit(context, effect_id, call_label(call.name, call.arguments)):
            try:
                tool, invocation = await _parse(context, call, effect_id)
                if call.name in await context.loop_tools():
                    output = ToolOutput(call, (await tool.run(invocation)).text)
                else:
                    author = CallAuthor(
                        ref.step.transcript_id, ref.step.number, await context.tools()
                    )
                    intent = await authorize(context, tool, invocation, author, effect)
                    intent = replace(intent, on_done=None if call.name == DELEGATE else on_done)
                    if effect is None and await self._is_free_read(intent):
                        output = await run_read(context, call, intent)
                    else:
                        output = _output(context, call, await execute(self.store, intent, effect))
            except ToolError as error:
                output = await _error_output(call, error, is_invalid_call=tool is None)
            if isinstance(output, Pause):
                return await self._pause(context, effect_id, output)
            await self._record_any_outage(context, output)
            if call.name == DELEGATE and not output.error:
                try:
                    return Progress(subagents=await subagents.create(context, call, effect_id))
                except ToolError as error:
                    output = await _error_output(call, error, is_invalid_call=True)

        run, entry = recorded or await self.store.write(_record, context, ref, output)
        lifecycle.require_open(run)
        await hooks.after_tool(context, call, entry.message)
        return _progress(call, entry)

    @activity.defn(name="read_file")
    async def call_read_file(self, ref: CallRef) -> Progress:
        """`call_tool` as a local activity, of which the Web UI's timeline shows only the name."""
        return await self.call_tool(ref)

    @activity.defn(name="gather")
    async def collect_subagents(self, results: SubagentResults) -> None:
        """Records the result of a `delegate_task` call, once its sub-agents have ended."""
        ref = results.call
        context, effect_id = await self.worker.run_context_at(ref.step), _effect_id(ref)
        call, entry, _ = await self.store.read(_load, ref, effect_id)
        text = await self.store.read(subagents.summarize, effect_id, results.failures)
        output = ToolOutput(call, text, Layer.AGENT if all(results.failures) else None)

        def record(db: Session) -> RunRow:
            run, _ = _record(db, context, ref, output)
            if not entry:
                subagents.record_ends(db, run, context, effect_id, results.failures)
            return run

        lifecycle.require_open(await self.store.write(record))

    @activity.defn(name="staged")
    async def list_staged(self, run_id: RunId) -> list[EffectRef]:
        """Includes calls that were released, so that a workflow that was reset waits for them."""
        calls = await self.store.read(effects.of_run, run_id, role=EffectRole.CALL)
        return [
            EffectRef(run_id, effect.id, call_label(effect.tool, effect.arguments))
            for effect in calls
            if effect.was_staged and effect.state is not EffectState.DISCARDED
        ]

    @activity.defn
    async def release(self, ref: EffectRef) -> Progress:
        """Runs a call that was staged until the verifier had passed."""
        context = await self.worker.run_context(ref.run_id)
        effect = await self.store.read(lambda db: db.get_one(EffectRow, ref.effect_id))
        tool, agent = await context.tool_of(effect), effect.transcript_id or context.transcript_id
        author = CallAuthor(agent, await self.store.read(_step_of, agent, effect.id), tools=())
        intent = await decide(
            context, tool, context.invocation(effect.id, effect.arguments), author
        )
        with recording_audit(context, effect.id, ref.label):
            state = await execute(self.store, replace(intent, verified=True), effect)
        call = ToolCall(id=effect.id, name=effect.tool, arguments=effect.arguments)
        if isinstance(output := _output(context, call, state), Pause):
            return await self._pause(context, effect.id, output)
        await self._record_any_outage(context, output)
        if output.error:
            raise RunFailure(output.error, f"{ref.label} could not be released. {output.text}")
        if not effect.state.stands:
            await self.store.write(
                events.lock_and_note, context.run_id, f"Released {ref.label}", ok=True
            )
        return Progress()

    async def _record_any_outage(self, context: RunContext, output: ToolOutput) -> None:
        if output.is_outage and context.contract.for_each:
            await self.store.write(retries.record_outage, context.run_id)

    async def _look_up(
        self, ref: CallRef, effect_id: EffectId
    ) -> tuple[ToolCall, TranscriptEntry | None, EffectRow | None]:
        """Returns the call, and its result and ledger row if an earlier attempt stored them.

        A first attempt on the worker that stored the reply skips the query. If rows exist all the
        same, the gate and the transcript each return them.
        """
        call = self.worker.new_calls.pop((ref.step, ref.index), None)
        if call and activity.info().attempt == 1:
            return unwrapped(call), None, None
        return await self.store.read(_load, ref, effect_id)

    async def _pause(self, context: RunContext, effect_id: EffectId, pause: Pause) -> Progress:
        """Makes the workflow wait. If it waits for a person, the consumer is notified."""
        if pause.for_person and delivery.targets(context.contract) and not context.dry_run:
            run = await self.store.read(runs.get, context.run_id)
            if topic := notifications.topic_of(await self.store.read(effects.reload, effect_id)):
                await self.worker.dispatch.post(run, DeliveryRequest(context.run_id, [topic]))
        return Progress(pause=pause)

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
    entries = {s.slot: s for s in transcript.of_step(db, ref.step.transcript_id, ref.step.number)}
    call = unwrapped(entries[transcript.REPLY].message.calls[ref.index])
    return call, entries.get(transcript.result_slot(ref.index)), effects.get(db, effect_id)


async def _parse(
    context: RunContext, call: ToolCall, effect_id: EffectId
) -> tuple[Tool, Invocation]:
    """Finds the tool and checks the arguments. Raises ToolError."""
    tools = await context.tools() | await context.loop_tools()
    if call.problem:
        raise ToolError(call.problem)
    if (tool := tools.get(call.name)) is None:
        hint = did_you_mean(call.name, tools) or f"The tools are: {', '.join(tools)}."
        raise ToolRefused(f"There is no tool `{one_line(call.name)}`. {hint}")
    if context.contract.steps:
        return tool, context.invocation(effect_id, tool.parse(call.arguments))
    return tool, context.invocation(effect_id, parse_model_arguments(tool, call.arguments))


def _progress(call: ToolCall, entry: TranscriptEntry) -> Progress:
    [result] = entry.message.parts
    failed = isinstance(result, ToolResult) and result.is_error
    return Progress(ends_turn=call.name == FINISH and not failed)


async def run_read(context: RunContext, call: ToolCall, intent: Intent) -> ToolOutput:
    """Runs a read-only call directly. It is safe to repeat, so it has no row in the ledger."""
    tool, invocation = intent.tool, intent.call
    deadline = time.monotonic() + tool.timeout(invocation) + 1
    try:
        async with (
            asyncio.timeout(deadline - time.monotonic()),
            tool_span(tool, invocation) as trace,
        ):
            result = await tool.run(invocation)
            trace(result)
    except SignInNeeded:
        raise
    except Exception as error:
        message = run_masker(context.tool_env).text(
            str(error) or f"It failed: {type(error).__name__}."
        )
        tries = activity.info().attempt
        # A time-out that is noticed late shows that the worker was frozen, and not the tool slow.
        was_frozen = isinstance(error, TimeoutError) and time.monotonic() > deadline + _LATE_SECONDS
        may_pass = was_frozen or isinstance(error, ToolUnavailable | TokenUnavailable)
        if may_pass and tries <= context.contract.budget.retries:
            raise TryAgain(message, back_off(tries)) from error
        return ToolOutput(call, message, Layer.TOOL, is_from_tool=True, is_outage=may_pass)
    return _with_details(
        ToolOutput(call, result.text, Layer.TOOL if result.is_error else None), result
    )


def _with_details(output: ToolOutput, result: InvocationResult) -> ToolOutput:
    """Adds the parts of a tool's result that the ledger does not keep."""
    return replace(
        output, images=result.images, seen=result.seen, sessions=result.sessions, is_from_tool=True
    )


async def _error_output(call: ToolCall, error: ToolError, *, is_invalid_call: bool) -> ToolOutput:
    await audit.if_refusal(error)
    layer = Layer.CONTRACT if is_invalid_call else Layer.TOOL
    return ToolOutput(call, str(error), layer, is_invalid_call)


def _output(context: RunContext, call: ToolCall, effect: EffectRow | Pause) -> ToolOutput | Pause:
    """Puts the state of the call's ledger row into words for the model."""
    if isinstance(effect, Pause):
        return effect
    reason = effect.reason or ""
    match effect.state:
        case EffectState.DONE:
            return _done(call, effect)
        case EffectState.STAGED if context.dry_run:
            return ToolOutput(
                call, "Dry run: this was listed and not done. Go on as if it had worked."
            )
        case EffectState.STAGED:
            return ToolOutput(
                call, f"Staged as {short(effect.id)}. It happens once the verifier passes."
            )
        case EffectState.DISCARDED:
            return ToolOutput(call, reason)
        case EffectState.DENIED:
            return ToolOutput(call, reason, Layer.AUTHORITY)
        case EffectState.IN_DOUBT:
            return _wait_for_resolution(context, effect)
    was_claimed = effect.claimed_at is not None
    is_outage = effect.failed_attempts > context.contract.budget.retries
    return ToolOutput(call, reason, Layer.TOOL, is_from_tool=was_claimed, is_outage=is_outage)


def _done(call: ToolCall, effect: EffectRow) -> ToolOutput:
    text = f"{effect.reason} Its result was: {effect.result}" if effect.reason else effect.result
    error = Layer.TOOL if effect.is_error else None
    return ToolOutput(call, text or "", error, is_from_tool=True, effect=effect)


def _wait_for_resolution(context: RunContext, effect: EffectRow) -> Pause:
    """Waits for a person. The model is not told, since it could repeat the call under a new key."""
    if effect.deadline and (seconds := seconds_until(effect.deadline)) > 0:
        return Pause(seconds, f"a ruling on {effect.tool}, which is in doubt", for_person=True)
    why = f"{effect.tool} is in doubt, and nobody ruled in time. {effect.reason}"
    is_exact = ledger.needs_undo(effect) and not ledger.reaches_outside(effect)
    if is_exact and context.contract.recovery.on_failure == "compensate":
        raise RunFailure(Layer.TOOL, why)  # After the rollback, nothing is in doubt.
    resolve = f"perdure effects resolve {short(effect.id)} --happened (or --did-not-happen)"
    raise RunFailure(Layer.TOOL, f"{why} It stays blocked until: {resolve}")


def _record(
    db: Session, context: RunContext, ref: CallRef, output: ToolOutput
) -> tuple[RunRow, TranscriptEntry]:
    return runs.lock(db, context.run_id), _add_result(db, context, ref, output)


def _add_result(
    db: Session, context: RunContext, ref: CallRef, output: ToolOutput
) -> TranscriptEntry:
    """Adds the masked output to the transcript, with its event and the origin of its text."""
    step, call = ref.step, output.call
    key = step.transcript_id, step.number, transcript.result_slot(ref.index)
    if stored := transcript.get(db, *key):
        return stored
    whole = text = run_masker(context.tool_env).text(output.text)
    if not (output.error or context.contract.steps) and (mask := MASK.search(str(call.arguments))):
        whole = text = f"[Your call holds {mask[0]} as text, not the value behind it.]\n{whole}"
    fingerprint = (
        loop_detection.MISTAKE
        if output.is_invalid_call
        else loop_detection.fingerprint(call, whole)
    )
    try:
        if context.contract.steps and output.error:
            raise RunFailure(output.error, f"Step {step.number}, {ref.label}: {whole[-2000:]}")
        if not context.contract.steps:
            text = paging.first_page(
                db,
                step.transcript_id,
                f"result-{step.number}-{ref.index + 1}",
                whole,
                context.page_size,
            )
            latest = transcript.latest_marks(db, step.transcript_id, loop_detection.WINDOW)
            if loop_detection.needs_warning([*latest, (step.number, fingerprint)], call.name):
                text += f"\n\n{loop_detection.WARNING}"
    except RunFailure as failure:
        context.fail(db, failure)
    preview = one_line(whole, _PREVIEW)
    events.add(
        db,
        context.run_id,
        events.EventKind.RESULT,
        label=ref.label,
        text=preview,
        ok=not output.is_error,
        depth=context.depth,
        tail=text if context.is_user_command else last_lines(whole) if output.is_error else "",
        edit=output.effect.id if output.effect and output.effect.changes else None,
    )
    result = Message.result(call.id, text, is_error=output.is_error, images=output.images)
    file_reads.add(db, *key, output.seen)
    if call.name == DELEGATE:
        text_origins.of_sub_agents(db, step.transcript_id, step.number, _effect_id(ref))
    elif output.is_from_tool:
        output = replace(output, text=whole, is_trusted=context.trusts(call.name))
        text_origins.of_result(db, context.tool_env, step.number, output)
    return transcript.add(db, *key, result, fingerprint)
