"""A command that was undone for lack of a sensitive file asks for it when it is called again."""

import asyncio

from perdure.core.messages import JsonObject
from perdure.store.tables import EffectRow
from perdure.tools.base import Invocation, Tool, ToolEnvironment
from perdure.tools.sandbox.network.needs import Script
from perdure.tools.sensitive import rollback
from perdure.tools.sensitive.commands import ARGUMENT
from perdure.tools.shell.terminal import CommandTool
from perdure.tools.workspace.changes.record import MOST_NEEDED


async def with_files(tool: Tool, call: Invocation, effect: EffectRow | None) -> JsonObject:
    """The files become an argument, so that the approval shows them and is bound to them."""
    if not isinstance(tool, CommandTool):
        return call.arguments
    if effect:
        needed = effect.arguments.get(ARGUMENT, [])
    else:
        needed = await asyncio.to_thread(_needed, call.tool_env, tool.script(call))
    files = [*dict.fromkeys([*call.arguments.get(ARGUMENT, ()), *needed])][:MOST_NEEDED]
    return {**call.arguments, ARGUMENT: files} if needed else call.arguments


def _needed(tool_env: ToolEnvironment, script: Script) -> list[str]:
    """In a conversation `rm` asks anyway, so one question covers the files that it would meet."""
    removed = rollback.to_be_removed(tool_env, script) if tool_env.session_id else []
    return [*rollback.remembered(tool_env, script), *removed]
