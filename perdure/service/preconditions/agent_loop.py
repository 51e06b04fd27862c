"""Preconditions of the agent loop. A step is due when the transcript says so."""

from dataclasses import replace

from sqlmodel import Session

from perdure.activities import payload_digests
from perdure.activities.context import RunContext
from perdure.activities.payloads import CallRef, CompressionRequest, StepRef, SubagentResults
from perdure.activities.tools.subagents import agent_id
from perdure.agent.compression import CompressionCause
from perdure.agent.loop_tools import FINISH
from perdure.agent.tool_search import unwrapped
from perdure.core.errors import Layer
from perdure.core.labels import call_label
from perdure.core.messages import ToolCall, ToolResult
from perdure.core.states import TurnKind
from perdure.effects import lifecycle
from perdure.policy.intent import call_key
from perdure.providers.base import StopReason
from perdure.service.preconditions.base import ActivityRequest, Skip, require
from perdure.store import runs, transcript
from perdure.store.tables import CompressionRow, RunRow, TranscriptRow, TurnRow
from perdure.store.transcript import REPLY, TranscriptEntry, result_slot
from perdure.tools.base import EffectClass

_UNEXPLAINED = "Its workflow ended before it had finished."


async def call_model(request: ActivityRequest, step: StepRef) -> StepRef:
    await request.worker.store.read(_require_due, await request.turn_context(step), step)
    return step


async def call_tool(request: ActivityRequest, ref: CallRef) -> CallRef:
    context = await request.turn_context(ref.step)
    call = request.worker.new_calls.get((ref.step, ref.index))
    # The first call of a reply that this worker has just stored waits for nothing.
    if call is None or ref.index or (call := unwrapped(call)).name == FINISH:
        call, skipped = await request.worker.store.read(_call_and_skipped, context, ref)
        if skipped:
            tools = await (await request.worker.run_context_at(ref.step)).tools()
            classes = {tools[e.name].traits.effect_class for e in skipped if e.name in tools}
            require(classes <= {EffectClass.READ}, "an earlier call of its step has no result")
    return replace(ref, label=call_label(call.name, call.arguments))


async def collect_subagents(request: ActivityRequest, results: SubagentResults) -> SubagentResults:
    context = await request.turn_context(results.call.step)
    return await request.worker.store.read(_confirmed, context, results)


async def compress(request: ActivityRequest, order: CompressionRequest) -> CompressionRequest:
    if order.why == CompressionCause.BY_HAND:
        context = await request.session_context(order.step.run_id)
        await request.worker.store.read(_require_asked_for, context, order)
    else:
        context = await request.turn_context(order.step)
        run = await request.worker.store.read(runs.get, context.run_id)
        if not payload_digests.has(run, payload_digests.of_compression(order)):
            raise Skip  # The step is tried again, and asks again if there is a need.
    return order


def is_complete(entries: list[TranscriptEntry]) -> bool:
    """Whether these entries of one step hold its reply, and a result for each call."""
    slots = {each.slot: each for each in entries}
    calls = slots[REPLY].message.calls if REPLY in slots else None
    return calls is not None and all(result_slot(n) in slots for n in range(len(calls)))


def ends_turn(entries: list[TranscriptEntry]) -> bool:
    """Whether the agent ended its turn with the step that these entries are of."""
    if not is_complete(entries):
        return False
    slots = {each.slot: each for each in entries}
    if not (calls := slots[REPLY].message.calls):
        return slots[REPLY].mark == StopReason.DONE
    finishes = (n for n, call in enumerate(calls) if unwrapped(call).name == FINISH)
    results = (part for n in finishes for part in slots[result_slot(n)].message.parts)
    return any(isinstance(part, ToolResult) and not part.is_error for part in results)


def has_finished(db: Session, step: StepRef) -> bool:
    """Whether the agent's latest step is this one or a later one, and has ended its turn."""
    last = transcript.last(db, step.transcript_id)
    if last is None or last.step < step.number:
        return False
    return ends_turn(transcript.of_step(db, step.transcript_id, last.step))


def _require_own(db: Session, context: RunContext, step: StepRef) -> None:
    """Requires that the step is this run's, since a session's transcript has other turns too."""
    if step.transcript_id != context.transcript_id:
        agent = db.get(TranscriptRow, step.transcript_id)
        require(
            agent and agent.depth and agent.run_id == context.run_id,
            "the run has no such sub-agent",
        )
    elif context.session_id:
        turn = db.get_one(TurnRow, context.run_id)
        first = turn.first_step if turn.kind is TurnKind.SAY else None
        require(first and first <= step.number, "the turn has no such step")


def _require_due(db: Session, context: RunContext, step: StepRef) -> None:
    _require_own(db, context, step)
    if not transcript.of_step(db, step.transcript_id, step.number):  # No prompt, and no reply.
        before = transcript.of_step(db, step.transcript_id, step.number - 1)
        require(is_complete(before) and not ends_turn(before), f"step {step.number} is not due")


def _call_and_skipped(
    db: Session, context: RunContext, ref: CallRef
) -> tuple[ToolCall, list[ToolCall]]:
    """The call, and those that are to come before it and have no result. `finish` comes last."""
    _require_own(db, context, ref.step)
    entries = {s.slot: s for s in transcript.of_step(db, ref.step.transcript_id, ref.step.number)}
    calls = [*map(unwrapped, entries[REPLY].message.calls)] if REPLY in entries else []
    require(ref.index in range(len(calls)), "the model made no such call")
    order = sorted(range(len(calls)), key=lambda index: calls[index].name == FINISH)
    earlier = order[: order.index(ref.index)]
    return calls[ref.index], [calls[n] for n in earlier if result_slot(n) not in entries]


def _confirmed(db: Session, context: RunContext, results: SubagentResults) -> SubagentResults:
    ref, run = results.call, runs.get(db, context.run_id)
    lifecycle.require_open(run)
    call, _ = _call_and_skipped(db, context, ref)
    key = call_key(ref.step.transcript_id, ref.step.number, ref.index)
    count = len(transcript.sent_by(db, key))
    require(0 < count == len(results.failures), "the call did not send these sub-agents")
    failures = [
        None
        if has_finished(db, StepRef(context.run_id, agent_id(key, n), 1))
        else _failure(run, claimed)
        for n, claimed in enumerate(results.failures)
    ]
    return SubagentResults(replace(ref, label=call_label(call.name, call.arguments)), failures)


def _failure(run: RunRow, claimed: str | None) -> str:
    """Returns a sub-agent's failure if a worker wrote it. The model must not read forged text."""
    digests = (
        payload_digests.of_failure(layer, claimed or "") for layer in (Layer.AGENT, Layer.PROVIDER)
    )
    return (
        claimed if claimed and any(payload_digests.has(run, d) for d in digests) else _UNEXPLAINED
    )


def _require_asked_for(db: Session, context: RunContext, order: CompressionRequest) -> None:
    run, turn = runs.get(db, context.run_id), db.get_one(TurnRow, context.run_id)
    is_own = order.step == StepRef(context.run_id, context.transcript_id, turn.first_step or -1)
    require(turn.kind is TurnKind.COMPRESS and turn.first_step and is_own, "nobody asked for it")
    if db.get(CompressionRow, (context.transcript_id, order.after + 1)) is None:
        latest = transcript.compressions(db, context.transcript_id, limit=1)
        is_next = order.after == (latest[0].number if latest else 0)
        require(is_next and not has_compressed(db, context, run), "it was asked for only once")


def has_compressed(db: Session, context: RunContext, run: RunRow) -> bool:
    latest = transcript.compressions(db, context.transcript_id, limit=1)
    return bool(latest and run.admitted_at and latest[0].created_at >= run.admitted_at)
