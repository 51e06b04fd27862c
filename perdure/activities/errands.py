"""Sub-agents: each has a transcript of its own, and shares its run's budget, grants and ledger."""

import asyncio
from collections.abc import Sequence

from sqlmodel import Session

from perdure.activities.job import Job
from perdure.activities.payloads import Errand, Step
from perdure.context import prompt, surroundings
from perdure.context.catalogue import Toolbox
from perdure.context.delegation import DELEGATE, NOT_HANDED_DOWN, Task, Tasks
from perdure.core.errors import UsageError
from perdure.core.ids import EffectId, TranscriptId, derived_id
from perdure.core.labels import one_line
from perdure.core.marking import as_data
from perdure.core.messages import Message, ToolCall
from perdure.effects import lifecycle
from perdure.effects.receipts import receipt
from perdure.store import effects, events, runs, transcript
from perdure.store.database import Store
from perdure.store.tables import Run, Transcript
from perdure.telemetry.agents import sub_agent_ended
from perdure.tools import registry
from perdure.tools.base import Refused, ToolError
from perdure.tools.conversion import parse_model_arguments


async def hand_out(store: Store, job: Job, call: ToolCall, key: EffectId) -> list[Errand]:
    """Raises ToolError if a task asks for more than its sender has."""
    tools = (kit := await job.kit()).tools
    tasks = Tasks.model_validate(parse_model_arguments(tools[DELEGATE], call.arguments)).tasks
    deepest = (await asyncio.to_thread(job.place.settings.config)).delegation.depth
    if job.depth >= deepest:
        raise Refused(f"Sub-agents may go {deepest} levels deep. Do the work yourself.")
    barred = NOT_HANDED_DOWN | ({DELEGATE} if job.depth + 1 == deepest else set())
    allowed = [name for name in registry.offered(job.contract) if name in tools.keys() - barred]
    agents = []
    for position, task in enumerate(tasks):
        names = _tools_for(task, allowed, kit.box)
        try:
            context = await asyncio.to_thread(
                surroundings.sections, job.place, names, project=bool(job.session_id)
            )
        except UsageError as error:
            raise ToolError(str(error)) from error
        agent = Transcript(
            id=agent_id(key, position),
            run_id=job.id,
            parent_id=job.transcript_id,
            call_key=key,
            depth=job.depth + 1,
            system=prompt.agent_prompt(context | {"Persona": ""}),
            tools=kit.handed_down(names).specs,
            tool_names=names,
        )
        agents.append((agent, task))
    await store.write(_brief, job, agents)
    return [Errand(Step(job.id, agent.id, 1), one_line(task.goal)) for agent, task in agents]


def account(db: Session, key: EffectId, failures: Sequence[str | None]) -> str:
    """Each summary beside its receipts, since a summary is only a claim."""
    told = []
    for position, failure in enumerate(failures):
        agent = agent_id(key, position)
        last = transcript.last(db, agent)
        said = f"It failed: {failure}"
        if last and not failure:
            said = as_data("its own summary", last.message.text)
        receipts = "\n".join(map(receipt, effects.of_transcripts(db, [agent])))
        ledger = f"The ledger shows:\n{receipts}" if receipts else "The ledger shows no change."
        told.append(f"Task {position + 1}. {said}\n{ledger}")
    return "\n\n".join(told)


def tell_of_ends(
    db: Session, run: Run, sender: Job, key: EffectId, failures: Sequence[str | None]
) -> None:
    for position, failure in enumerate(failures):
        agent = agent_id(key, position)
        db.get_one(Transcript, agent).failure = failure
        sub_agent_ended(db, run, agent, sender.transcript_id, failed=bool(failure))


def agent_id(key: EffectId, position: int) -> TranscriptId:
    return TranscriptId(derived_id(key, "agent", position))


def _tools_for(task: Task, allowed: list[str], box: Toolbox) -> list[str]:
    if task.tools is None:
        return allowed
    for name in task.tools:
        if not {*box.expand(name)} & {*allowed}:
            may_have = ", ".join(allowed) or "none"
            raise Refused(f"`{one_line(name)}` cannot be handed down. These can: {may_have}.")
    wanted = box.expand(*task.tools)
    return [name for name in allowed if name in wanted]


def _brief(db: Session, job: Job, agents: list[tuple[Transcript, Task]]) -> None:
    lifecycle.require_open(runs.lock(db, job.id))
    for agent, task in agents:
        if db.get(Transcript, agent.id) is None:
            db.add(agent)
            db.flush()
            text = "\n\n".join(filter(None, [task.goal, task.context]))
            transcript.tell(db, agent.id, 1, Message.user(text))
            events.note(db, job.id, f"Sub-agent: {one_line(task.goal, 200)}")
