"""Rules on one call: by the contract, by what the agent has read, by its schema and by hooks."""

import asyncio
from dataclasses import replace

from perdure.activities import hooks
from perdure.activities.job import Desk, Job
from perdure.activities.kit import has_changed
from perdure.core.ids import EffectId
from perdure.core.messages import JsonObject
from perdure.effects.authority import Level, Ruling, rule_on
from perdure.effects.intent import Intent
from perdure.effects.provenance import rule
from perdure.tools import sandbox
from perdure.tools.base import (
    Author,
    Tool,
    ToolError,
    Undo,
)


async def intent_for(
    desk: Desk,
    job: Job,
    effect_id: EffectId,
    tool: Tool,
    arguments: JsonObject,
    author: Author,
    *,
    verified: bool = False,
) -> Intent:
    call, confined = job.call(effect_id, arguments), False
    if not job.contract.steps:
        call = replace(call, author=author)
    if tool.traits.runs_model_code:
        confined = await asyncio.to_thread(sandbox.is_sandboxed, job.place)
    elif tool.traits.undo is not Undo.EXACT:
        await job.check_pins()
    try:
        facets = tool.facets(call)
        ruling = rule_on(job.contract.authority, tool, facets, confined=confined)
    except ToolError as error:
        ruling = Ruling(Level.REFUSE, str(error).rstrip("."))
    if call.author and ruling.level is not Level.REFUSE:
        is_memory = tool.spec.name not in (await job.kit()).box.tools
        proposal = rule.Proposal(job.contract, tool, call, facets, confined, is_memory)
        if rule.applies_to(proposal):
            ruling, call = await desk.store.read(rule.narrow, proposal, ruling)
    if ruling.level is not Level.REFUSE and await _has_changed(job, tool):
        ruling = ruling.must_ask("its schema has changed since the contract was read")
    if ruling.level is not Level.REFUSE and (why := await hooks.before_tool(desk, job, tool, call)):
        ruling = Ruling(Level.REFUSE, why)
    call = replace(call, needs_approval=bool(ruling.warnings))
    return Intent(effect_id, job.id, job.contract, tool, call, ruling=ruling, verified=verified)


async def _has_changed(job: Job, tool: Tool) -> bool:
    try:
        return await has_changed(tool, job.schemas, job.place)
    except ToolError:
        return False  # It cannot be reached, which the call itself will tell.
