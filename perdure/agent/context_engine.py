"""Asks the plugin that `compression.engine` names for the summary of a history's middle."""

import asyncio

from perdure import plugins
from perdure.agent.compression import CompressionPlan
from perdure.core.errors import UsageError
from perdure.core.messages import Message, ToolResult
from perdure.providers.tokens import text_tokens
from perdure.registry.callbacks import CallbackError
from perdure.registry.plugin import ContextEngine
from perdure.tools import plugin_tools
from perdure.tools.base import ToolEnvironment
from perdure.tools.sensitive.inventory import run_masker


async def summary(name: str, plan: CompressionPlan, tool_env: ToolEnvironment) -> str | None:
    """The engine's summary, or None if it declines. Raises UsageError if it is missing or fails."""
    engine: ContextEngine = await asyncio.to_thread(
        plugins.require, tool_env.settings, "context engine", name, tool_env.project
    )
    facts = plugin_tools.context(tool_env) | {
        "messages": [_as_data(entry.message) for entry in plan.middle()],
        "summary": plan.blank.summary,
        "max_tokens": plan.summary_tokens,
    }
    masker = run_masker(tool_env)
    try:
        text = await engine.callback.call(facts, engine.timeout, masker)
    except CallbackError as error:
        raise UsageError(f"It {error}.") from None
    if text is None:
        return None
    if not isinstance(text, str) or not text.strip():
        raise UsageError("It must return text, or None.")
    if text_tokens(text) > plan.summary_tokens:
        raise UsageError(f"Its text is over the limit of {plan.summary_tokens:,} tokens.")
    return masker.text(text.encode(errors="replace").replace(b"\0", b"").decode().strip())


def _as_data(message: Message) -> dict[str, object]:
    results = [part.text for part in message.parts if isinstance(part, ToolResult)]
    calls = [{"tool": call.name, "arguments": call.arguments} for call in message.calls]
    return {"role": message.role, "text": "\n".join(results) or message.text, "calls": calls}
