"""In a conversation, a command asks for the hosts that it needs, as part of its approval."""

import asyncio
import re
from dataclasses import replace

from sqlmodel import Session

from perdure.core import hosts
from perdure.core.network import HOST_SUBJECT, is_loopback
from perdure.core.states import EffectState
from perdure.effects import grants
from perdure.effects.authority import Level, Ruling
from perdure.effects.intent import Intent
from perdure.store import effects, runs
from perdure.store.database import Store
from perdure.store.tables import Effect
from perdure.tools import sandbox
from perdure.tools.network import mirrors, needs
from perdure.tools.terminal import Command


async def with_hosts(store: Store, intent: Intent, effect: Effect | None) -> Intent:
    """The call with the hosts that were allowed for the conversation, and those that it asks for.

    The latter become an argument, so that the approval shows them and is bound to them.
    """
    tool, call, place = intent.tool, intent.call, intent.call.place
    if not (place.session_id and isinstance(tool, Command) and intent.ruling):
        return intent
    if place.network is True or not await asyncio.to_thread(sandbox.uses_bubblewrap, place):
        return intent
    allowed = [*(place.network or ()), *await store.read(_standing, intent)]
    if effect:
        asked = effect.arguments.get(needs.ARGUMENT, [])
    else:
        asked = await _lacking(store, intent, tool.script(call), allowed)
    call = replace(call, place=replace(place, network=(*allowed, *asked) or False))
    if not asked:
        return replace(intent, call=call)
    call = replace(call, arguments={**call.arguments, needs.ARGUMENT: asked})
    return replace(intent, call=call, ruling=_asking(intent.ruling, asked))


async def _lacking(
    store: Store, intent: Intent, script: needs.Script, allowed: list[str]
) -> list[str]:
    place = intent.call.place
    named, earlier = await asyncio.to_thread(
        lambda: (needs.named(place, script), needs.remembered(place, script))
    )
    # A command may do without a host that it tried, so after a no it runs with no question.
    denied = await store.read(_denied, intent) if earlier else set()
    wanted = dict.fromkeys([*named, *(entry for entry in earlier if entry not in denied)])
    if not wanted:
        return []
    listed = [*map(hosts.parse, allowed)]
    own_mirrors = await asyncio.to_thread(mirrors.hosts_of, place.settings)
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


def _asking(ruling: Ruling, asked: list[str]) -> Ruling:
    why = f"it needs to reach {', '.join(asked)}"
    subjects = tuple(HOST_SUBJECT + entry for entry in asked)
    if ruling.level is Level.REFUSE:
        return ruling
    if not ruling.level.asks:
        return replace(ruling, level=Level.ASK, why=why, subjects=subjects)
    # One that must be asked about each time stays so.
    subjects = ruling.subjects and (*ruling.subjects, *subjects)
    return replace(ruling, why=f"{why}, and {ruling.why}", subjects=subjects)


def _standing(db: Session, intent: Intent) -> list[str]:
    place = intent.call.place
    found = [
        g for g in grants.in_force(db, place.principal) if (g.covers or "").startswith(HOST_SUBJECT)
    ]
    contract = runs.get(db, intent.run_id).contract if found else None
    return [
        str(grant.covers).removeprefix(HOST_SUBJECT)
        for grant in found
        if grant.contract == contract and grant.session_id in (None, place.session_id)
    ]


def _denied(db: Session, intent: Intent) -> set[str]:
    calls = effects.of_run(db, intent.run_id, EffectState.DENIED)
    own = (each for each in calls if each.tool == intent.tool.spec.name)
    return {entry for each in own for entry in each.arguments.get(needs.ARGUMENT, ())}
