"""The `plugin` source: a plugin's function returns text, or JSON data."""

import asyncio
import json
from pathlib import Path

from perdure import plugins
from perdure.config.settings import Settings
from perdure.contracts.selectors import parse_json
from perdure.contracts.sources import PluginSource
from perdure.contracts.templates import render_json
from perdure.registry.callbacks import Callback, CallbackError
from perdure.registry.plugin import CONTEXT
from perdure.sources.base import (
    LARGEST,
    OVER_THE_LIMIT,
    SourceContent,
    SourceError,
    digest,
    plain_values,
)
from perdure.tools import plugin_tools
from perdure.tools.base import ToolEnvironment
from perdure.tools.sensitive.inventory import run_masker


def find(source: PluginSource, settings: Settings, workspace: Path) -> Callback:
    """Returns the plugin's source.

    This does blocking I/O. Raises UsageError if it is missing, or does not take these options.
    """
    found: Callback = plugins.require(settings, "source", source.plugin, workspace)
    found.check_options(source.plugin, source.options, CONTEXT)
    return found


async def read(source: PluginSource, tool_env: ToolEnvironment, run_id: str) -> SourceContent:
    callback = await asyncio.to_thread(find, source, tool_env.settings, tool_env.project)
    options = render_json(source.options, plain_values(tool_env, run_id))
    facts = plugin_tools.context(tool_env) | options
    name = f"The source `{source.plugin}`"
    try:
        given = await callback.call(facts, source.timeout.total_seconds(), run_masker(tool_env))
    except CallbackError as error:
        raise SourceError(f"{name} {error}.", passing=True) from None
    return await asyncio.to_thread(_content, name, given)


def _content(name: str, given: object) -> SourceContent:
    if isinstance(given, dict | list):
        try:
            parse_json(given := json.dumps(given, ensure_ascii=False))
        except (TypeError, ValueError, RecursionError) as error:
            raise SourceError(f"{name} returned data that is not JSON: {error}") from None
    if not isinstance(given, str):
        raise SourceError(f"{name} must return text, a list or a dict.")
    if len(data := given.encode(errors="replace")) > LARGEST:
        raise SourceError(f"{name} returned text that is {OVER_THE_LIMIT}.")
    text = data.replace(b"\0", b"").decode()
    return SourceContent(text, digest(text))
