"""Decides whether a tool call runs alone, needs approval or is refused. The gate enforces that."""

import asyncio
import re
from dataclasses import replace

from sqlmodel import Session

from perdure.activities import hooks
from perdure.activities.context import RunContext
from perdure.activities.tools.agent_tools import has_changed
from perdure.config.network import HOST_SUBJECT, is_loopback
from perdure.core import hosts
from perdure.core.messages import JsonObject
from perdure.core.states import EffectState
from perdure.policy import grants
from perdure.policy.authority import AuthorityLevel, PolicyDecision, decide_authority
from perdure.policy.intent import Intent
from perdure.policy.provenance import rule
from perdure.store import effects, runs
from perdure.store.database import Store
from perdure.store.tables import EffectRow
from perdure.tools.base import CallAuthor, Invocation, Tool, ToolEnvironment, ToolError, UndoKind
from perdure.tools.sandbox import bubblewrap
from perdure.tools.sandbox.network import mirrors, needs
from perdure.tools.sandbox.network.needs import Script
from perdure.tools.sensitive import rollback
from perdure.tools.sensitive.commands import ARGUMENT
from perdure.tools.shell.terminal import CommandTool
from perdure.tools.workspace.changes.record import MOST_NEEDED


async def authorize(
    context: RunContext, tool: Tool, call: Invocation, author: CallAuthor, effect: EffectRow | None
) -> Intent:
    """Decides a call from a reply. `effect` is its ledger row, if an earlier attempt made one."""
    call = replace(call, arguments=await with_files(tool, call, effect))
    return await _with_hosts(context.store, await decide(context, tool, call, author), effect)


async def decide(
    context: RunContext, tool: Tool, call: Invocation, author: CallAuthor | None
) -> Intent:
    """Starts from the contract's `authority`. Each later check can only make it stricter.

    A source's call has no `author`.
    """
    if not context.contract.steps:
        call = replace(call, author=author)
    elif author and tool.traits.runs_model_code and rule.filled_with_data(context.contract, author):
        call = replace(call, tool_env=replace(call.tool_env, has_untrusted_data=True))
    intent = await _by_contract(context, tool, call)
    if call.author and not intent.is_refused and rule.applies_to(intent):
        intent = await context.store.read(rule.narrow, intent)
    elif author and context.contract.steps and not intent.is_refused:
        intent = await context.store.read(rule.narrow_step, intent, author)
    if not intent.is_refused and await _has_changed(context, tool):
        intent = intent.require_approval("its schema has changed since the contract was read")
    if not intent.is_refused and (why := await hooks.before_tool(context, tool, intent.call)):
        intent = replace(intent, decision=PolicyDecision(AuthorityLevel.REFUSE, why))
    needs_approval = bool(intent.decision and intent.decision.warnings)
    return replace(intent, call=replace(intent.call, needs_approval=needs_approval))


async def _by_contract(context: RunContext, tool: Tool, call: Invocation) -> Intent:
    assert call.effect_id
    confined, facets = False, []
    if tool.traits.runs_model_code:
        confined = await asyncio.to_thread(bubblewrap.is_sandboxed, context.tool_env)
    elif tool.traits.undo is not UndoKind.EXACT:
        await context.check_pins()
    try:
        facets = tool.facets(call)
        decision = decide_authority(context.contract.authority, tool, facets, confined=confined)
    except ToolError as error:
        decision = PolicyDecision(AuthorityLevel.REFUSE, str(error).rstrip("."))
    return Intent(
        call.effect_id,
        context.run_id,
        context.contract,
        tool,
        call,
        decision=decision,
        facets=facets,
        confined=confined,
        is_memory_tool=tool.spec.name not in (await context.available_tools()).tools,
    )


async def _has_changed(context: RunContext, tool: Tool) -> bool:
    try:
        return await has_changed(tool, context.schemas, context.tool_env)
    except ToolError:
        return False  # Its server is unreachable, which the call will report.


async def with_files(tool: Tool, call: Invocation, effect: EffectRow | None) -> JsonObject:
    """Returns a command's arguments, with the sensitive files that an earlier run of it lacked.

    As an argument, the files are shown in the approval, which is then bound to them.
    """
    if not isinstance(tool, CommandTool):
        return call.arguments
    if effect:
        needed = effect.arguments.get(ARGUMENT, [])
    else:
        needed = await asyncio.to_thread(_needed_files, call.tool_env, tool.script(call))
    files = [*dict.fromkeys([*call.arguments.get(ARGUMENT, ()), *needed])][:MOST_NEEDED]
    return {**call.arguments, ARGUMENT: files} if needed else call.arguments


def _needed_files(tool_env: ToolEnvironment, script: Script) -> list[str]:
    """Includes files that `rm` would delete, since in a conversation it needs approval anyway."""
    removed = rollback.to_be_removed(tool_env, script) if tool_env.session_id else []
    return [*rollback.remembered(tool_env, script), *removed]


async def _with_hosts(store: Store, intent: Intent, effect: EffectRow | None) -> Intent:
    """Lets a command in a conversation reach the approved hosts, and asks for any others it needs.

    The others become an argument, so that the approval shows them and is bound to them.
    """
    tool, call, tool_env = intent.tool, intent.call, intent.call.tool_env
    if not (tool_env.session_id and isinstance(tool, CommandTool) and intent.decision):
        return intent
    if tool_env.network is True or not await asyncio.to_thread(
        bubblewrap.uses_bubblewrap, tool_env
    ):
        return intent
    allowed = [*(tool_env.network or ()), *await store.read(_approved_hosts, intent)]
    if effect:
        asked = effect.arguments.get(needs.ARGUMENT, [])
    else:
        asked = await _missing_hosts(store, intent, tool.script(call), allowed)
    call = replace(call, tool_env=replace(tool_env, network=(*allowed, *asked) or False))
    if not asked:
        return replace(intent, call=call)
    call = replace(call, arguments={**call.arguments, needs.ARGUMENT: asked})
    subjects = tuple(HOST_SUBJECT + entry for entry in asked)
    why = f"it needs to reach {', '.join(asked)}"
    return replace(intent, call=call).require_approval(why, subjects)


async def _missing_hosts(
    store: Store, intent: Intent, script: needs.Script, allowed: list[str]
) -> list[str]:
    tool_env = intent.call.tool_env
    named, earlier = await asyncio.to_thread(
        lambda: (needs.named(tool_env, script), needs.remembered(tool_env, script))
    )
    # A command may work without a host that it tried, so a denied host is not asked for again.
    denied = await store.read(_denied_hosts, intent) if earlier else set()
    wanted = dict.fromkeys([*named, *(entry for entry in earlier if entry not in denied)])
    if not wanted:
        return []
    listed = [*map(hosts.parse, allowed)]
    own_mirrors = await asyncio.to_thread(mirrors.hosts_of, tool_env.settings)
    lacking = [
        str(host)
        for host in map(hosts.parse, wanted)
        if not any(each.covers(host.name, host.port) for each in listed)
        and (host in own_mirrors or not _is_local_address(host.name))
    ]
    return lacking[: needs.MOST_ASKED]


def _is_local_address(name: str) -> bool:
    """Whether it is loopback or link-local. Only the settings can allow such an address."""
    if re.fullmatch("[0-9]+|0x[0-9a-f]+", name):
        return True  # An IP address written as one number, which an approver cannot judge.
    address = hosts.address_in(name)
    return is_loopback(name) or bool(address and address.is_link_local)


def _approved_hosts(db: Session, intent: Intent) -> list[str]:
    tool_env = intent.call.tool_env
    found = [
        g
        for g in grants.in_force(db, tool_env.principal)
        if (g.covers or "").startswith(HOST_SUBJECT)
    ]
    contract = runs.get(db, intent.run_id).contract if found else None
    return [
        str(grant.covers).removeprefix(HOST_SUBJECT)
        for grant in found
        if grant.contract == contract and grant.session_id in (None, tool_env.session_id)
    ]


def _denied_hosts(db: Session, intent: Intent) -> set[str]:
    calls = effects.of_run(db, intent.run_id, EffectState.DENIED)
    own = (each for each in calls if each.tool == intent.tool.spec.name)
    return {entry for each in own for entry in each.arguments.get(needs.ARGUMENT, ())}
