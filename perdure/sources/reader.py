"""Reads a source of any kind."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.contracts.selectors import data_or_text
from perdure.contracts.sources import (
    SOURCE_FILES,
    CalendarSource,
    CommandSource,
    ContractSource,
    FeedSource,
    FileSource,
    HostSource,
    MailSource,
    PluginSource,
    Source,
    ToolSource,
    UrlSource,
)
from perdure.contracts.templates import Values
from perdure.core.errors import PerdureError
from perdure.core.labels import one_line, without_heading
from perdure.sources import command, contract, feed, file, plugin, registered, selection, url
from perdure.sources.base import (
    LastResult,
    SourceContent,
    SourceError,
    SourceHistory,
    digest,
    plain_values,
)
from perdure.sources.patterns import fill_pattern, is_found
from perdure.store.tables import SourceSnapshotRow
from perdure.tools.base import ToolEnvironment

__all__ = [
    "LastResult",
    "SourceContent",
    "SourceError",
    "SourceHistory",
    "apply_select",
    "label",
    "read",
    "should_skip",
    "value_of",
]


def label(source: Source, fill: Callable[[str], str] = str) -> str:
    """Describes a source in one short line. Placeholders stay as written, or go through `fill`."""
    return one_line(f"{source.kind}: {fill(without_heading(getattr(source, source.kind)))}")


async def read(
    source: Source, tool_env: ToolEnvironment, run_id: str, history: SourceHistory
) -> SourceContent:
    """Returns the source's content. Raises SourceError."""
    try:
        content = await _read(source, tool_env, run_id, history)
        values = plain_values(tool_env, run_id)
        return await asyncio.to_thread(apply_select, source, content, values, history)
    except SignInNeeded:
        raise
    except PerdureError as error:
        raise SourceError(str(error), isinstance(error, TokenUnavailable)) from None


def apply_select(
    source: Source, content: SourceContent, values: Values, history: SourceHistory
) -> SourceContent:
    """Applies `select`, and gives JSON a fingerprint that ignores key order. This blocks."""
    if source.select:
        # A page is selected from as it is read, while its markup is at hand.
        is_done = isinstance(source, UrlSource)
        return content if is_done else selection.select(content, source.select, values)
    if content.data is not None or content.fingerprint in (None, history.fingerprint):
        return content
    if isinstance(data := data_or_text(content.text), str):
        return content
    own = {"fingerprint": selection.fingerprint_of(data)}
    # A page's remembered text is masked, so it could not give this fingerprint again.
    memory = content.memory | own if "fingerprint" in content.memory else content.memory
    return replace(content, fingerprint=own["fingerprint"], memory=memory)


async def _read(
    source: Source, tool_env: ToolEnvironment, run_id: str, history: SourceHistory
) -> SourceContent:
    match source:
        case FileSource():
            text, digests = await file.read(source, tool_env, run_id)
            return replace(await _whole(text), memory={SOURCE_FILES: digests})
        case UrlSource():
            return await url.read(source, tool_env, run_id, history)
        case FeedSource():
            return await feed.read(source, tool_env, run_id, history)
        case CommandSource():
            return await _whole(await command.read(source, tool_env, run_id))
        case ContractSource():
            return contract.read(source, history)
        case PluginSource():
            return await plugin.read(source, tool_env, run_id)
        case MailSource() | CalendarSource():
            return await registered.read(source, tool_env, run_id, history)
        case ToolSource():
            raise AssertionError(
                "A tool's call needs the run's authority, so an activity makes it."
            )
        case HostSource():
            return SourceContent("Nothing was read yet. Pages of this host may be fetched.", None)


def should_skip(source: Source, text: str, values: Values | None = None) -> bool:
    """Whether `skip_if` matches the text. This blocks for up to two seconds. Raises SourceError."""
    if source.skip_if is None:
        return False
    try:
        # In multi-line mode, `^$` would skip every run whose text ends with a line break.
        return is_found(fill_pattern(source.skip_if, values or {}), text)
    except PerdureError as error:
        raise SourceError(f"`skip_if` cannot be decided. {error}") from None


def value_of(snapshot: SourceSnapshotRow) -> Any:
    """The whole value that a run read: JSON data if the source has any, or else its text."""
    return snapshot.data["value"] if "value" in snapshot.data else data_or_text(snapshot.text)


async def _whole(text: str) -> SourceContent:
    return SourceContent(text, await asyncio.to_thread(digest, text))
