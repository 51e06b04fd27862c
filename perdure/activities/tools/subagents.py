"""Sub-agents: each has a transcript of its own, and shares its run's budget, grants and ledger."""

import asyncio
from collections.abc import Sequence

from sqlmodel import Session

from perdure.activities.context import RunContext
from perdure.activities.payloads import StepRef, SubagentTask
from perdure.agent import project_context, prompt
from perdure.agent.delegation import DELEGATE, NOT_HANDED_DOWN, DelegateArguments, DelegatedTask
from perdure.core.data_markers import as_data
from perdure.core.errors import UsageError
from perdure.core.ids import EffectId, TranscriptId, derived_id
from perdure.core.labels import one_line
from perdure.core.messages import Message, ToolCall
from perdure.effects import lifecycle
from perdure.effects.receipts import receipt
from perdure.store import effects, events, runs, transcript
from perdure.store.tables import RunRow, TranscriptRow
from perdure.telemetry.agents import sub_agent_ended
from perdure.tools import tool_names
from perdure.tools.arguments.conversion import parse_model_arguments
from perdure.tools.available_tools import AvailableTools
from perdure.tools.base import ToolError, ToolRefused

STARTED_NOTE = "Sub-agent: "


async def create(context: RunContext, call: ToolCall, key: EffectId) -> list[SubagentTask]:
    """Stores a transcript for each task. Raises ToolError if one needs a tool its parent lacks."""
    tools = await context.tools()
    tasks = DelegateArguments.model_validate(
        parse_model_arguments(tools[DELEGATE], call.arguments)
    ).tasks
    deepest = (await asyncio.to_thread(context.tool_env.settings.config)).delegation.depth
    if context.depth >= deepest:
        raise ToolRefused(f"Sub-agents may go {deepest} levels deep. Do the work yourself.")
    barred = NOT_HANDED_DOWN | ({DELEGATE} if context.depth + 1 == deepest else set())
    if context.session_id:
        barred |= {tool.spec.name for tool in context.worker.chat_tools}
    allowed = [
        name for name in tool_names.offered(context.contract) if name in tools.keys() - barred
    ]
    agents = []
    for position, task in enumerate(tasks):
        names = _tools_for(task, allowed, await context.available_tools())
        try:
            sections = await asyncio.to_thread(
                project_context.sections, context.tool_env, names, project=bool(context.session_id)
            )
        except UsageError as error:
            raise ToolError(str(error)) from error
        agent = TranscriptRow(
            id=agent_id(key, position),
            run_id=context.run_id,
            parent_id=context.transcript_id,
            call_key=key,
            depth=context.depth + 1,
            system=prompt.agent_prompt(sections | {"Persona": ""}),
            tools=await context.tool_specs(for_subagent=names),
            tool_names=names,
        )
        agents.append((agent, task))
    await context.store.write(_store_transcripts, context, agents)
    return [
        SubagentTask(StepRef(context.run_id, agent.id, 1), one_line(task.goal))
        for agent, task in agents
    ]


def summarize(db: Session, key: EffectId, failures: Sequence[str | None]) -> str:
    """Returns each sub-agent's summary, with what the ledger shows that it really did."""
    parts = []
    for position, failure in enumerate(failures):
        agent = agent_id(key, position)
        last = transcript.last(db, agent)
        summary = f"It failed: {failure}"
        if last and not failure:
            summary = as_data("its own summary", last.message.text)
        receipts = "\n".join(map(receipt, effects.of_transcripts(db, [agent])))
        ledger = f"The ledger shows:\n{receipts}" if receipts else "The ledger shows no change."
        parts.append(f"Task {position + 1}. {summary}\n{ledger}")
    return "\n\n".join(parts)


def record_ends(
    db: Session, run: RunRow, parent: RunContext, key: EffectId, failures: Sequence[str | None]
) -> None:
    for position, failure in enumerate(failures):
        agent = agent_id(key, position)
        db.get_one(TranscriptRow, agent).failure = failure
        sub_agent_ended(db, run, agent, parent.transcript_id, failed=bool(failure))


def agent_id(key: EffectId, position: int) -> TranscriptId:
    return TranscriptId(derived_id(key, "agent", position))


def _tools_for(task: DelegatedTask, allowed: list[str], known_tools: AvailableTools) -> list[str]:
    if task.tools is None:
        return allowed
    for name in task.tools:
        if not {*known_tools.expand(name)} & {*allowed}:
            may_have = ", ".join(allowed) or "none"
            raise ToolRefused(f"`{one_line(name)}` cannot be handed down. These can: {may_have}.")
    wanted = known_tools.expand(*task.tools)
    return [name for name in allowed if name in wanted]


def _store_transcripts(
    db: Session, context: RunContext, agents: list[tuple[TranscriptRow, DelegatedTask]]
) -> None:
    lifecycle.require_open(runs.lock(db, context.run_id))
    for agent, task in agents:
        if db.get(TranscriptRow, agent.id) is None:
            db.add(agent)
            db.flush()
            text = "\n\n".join(filter(None, [task.goal, task.context]))
            transcript.add_prompt(db, agent.id, 1, Message.user(text))
            events.note(db, context.run_id, STARTED_NOTE + one_line(task.goal, 200))
