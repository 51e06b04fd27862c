"""In a conversation, a command asks for the hosts that it needs, as part of its approval."""

import asyncio
import re
from dataclasses import replace

from sqlmodel import Session

from perdure.config.network import HOST_SUBJECT, is_loopback
from perdure.core import hosts
from perdure.core.states import EffectState
from perdure.policy import grants
from perdure.policy.authority import AuthorityLevel, PolicyDecision
from perdure.policy.intent import Intent
from perdure.store import effects, runs
from perdure.store.database import Store
from perdure.store.tables import EffectRow
from perdure.tools.sandbox import bubblewrap
from perdure.tools.sandbox.network import mirrors, needs
from perdure.tools.shell.terminal import CommandTool


async def with_hosts(store: Store, intent: Intent, effect: EffectRow | None) -> Intent:
    """The call with the hosts that were allowed for the conversation, and those that it asks for.

    The latter become an argument, so that the approval shows them and is bound to them.
    """
    tool, call, tool_env = intent.tool, intent.call, intent.call.tool_env
    if not (tool_env.session_id and isinstance(tool, CommandTool) and intent.decision):
        return intent
    if tool_env.network is True or not await asyncio.to_thread(
        bubblewrap.uses_bubblewrap, tool_env
    ):
        return intent
    allowed = [*(tool_env.network or ()), *await store.read(_standing, intent)]
    if effect:
        asked = effect.arguments.get(needs.ARGUMENT, [])
    else:
        asked = await _lacking(store, intent, tool.script(call), allowed)
    call = replace(call, tool_env=replace(tool_env, network=(*allowed, *asked) or False))
    if not asked:
        return replace(intent, call=call)
    call = replace(call, arguments={**call.arguments, needs.ARGUMENT: asked})
    return replace(intent, call=call, decision=_asking(intent.decision, asked))


async def _lacking(
    store: Store, intent: Intent, script: needs.Script, allowed: list[str]
) -> list[str]:
    tool_env = intent.call.tool_env
    named, earlier = await asyncio.to_thread(
        lambda: (needs.named(tool_env, script), needs.remembered(tool_env, script))
    )
    # A command may do without a host that it tried, so after a no it runs with no question.
    denied = await store.read(_denied, intent) if earlier else set()
    wanted = dict.fromkeys([*named, *(entry for entry in earlier if entry not in denied)])
    if not wanted:
        return []
    listed = [*map(hosts.parse, allowed)]
    own_mirrors = await asyncio.to_thread(mirrors.hosts_of, tool_env.settings)
    lacking = [
        str(host)
        for host in map(hosts.parse, wanted)
        if not any(each.covers(host.name, host.port) for each in listed)
        and (host in own_mirrors or not _is_machines_own(host.name))
    ]
    return lacking[: needs.MOST_ASKED]


def _is_machines_own(name: str) -> bool:
    """Loopback, or link-local as a cloud's metadata service is. Only the settings open these."""
    if re.fullmatch("[0-9]+|0x[0-9a-f]+", name):
        return True  # An address in a form that nobody can read.
    address = hosts.address_in(name)
    return is_loopback(name) or bool(address and address.is_link_local)


def _asking(decision: PolicyDecision, asked: list[str]) -> PolicyDecision:
    why = f"it needs to reach {', '.join(asked)}"
    subjects = tuple(HOST_SUBJECT + entry for entry in asked)
    if decision.level is AuthorityLevel.REFUSE:
        return decision
    if not decision.level.asks:
        return replace(decision, level=AuthorityLevel.ASK, why=why, subjects=subjects)
    # One that must be asked about each time stays so.
    subjects = decision.subjects and (*decision.subjects, *subjects)
    return replace(decision, why=f"{why}, and {decision.why}", subjects=subjects)


def _standing(db: Session, intent: Intent) -> list[str]:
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


def _denied(db: Session, intent: Intent) -> set[str]:
    calls = effects.of_run(db, intent.run_id, EffectState.DENIED)
    own = (each for each in calls if each.tool == intent.tool.spec.name)
    return {entry for each in own for entry in each.arguments.get(needs.ARGUMENT, ())}
