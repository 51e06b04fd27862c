"""A command that was undone for lack of a sensitive file asks for it when it is called again."""

import asyncio

from perdure.core.messages import JsonObject
from perdure.store.tables import Effect
from perdure.tools.base import Call, Place, Tool
from perdure.tools.changes.record import MOST_NEEDED
from perdure.tools.network.needs import Script
from perdure.tools.sensitive import rollback
from perdure.tools.sensitive.commands import ARGUMENT
from perdure.tools.terminal import Command


async def with_files(tool: Tool, call: Call, effect: Effect | None) -> JsonObject:
    """The files become an argument, so that the approval shows them and is bound to them."""
    if not isinstance(tool, Command):
        return call.arguments
    if effect:
        needed = effect.arguments.get(ARGUMENT, [])
    else:
        needed = await asyncio.to_thread(_needed, call.place, tool.script(call))
    files = [*dict.fromkeys([*call.arguments.get(ARGUMENT, ()), *needed])][:MOST_NEEDED]
    return {**call.arguments, ARGUMENT: files} if needed else call.arguments


def _needed(place: Place, script: Script) -> list[str]:
    """In a conversation `rm` asks anyway, so one question covers the files that it would meet."""
    removed = rollback.to_be_removed(place, script) if place.session_id else []
    return [*rollback.remembered(place, script), *removed]
