"""Rules on one call: by the contract, by what the agent has read, by its schema and by hooks."""

import asyncio
from dataclasses import replace

from perdure.activities import hooks
from perdure.activities.context import RunContext, WorkerContext
from perdure.activities.tools.toolset import has_changed
from perdure.core.ids import EffectId
from perdure.core.messages import JsonObject
from perdure.policy.authority import AuthorityLevel, PolicyDecision, decide_authority
from perdure.policy.intent import Intent
from perdure.policy.provenance import rule
from perdure.tools.base import CallAuthor, Tool, ToolError, UndoKind
from perdure.tools.sandbox import bubblewrap


async def intent_for(
    worker: WorkerContext,
    context: RunContext,
    effect_id: EffectId,
    tool: Tool,
    arguments: JsonObject,
    author: CallAuthor,
    *,
    verified: bool = False,
) -> Intent:
    call, confined = context.call(effect_id, arguments), False
    if not context.contract.steps:
        call = replace(call, author=author)
    if tool.traits.runs_model_code:
        confined = await asyncio.to_thread(bubblewrap.is_sandboxed, context.tool_env)
    elif tool.traits.undo is not UndoKind.EXACT:
        await context.check_pins()
    try:
        facets = tool.facets(call)
        decision = decide_authority(context.contract.authority, tool, facets, confined=confined)
    except ToolError as error:
        decision = PolicyDecision(AuthorityLevel.REFUSE, str(error).rstrip("."))
    if call.author and decision.level is not AuthorityLevel.REFUSE:
        is_memory = tool.spec.name not in (await context.toolset()).known_tools.tools
        proposal = rule.ProposedCall(context.contract, tool, call, facets, confined, is_memory)
        if rule.applies_to(proposal):
            decision, call = await worker.store.read(rule.narrow, proposal, decision)
    if decision.level is not AuthorityLevel.REFUSE and await _has_changed(context, tool):
        decision = decision.require_approval("its schema has changed since the contract was read")
    if decision.level is not AuthorityLevel.REFUSE and (
        why := await hooks.before_tool(worker, context, tool, call)
    ):
        decision = PolicyDecision(AuthorityLevel.REFUSE, why)
    call = replace(call, needs_approval=bool(decision.warnings))
    return Intent(
        effect_id, context.id, context.contract, tool, call, decision=decision, verified=verified
    )


async def _has_changed(context: RunContext, tool: Tool) -> bool:
    try:
        return await has_changed(tool, context.schemas, context.tool_env)
    except ToolError:
        return False  # It cannot be reached, which the call itself will tell.
