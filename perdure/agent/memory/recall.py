"""The agent loop's calls to memory. A provider's error is noted and logged, and ends no turn."""

import logging
from typing import Any

from sqlmodel import Session

from perdure.agent.memory import provider
from perdure.agent.memory.provider import MemoryProviderError
from perdure.agent.memory.targets import SUBJECTS, joined, limit_of
from perdure.core.data_markers import as_data
from perdure.core.errors import PerdureError
from perdure.core.ids import RunId
from perdure.store import events, notes, runs
from perdure.tools.base import Tool, ToolEnvironment
from perdure.tools.python.decorator import Function
from perdure.tools.python.tool import FunctionTool
from perdure.tools.sensitive.inventory import run_masker

log = logging.getLogger(__name__)

LONGEST_RECALL = 4000
"""The most characters that a provider adds to one turn."""
LONGEST_SENT = 100_000
"""The most characters of a message, or of a reply, that a provider is given."""
LARGEST_TOOLS = 16_000
"""The most characters in all the names, descriptions and schemas of a provider's tools."""


async def snapshot(tool_env: ToolEnvironment) -> str:
    """The current notes, in `<data>` tags. Empty if there are none."""
    kept = await tool_env.require_store().read(
        notes.of, tool_env.principal, tool_env.settings.profile
    )
    config, blocks = tool_env.settings.config().memory, []
    for target, subject in SUBJECTS.items():
        if texts := [note.text for note in kept if note.target == target]:
            used = f"{sum(map(len, texts)):,} of {limit_of(config, target):,} characters"
            text = run_masker(tool_env).text(joined(texts))
            blocks.append(as_data(f"notes about {subject}, {used}", text))
    return "\n\n".join(blocks)


async def provider_tools(tool_env: ToolEnvironment) -> list[Tool]:
    """The external provider's tools, which come with the `memory` tool."""
    try:
        return _tools(await provider.ask(tool_env, "tools") or [])
    except PerdureError as failure:
        await _report(tool_env, failure)
        return []


async def prefetch(tool_env: ToolEnvironment, message: str) -> str:
    """What the external provider recalls for a message, in `<data>` tags. Never raises."""
    try:
        found = await provider.ask(tool_env, "prefetch", _fit(tool_env, message, LONGEST_SENT))
        if not isinstance(found, str | None):
            raise MemoryProviderError("The memory provider's prefetch must return text, or None.")
        text = _fit(tool_env, found or "", LONGEST_RECALL).strip()
    except PerdureError as failure:
        await _report(tool_env, failure)
        return ""
    return text and as_data("recalled from memory", text)


async def sync(tool_env: ToolEnvironment, message: str, reply: str) -> None:
    """Tells the external provider of a finished turn. Never raises."""
    try:
        await provider.ask(
            tool_env, "sync", *(_fit(tool_env, t, LONGEST_SENT) for t in (message, reply))
        )
    except PerdureError as failure:
        await _report(tool_env, failure)


def _fit(tool_env: ToolEnvironment, text: str, longest: int) -> str:
    """Masks the text and then truncates it. The other order could leave part of a secret."""
    text = run_masker(tool_env).text(text)
    return text if len(text) <= longest else text[: longest - 1] + "…"


def _tools(found: Any) -> list[Tool]:
    if not (isinstance(found, list | tuple) and all(isinstance(f, Function) for f in found)):
        raise MemoryProviderError("The memory provider's tools must be `@perdure.tool` functions.")
    try:
        tools: list[Tool] = [FunctionTool(function) for function in found]
    except Exception as error:
        raise MemoryProviderError(
            f"A tool of the memory provider cannot be used: {error}"
        ) from None
    if sum(len(tool.spec.model_dump_json()) for tool in tools) > LARGEST_TOOLS:
        cause = f"The memory provider's tools take over {LARGEST_TOOLS:,} characters to describe."
        raise MemoryProviderError(cause, "Offer fewer.")
    return tools


async def _report(tool_env: ToolEnvironment, failure: PerdureError) -> None:
    try:
        text = run_masker(tool_env).text(str(failure))
        log.warning("%s", text)
        if tool_env.store:
            await tool_env.store.write(_note_once, RunId(tool_env.run_id), text)
    except Exception as error:  # The store is unavailable, or the session has just been deleted.
        log.warning("The memory provider's trouble was not told: %s", type(error).__name__)


def _note_once(db: Session, run_id: RunId, text: str) -> None:
    runs.lock(db, run_id)
    if all(event.data.get("text") != text for event in events.after(db, run_id, 0)):
        events.lock_and_note(db, run_id, text, ok=False)
